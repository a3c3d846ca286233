"""MATLAB files of any version: named arrays, SVHN and affNIST."""

import dataclasses
import re
import string
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.formats.hdf5 import load_hdf5_file
from capsnet.data.io.files import DatasetFile, compute_file_fingerprint, group_by_split
from capsnet.data.layouts.named_arrays import read_named_arrays
from capsnet.data.raw import RawArrays, RawDataset, RawExample, RawStream
from capsnet.utils.parse_errors import wrap_parse_errors

_AFFNIST_KEY = "affNISTdata"
_SVHN_NAME = re.compile(r"(train|test|extra)_32x32\.mat")
_DIGITS = list(string.digits)


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the `.mat` files."""
    return [file for file in files if file.name.endswith(".mat")]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read `files` as named arrays, or as a stream if they are affNIST's many batches."""
    if _AFFNIST_KEY in _load_variables(files[0], [_AFFNIST_KEY]):
        streams = {
            split: RawStream(
                batches[0],
                partial(_iter_affnist_examples, batches, split),
                compute_file_fingerprint(batches),
            )
            for split, batches in group_by_split(files).items()
        }
        return RawDataset(streams, _DIGITS)

    raw = read_named_arrays(files, _load_variables, options)
    arrays = {n: _move_examples_first(s) for n, s in raw.splits.items() if isinstance(s, RawArrays)}
    has_svhn_names = all(_SVHN_NAME.fullmatch(file.name) for file in files)
    labels = [split.labels for split in arrays.values() if split.labels is not None]
    is_svhn = has_svhn_names and len(labels) == len(arrays) and all(map(np.all, labels))
    if not (is_svhn or options.is_legacy):
        return dataclasses.replace(raw, splits={**raw.splits, **arrays})
    # SVHN labels the digit 0 as 10.
    digits = (np.where(each == 10, 0, each) for each in labels)
    splits = {
        name: dataclasses.replace(split, labels=each)
        for (name, split), each in zip(arrays.items(), digits, strict=False)
    }
    return RawDataset(splits or raw.splits, _DIGITS)


def _load_variables(file: DatasetFile, names: Sequence[str] | None = None) -> dict[str, Any]:
    import scipy.io  # slow to import

    with wrap_parse_errors(file, "a MATLAB file"):
        try:
            variables = scipy.io.loadmat(file.path, variable_names=names)
        except NotImplementedError:  # version 7.3 is HDF5, with the axes reversed
            return {} if names else {key: x.T for key, x in load_hdf5_file(file).items()}
        except (scipy.io.matlab.MatReadError, TypeError, IndexError) as error:
            raise ValueError(error) from error
    return {key: value for key, value in variables.items() if not key.startswith("__")}


def _move_examples_first(split: RawArrays) -> RawArrays:
    """MATLAB users keep the examples on the last axis, and Python users on the first."""
    images, labels = split.images, split.labels
    if labels is None:
        is_last = images.ndim > 2 and images.shape[0] == images.shape[1] != images.shape[-1]
    elif labels.size == 1 and images.ndim == 3:  # MATLAB drops a last axis of size 1
        return dataclasses.replace(split, images=images[None])
    else:
        counts = labels.shape if labels.ndim == 2 and min(labels.shape) > 1 else (labels.size,)
        is_last = images.shape[-1] == max(counts) and (
            images.ndim > 2 or len(images) != max(counts)
        )
        if len(counts) == 2 and counts[0] != images.shape[-1 if is_last else 0]:
            labels = labels.T
    images = np.moveaxis(images, -1, 0) if is_last else images
    return dataclasses.replace(split, images=images, labels=labels)


def _iter_affnist_examples(files: list[DatasetFile], split: str) -> Iterator[RawExample]:
    """Yield the examples, grouped by the MNIST digit that they are a transformation of."""
    for file in files:
        data = _load_variables(file, [_AFFNIST_KEY]).get(_AFFNIST_KEY)
        with wrap_parse_errors(file, "an affNIST file"):
            if data is None:
                raise ValueError(f"it has no {_AFFNIST_KEY}")
            images = data["image"].item().T.astype(np.uint8).reshape(-1, 40, 40, 1)
            labels = data["label_int"].item().ravel().astype(int).tolist()
            # Each batch holds one transformation of every digit.
            has_ids = "original_id" in data.dtype.names
            originals = data["original_id"].item().ravel() if has_ids else range(len(labels))
            examples = list(zip(images, labels, originals, strict=True))
        name = str(file)
        for image, label, original in examples:
            yield RawExample(name, image, label, f"{split} {label} {original}")
