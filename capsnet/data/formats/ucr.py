"""The `.ts` files of the UCR and UEA time series archives. `pixel_csv` reads their `.tsv` files."""

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.files import DatasetFile, select_one_per_split
from capsnet.data.io.memory import check_fits_memory
from capsnet.data.io.tables import read_text
from capsnet.data.labels import is_missing_value
from capsnet.data.raw import RawArrays, RawDataset
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.parse_errors import wrap_parse_errors

type Series = list[np.ndarray]  # one array of samples per channel


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the `.ts` files, other than TypeScript."""
    return [file for file in files if file.name.endswith(".ts") and _has_data_section(file)]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read `files` as signals [N, channels, length]. Shorter series are padded to the longest."""
    by_split = select_one_per_split(files)
    parsed = {split: _parse_file(file) for split, file in by_split.items()}
    length = max(len(c) for examples, _ in parsed.values() for series in examples for c in series)
    splits = {}
    for split, (examples, labels) in parsed.items():
        file, shape = by_split[split], (len(examples), len(examples[0]), length)
        check_fits_memory(file, 4 * int(np.prod(shape)))
        signals = np.full(shape, np.nan, "float32")
        for signal, series in zip(signals, examples, strict=True):
            for row, samples in zip(signal, series, strict=True):
                row[: len(samples)] = samples
        fill_missing_samples(signals.reshape(-1, length), file)
        splits[split] = RawArrays(file, signals, np.array(labels) if labels else None, layout="ncl")
    return RawDataset(splits)


def fill_missing_samples(rows: np.ndarray, origin: object) -> None:
    """Replace NaN in `rows` [N, length]: linearly in gaps, and by the nearest at the ends."""
    incomplete = np.flatnonzero(np.isnan(rows).any(axis=1))
    times = np.arange(rows.shape[1])
    for index in incomplete:
        if not (is_present := ~np.isnan(rows[index])).any():
            raise UserError(f"A series in {origin} has no samples.")
        rows[index] = np.interp(times, times[is_present], rows[index, is_present])
    if len(incomplete):
        progress.log_info(
            f"{len(incomplete):,} series in {origin} are short or have missing samples. Gaps are "
            "interpolated, and the last sample is repeated."
        )


def _has_data_section(file: DatasetFile) -> bool:
    with open(file.path, "rb") as stream:
        return b"@data" in stream.read(1 << 16).lower().replace(b"\0", b"")


def _parse_file(file: DatasetFile) -> tuple[list[Series], list[str]]:
    metadata: dict[str, str] = {}
    examples: list[Series] = []
    labels: list[str] = []
    for number, line in enumerate(read_text(file, "a .ts file").splitlines(), 1):
        line = line.strip(" \t\xa0\x1a")
        if not line or line[0] in "#%":
            continue
        if line[0] == "@":
            key, *values = line[1:].lower().split() or [""]
            metadata[key] = "".join(values[:1])
            if key in ("timestamps", "targetlabel") and metadata[key] == "true":
                raise UserError(f"{file} has @{key} true. Only classes and even sampling are read.")
            continue
        fields = line.split(":")
        with wrap_parse_errors(f"Line {number} of {file}", "a time series"):
            if metadata.get("classlabel") != "false":
                labels.append(fields.pop().strip())
                if not fields or is_missing_value(labels[-1]) or "," in labels[-1]:
                    raise ValueError("it has no class label")
            examples.append([np.array(f.replace("?", "nan").split(","), "float32") for f in fields])
            if len(fields) != len(examples[0]):
                raise ValueError(f"it has {len(fields)} channels, not {len(examples[0])}")
            lengths = {len(samples) for samples in (*examples[0], *examples[-1])}
            if metadata.get("equallength") == "true" and len(lengths) > 1:
                raise ValueError("its length differs from the first, despite @equalLength true")
    if not examples:
        raise UserError(f"{file} holds no series.")
    return examples, labels
