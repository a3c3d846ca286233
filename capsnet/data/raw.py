"""What a reader returns, before values, sizes and labels are converted to one form."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

#: The number of examples from which a stream's shape is inferred.
SAMPLE_SIZE = 200


class RawExample(NamedTuple):
    """One example of a stream.

    Attributes:
        name: Its location, for error messages.
        image: An image file's path or contents, or an array [H, W, C].
        label: A number, a name, a list of them, or None.
        group: The patient or source that it belongs to, if any.
    """

    name: str
    image: str | bytes | np.ndarray
    label: Any = None
    group: Any = None


@dataclass(frozen=True)
class RawArrays:
    """A split that is read into memory.

    Attributes:
        origin: Its location, for error messages.
        images: The examples on the first axis, in any layout and numeric dtype.
        labels: Numbers or names [N], one-hot or multi-hot rows [N, classes], or None.
        groups: The patient or source of each example, if any.
        ids: The index of each example as stored, if that is not its index in `images`.
        layout: A value of `--layout`, if the format fixes it.
    """

    origin: object
    images: np.ndarray
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    ids: np.ndarray | None = None
    layout: str | None = None


@dataclass(frozen=True)
class RawStream:
    """A split that is decoded one example at a time, once, into the cache.

    Attributes:
        origin: Its location, for error messages and the cache key.
        iterate: Returns the examples.
        fingerprint: Changes when the examples do.
        count: The number of examples, if it is known.
        sample: Returns examples to infer the shape from. Default: the first ones.
        ids: The file of each example, as bytes. Default: its index.
        labels: The label of each example, if `iterate` does not give them.
        groups: The group of each example, if `iterate` does not give them.
    """

    origin: object
    iterate: Callable[[], Iterable[RawExample]]
    fingerprint: str
    count: int | None = None
    sample: Callable[[], Iterable[RawExample]] | None = None
    ids: np.ndarray | None = None
    labels: Sequence[Any] | None = None
    groups: Sequence[Any] | None = None


@dataclass(frozen=True)
class RawScene:
    """A hyperspectral cube [H, W, bands] and its label map [H, W], in which 0 is unlabeled."""

    origin: object
    cube: np.ndarray
    label_map: np.ndarray


@dataclass(frozen=True)
class RawDataset:
    """A reader's result.

    Attributes:
        splits: By name. All are of one type.
        class_names: The name of each integer label, if the files have names.
        class_count: The number of classes, if the format fixes it but has no names.
        validates_on_tail: Whether by convention the last 5,000 training images validate.
    """

    splits: Mapping[str, RawArrays | RawStream | RawScene]
    class_names: Sequence[str] | None = None
    class_count: int | None = None
    validates_on_tail: bool = False
