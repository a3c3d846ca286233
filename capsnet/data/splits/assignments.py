"""The split of each stored example: applying it to a dataset, and storing it with a run."""

import base64
import dataclasses
import functools
from collections.abc import Mapping
from compression import zlib

import numpy as np

from capsnet.data.dataset import Dataset, Split
from capsnet.errors import DatasetChangedError, UserError

#: The codes of the splits. They are stored with a run, so they cannot change.
TRAIN, VALID, TEST, EXCLUDED = range(4)
SPLIT_NAMES = ("train", "valid", "test")

#: For each stored split that takes part: the uint8 code of each of its examples.
type Assignments = dict[str, np.ndarray]


def get_stored_roles(dataset: Dataset) -> dict[str, int]:
    """Return the code of each stored split that takes part. A single split is training data."""
    if "train" in dataset.splits:
        return {name: code for code, name in enumerate(SPLIT_NAMES) if name in dataset.splits}
    if len(dataset.splits) > 1:
        raise UserError(f"The data has no training split, only {' and '.join(dataset.splits)}.")
    return dict.fromkeys(dataset.splits, TRAIN)


def apply_assignments(dataset: Dataset, assignments: Assignments) -> Dataset:
    """Return `dataset` with the train, valid and test splits that `assignments` describe."""
    parts: list[list[Split]] = [[] for _ in range(EXCLUDED + 1)]
    for name, codes in assignments.items():
        stored = dataset.splits[name]
        if name == "valid" and (codes != VALID).any() and stored.keys.ids.dtype.kind == "i":
            ids = np.array([f"valid:{index}" for index in stored.ids], object)  # unlike train's
            stored = dataclasses.replace(stored, stored_keys=stored.keys._replace(ids=ids))
        for code in np.unique(codes).tolist():
            is_member = codes == code
            parts[code].append(
                stored if is_member.all() else stored.subset(np.flatnonzero(is_member))
            )

    splits = {
        name: functools.reduce(Split.concatenate, parts[code])
        for code, name in enumerate(SPLIT_NAMES)
    }
    others = {name: split for name, split in dataset.splits.items() if name not in assignments}
    excluded_ids = [example_id for part in parts[EXCLUDED] for example_id in part.ids]
    return dataclasses.replace(dataset, splits=splits | others, excluded_ids=excluded_ids)


def encode_assignments(assignments: Assignments) -> dict[str, str]:
    """Return `assignments` as compressed text, for `config.json`."""
    return {
        name: base64.b64encode(zlib.compress(codes.tobytes(), 9)).decode()
        for name, codes in assignments.items()
    }


def decode_assignments(encoded: Mapping[str, str], dataset: Dataset) -> Assignments:
    """The inverse of `encode_assignments`, checked against the stored splits of `dataset`."""
    assignments = {}
    try:
        for name in get_stored_roles(dataset):
            count = len(dataset.splits[name])
            data = zlib.decompressobj().decompress(base64.b64decode(encoded[name]), count + 1)
            assignments[name] = np.frombuffer(data, np.uint8).reshape(count)
        if set(np.concatenate(list(assignments.values())).tolist()) - {EXCLUDED} != {0, 1, 2}:
            raise ValueError("a split is empty")
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        raise DatasetChangedError("The run's stored splits do not fit this data.") from error
    return assignments
