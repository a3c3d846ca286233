"""CIFAR-10 and CIFAR-100, in their binary and Python forms."""

import pickle
import re

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io import binary
from capsnet.data.io.files import DatasetFile
from capsnet.data.io.safe_pickle import load_pickled_dict
from capsnet.data.raw import RawArrays, RawDataset
from capsnet.errors import UserError
from capsnet.utils.parse_errors import wrap_parse_errors
from capsnet.utils.text import format_truncated_list

_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_IMAGE_BYTES = 3 * 32 * 32


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the batches. A script named train or test is none."""
    return [file for file in files if _NAME.fullmatch(file.name) and not _is_script(file)]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read the batches in `files`. CIFAR-100 gives its fine labels."""
    if any(file.name.endswith(".bin") for file in files):  # both forms may be present
        files = [file for file in files if file.name.endswith(".bin")]
    if len(directories := {file.parts[:-1]: file for file in files}) > 1:
        raise UserError(
            f"There are several datasets here: {format_truncated_list(directories.values())}."
        )
    _check_batches_are_complete(files)

    splits = {}
    for split in ("train", "test"):
        if batches := [f for f in files if f.name.startswith("test") == (split == "test")]:
            rows, labels = zip(*map(_read_batch, batches), strict=True)
            images = np.concatenate(rows).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            splits[split] = RawArrays(batches[0], images, np.concatenate(labels))
    class_names, class_count = _read_class_names(files[0]), _get_class_count(files[0])
    return RawDataset(splits, class_names, class_count, validates_on_tail=True)


def _is_script(file: DatasetFile) -> bool:
    if file.name not in ("train", "test"):
        return False
    with open(file.path, "rb") as stream:
        return stream.read(1) != pickle.PROTO


def _get_class_count(file: DatasetFile) -> int:
    return 10 if "batch" in file.name else 100


def _check_batches_are_complete(files: list[DatasetFile]) -> None:
    numbers = {int(match[1]) for file in files if (match := re.search(r"_(\d+)", file.name))}
    if len(files) > 1 and (missing := set(range(1, max(numbers, default=0))) - numbers):
        raise UserError(f"data_batch_{min(missing)} is missing beside {files[0]}.")


def _read_batch(file: DatasetFile) -> tuple[np.ndarray, np.ndarray]:
    if file.name.endswith(".bin"):
        label_bytes = 2 if _get_class_count(file) == 100 else 1  # the coarse label is first
        records = binary.read_records(file, label_bytes + _IMAGE_BYTES, "a CIFAR batch")
        rows, labels = records[:, label_bytes:], records[:, label_bytes - 1]
    else:
        batch = load_pickled_dict(file)
        with wrap_parse_errors(file, "a CIFAR batch"):
            rows = np.asarray(batch.get("data", []))
            labels = np.asarray(batch.get("fine_labels", batch.get("labels", [])), int)
            if rows.shape != (len(labels), _IMAGE_BYTES):
                raise ValueError("it lacks matching 'data' and 'labels'")
    if labels.max() >= _get_class_count(file):
        raise UserError(f"{file} is not a CIFAR batch: it has the label {labels.max()}.")
    return rows, labels


def _read_class_names(file: DatasetFile) -> list[str] | None:
    is_cifar100 = _get_class_count(file) == 100
    if file.name.endswith(".bin"):
        name = "fine_label_names.txt" if is_cifar100 else "batches.meta.txt"
        return binary.read_sibling_lines(file, name)
    if (meta := file.find_sibling("meta" if is_cifar100 else "batches.meta")) is None:
        return None
    names = load_pickled_dict(meta).get("fine_label_names" if is_cifar100 else "label_names")
    return names and [n.decode("latin-1") if isinstance(n, bytes) else str(n) for n in names]
