"""Recognizing what capsnet itself wrote, so that it is never read as data."""

from collections.abc import Collection, Sequence

#: The text chunk in every PNG file that capsnet writes.
PNG_MARKER = b"Software\0capsnet"
PNG_MARKER_BYTES = 256  # it precedes the pixels

_RESULT_NAMES = frozenset(
    ("predictions.csv", "splits.csv", "metrics.json", "reconstructions", "separated.png")
)


def list_output_names(names: Collection[str], is_root: bool) -> Collection[str]:
    """Return which of the `names` in one directory are outputs, such as runs and results.

    Args:
        names: The directory's entries, including hidden ones.
        is_root: Whether the user named this directory, which then is not a run or a report.
    """
    is_run = "config.json" in names and any(
        name in names for name in ("checkpoints", "model.keras", ".lock")
    )
    is_report = "report.html" in names and "report.json" in names
    is_cache_entry = ".stamp" in names
    if not is_root and (is_run or is_report or is_cache_entry):
        return names
    has_results = ".run" in names or ("metrics.json" in names and "loss.csv" in names)
    return {"logdir", *(_RESULT_NAMES if has_results else ())}


def is_output_image(path: str) -> bool:
    """Return whether the file at `path` is a PNG file that capsnet wrote."""
    with open(path, "rb", buffering=0) as stream:
        return PNG_MARKER in stream.read(PNG_MARKER_BYTES)


def is_prediction_header(header: Sequence[str]) -> bool:
    """Return whether `header` is that of `predict --csv`, `predict --json` or predictions.csv."""
    has_scores = any(cell.startswith(("score ", "score_", "scores")) for cell in header)
    starts = (["file", "label", "class"], ["id", "label", "prediction"])
    return has_scores and list(header[:3]) in starts
