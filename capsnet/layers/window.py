"""The geometry of a 2-D sliding window: its padding, output size and input indices."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.layers.common import Shape

type Pair = tuple[int, int]
#: The zeros before and after the rows, then before and after the columns.
type Padding = tuple[Pair, Pair]


def compute_same_padding(input_size: int, window_size: int, stride: int) -> Pair:
    """Return the zeros before and after an axis that give ceil(input_size / stride) outputs."""
    total = max(0, (input_size - 1) // stride * stride + window_size - input_size)
    return total // 2, total - total // 2


def _to_pair(value: Any, name: str, min_value: int = 1) -> Pair:
    pair = tuple(value) if isinstance(value, list | tuple) else (value, value)
    if len(pair) != 2 or not all(isinstance(n, int | np.integer) and n >= min_value for n in pair):
        raise ValueError(
            f"{name} must be one or two integers of at least {min_value}, not {value!r}."
        )
    return int(pair[0]), int(pair[1])


def _normalize_padding(padding: Any) -> str | Padding:
    if not isinstance(padding, str):
        axes = padding if isinstance(padding, list | tuple) else (padding, padding)
        if len(axes) == 2:
            return _to_pair(axes[0], "padding", 0), _to_pair(axes[1], "padding", 0)
    elif padding.lower() in ("valid", "same"):
        return padding.lower()
    raise ValueError(
        f"padding must be 'valid', 'same', or zero counts as for ZeroPadding2D, not {padding!r}."
    )


@dataclass(frozen=True)
class Window:
    """A sliding window over feature maps [batch, height, width, channels].

    Attributes:
        size: The kernel's (height, width).
        strides: The distance between neighboring windows along each axis.
        padding: "valid", "same", or ((top, bottom), (left, right)).
        dilation: The distance between neighboring kernel elements along each axis.
    """

    size: Pair
    strides: Pair
    padding: str | Padding
    dilation: Pair

    @classmethod
    def from_arguments(
        cls, kernel_size: Any, strides: Any = 1, padding: Any = "valid", dilation_rate: Any = 1
    ) -> Self:
        """Validate a layer's arguments, each an integer or a pair, and return their window."""
        return cls(
            _to_pair(kernel_size, "kernel_size"),
            _to_pair(strides, "strides"),
            _normalize_padding(padding),
            _to_pair(dilation_rate, "dilation_rate"),
        )

    @property
    def area(self) -> int:
        """The number of kernel elements per channel."""
        return self.size[0] * self.size[1]

    @property
    def extent(self) -> Pair:
        """The (height, width) of the input region that one window spans."""
        rows, columns = ((n - 1) * d + 1 for n, d in zip(self.size, self.dilation, strict=True))
        return rows, columns

    def get_padding(self, input_size: Shape) -> Padding:
        """Return ((top, bottom), (left, right)) for an input of `input_size` = (height, width)."""
        if not isinstance(self.padding, str):
            return self.padding
        if self.padding == "valid":
            return (0, 0), (0, 0)
        rows, columns = map(
            compute_same_padding, input_size, self.extent, self.strides, strict=True
        )
        return rows, columns

    def get_output_size(self, input_size: Shape) -> Shape:
        """Return the (height, width) of the output. An unknown size stays None."""
        padding = self.get_padding(tuple(size or 1 for size in input_size))
        axes = zip(input_size, padding, self.extent, self.strides, strict=True)
        return tuple(
            size and (size + sum(zeros) - extent) // stride + 1
            for size, zeros, extent, stride in axes
        )

    def validate_input_size(self, input_size: Shape) -> None:
        """Raise a `ValueError` if no window fits an input of `input_size`."""
        if any(size is not None and size < 1 for size in self.get_output_size(input_size)):
            raise ValueError(
                f"A {self.extent[0]}x{self.extent[1]} kernel does not fit "
                f"a {input_size[0]}x{input_size[1]} input."
            )

    def pad_input(self, x_BHWC: Tensor) -> Tensor:
        """Return `x_BHWC` with this window's zero padding."""
        padding = self.get_padding(x_BHWC.shape[1:3])
        return ops.pad(x_BHWC, [(0, 0), *padding, (0, 0)]) if any(map(any, padding)) else x_BHWC

    def get_indices(self, padded_size: Shape) -> np.ndarray:
        """Return [output height, output width, area] flat indices into a padded input."""
        flat = np.arange(padded_size[0] * padded_size[1], dtype="int32").reshape(padded_size)
        windows = np.lib.stride_tricks.sliding_window_view(flat, self.extent)
        windows = windows[tuple(slice(None, None, n) for n in (*self.strides, *self.dilation))]
        return windows.reshape(*windows.shape[:2], -1)
