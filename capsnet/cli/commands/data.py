"""The `data` command."""

import dataclasses
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import capsnet
from capsnet.cli.command import Command, Invocation, Options
from capsnet.config.fields import define_field
from capsnet.config.options.data import DataOptions, SplitOptions
from capsnet.config.schema import get_setting_names
from capsnet.errors import UserError
from capsnet.utils.shapes import format_shape
from capsnet.utils.text import format_truncated_list

if TYPE_CHECKING:
    from capsnet.data import Dataset, DatasetInfo, Split
    from capsnet.data.spec import DatasetSpec

DATA_SETTINGS = get_setting_names(DataOptions)
_BATCH_VALUES = 1 << 20
_MAX_CLASS_ROWS = 50


@dataclasses.dataclass(frozen=True)
class DataCommandOptions(Options):
    """The flags of the `data` command."""

    output: str | None = define_field(
        None, "Output", "Path of the sample grid. Default: <logdir>/samples/<dataset>.png."
    )


def run_command(call: Invocation) -> None:
    """Describe `--dataset`, or list the built-in datasets if none is given."""
    if "dataset" in call.config.explicit_values:
        _describe_dataset(call)
    else:
        _list_datasets(call)


def _list_datasets(call: Invocation) -> None:
    rows = [
        (name, spec.description, _describe_source(name, spec))
        for name, spec in capsnet.data.DATASETS.items()
    ]
    if call.options.json:
        call.terminal.print_json({name: {"about": text, "from": src} for name, text, src in rows})
    else:
        call.terminal.print_table(["--dataset", "Description", "Source"], rows)
        call.terminal.log_info(
            "\n--dataset also takes tfds:NAME, or the path of a file or directory. The prefixes "
            "overlapped:, padded: and generated-affine: derive a dataset from any of them."
        )


def _describe_source(name: str, spec: DatasetSpec) -> str:
    sources = {
        "tfds": spec.tfds,
        "plugin": spec.loader,
        spec.derived_from or "": spec.derived_from,
        "download": spec.downloads,
        "built in": spec.search_paths,
    }
    return next((text for text, applies in sources.items() if applies), f"data/{name}/")


def _describe_dataset(call: Invocation) -> None:
    from capsnet.data.io.outputs import is_output_image
    from capsnet.data.loading import select_data_options
    from capsnet.data.splits.leaks import count_duplicates_across_splits
    from capsnet.data.splits.policy import complete_splits
    from capsnet.runs.naming import get_dataset_name
    from capsnet.visualization.samples import save_sample_grid

    config = call.config
    default_path = Path(config.logdir) / "samples" / f"{get_dataset_name(config.dataset)}.png"
    path = Path(call.options.output or default_path).expanduser()
    if path.exists() and not (path.is_file() and is_output_image(str(path))):
        if call.options.output:
            raise UserError(f"{path} exists. Choose another --output, or remove it.")
        path = _find_free_path(path)

    options = select_data_options(config)
    dataset = capsnet.data.read_dataset(options)
    info = dataset.info
    summary: dict[str, Any] = {
        "image_shape": info.image_shape
        if config.image_size or config.grey
        else dataset.stored_shape,
        "training_shape": info.image_shape,
        "classes": dataset.class_names,
        "splits": {name: _summarize_split(split, info) for name, split in dataset.splits.items()},
        "duplicates_across_splits": count_duplicates_across_splits(dataset),
        "dtype": info.dtype,
        "value_range": info.value_range,
    }
    if call.options.json:
        call.terminal.print_json(summary)
    else:
        _print_summary(call, dataset, summary)
        is_requested = config.explicit_values.keys() & set(get_setting_names(SplitOptions))
        if (is_requested or dataset.is_patch) and not capsnet.data.list_derivations(config.dataset):
            call.terminal.log_info("\nAs a run would split it:")
            _print_class_counts(call, complete_splits(dataset, options))
    save_sample_grid(dataset, path)
    call.terminal.log_info(f"Samples: {path}")


def _find_free_path(path: Path) -> Path:
    """Return the first of name-2.png, name-3.png ... that is free, or holds an earlier grid."""
    from capsnet.data.io.outputs import is_output_image

    number = 2
    while (candidate := path.with_stem(f"{path.stem}-{number}")).exists():
        if candidate.is_file() and is_output_image(str(candidate)):
            break
        number += 1
    return candidate


def _print_summary(call: Invocation, dataset: Dataset, summary: dict[str, Any]) -> None:
    info, names, log = dataset.info, dataset.class_names, call.terminal.log_info
    shapes = [format_shape(shape) for shape in (dataset.stored_shape, info.image_shape)]
    resized = f", used at {shapes[1]}" if shapes[0] != shapes[1] else ""
    kind = "Signals:" if info.is_signal else "Patches:" if info.is_patch else "Images: "
    log(f"{kind} {shapes[0]}{resized}")
    log("Values:  {}, from {:g} to {:g}".format(info.dtype, *info.value_range))
    multilabel = " (multi-label)" if info.is_multilabel else ""
    log(
        f"Classes: {len(names)}{multilabel}: {format_truncated_list(names, 20)}"
        if names
        else "No labels"
    )
    call.terminal.print_table(
        ["Split", "Examples", "Mean pixel", "First labels"],
        [
            (name, f"{s['examples']:,}", s["mean_pixel"], " ".join(map(str, s["first_labels"])))
            for name, s in summary["splits"].items()
        ],
    )
    if names:
        log("")
        _print_class_counts(call, dataset)
    if count := summary["duplicates_across_splits"]:
        log(f"{count:,} test or validation images have copies in training. A run excludes those.")


def _print_class_counts(call: Invocation, dataset: Dataset) -> None:
    counts = [split.count_classes() for split in dataset.splits.values()]
    rows = [(name, *(f"{c[i]:,}" for c in counts)) for i, name in enumerate(dataset.class_names)]
    totals = ("(all)", *(f"{len(split):,}" for split in dataset.splits.values()))
    call.terminal.print_table(["Class", *dataset.splits], [*rows[:_MAX_CLASS_ROWS], totals])
    if len(rows) > _MAX_CLASS_ROWS:
        call.terminal.log_info(f"--json has the other {len(rows) - _MAX_CLASS_ROWS:,} classes.")


def _summarize_split(split: Split, info: DatasetInfo) -> dict[str, Any]:
    """Return the JSON entries of `split`. The mean is from 0 to 255 over the value range."""
    from capsnet.data.info import NO_LABEL

    min_value, max_value = info.value_range
    total = 0.0
    for images, _ in split.batches(max(1, _BATCH_VALUES // math.prod(split.image_shape))):
        is_full_range = images.dtype == "uint8" and info.value_range == (0, 255)
        values = images if is_full_range else images.astype("float32").clip(min_value, max_value)
        total += float(values.mean(dtype=float)) * len(images)
    first_labels = [
        [label for label in row if label != NO_LABEL] for row in split.labels[:10].tolist()
    ]
    if split.labels.shape[1] < 2:
        first_labels = [label for row in first_labels for label in row]
    return {
        "examples": len(split),
        "first_labels": first_labels,
        "mean_pixel": round(255 * (total / len(split) - min_value) / (max_value - min_value), 3),
        "class_counts": split.count_classes().tolist() if split.labels.size else [],
    }


COMMAND = Command(
    "data",
    "Show what is read from --dataset and save a sample grid, or list the built-in datasets.",
    run_command,
    DataCommandOptions,
    settings=[*DATA_SETTINGS, "logdir"],
)
