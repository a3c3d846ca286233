"""Times `Convolution`, forward and backward, with the method that it selects and with others."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from capsnet.backend.startup import import_tensorflow
from capsnet.utils.shapes import format_shape
from utils.timing import common

_COMPARED_METHODS = ("library", "toom_cook")
_MAX_IMAGE_CHANNELS = 4


class Case(NamedTuple):
    """A convolution of square feature maps."""

    batch_size: int
    side: int
    channels: int
    filters: int
    kernel_size: int
    stride: int
    padding: str

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.batch_size, self.side, self.side, self.channels)


CASES = [
    Case(128, 27, 1, 256, 9, 1, "valid"),
    Case(128, 19, 256, 256, 9, 2, "valid"),
    Case(4, 19, 256, 256, 9, 2, "valid"),
    Case(32, 33, 96, 160, 7, 3, "valid"),
    Case(64, 20, 64, 64, 5, 1, "valid"),
    Case(32, 24, 128, 128, 5, 2, "same"),
    Case(128, 22, 64, 64, 3, 1, "valid"),
    Case(128, 14, 32, 64, 3, 1, "same"),
    Case(128, 14, 64, 64, 3, 1, "same"),
    Case(128, 7, 128, 128, 3, 1, "same"),
    Case(1024, 2, 8, 256, 3, 1, "same"),
    Case(16, 56, 128, 128, 3, 1, "same"),
    Case(64, 28, 128, 256, 3, 2, "same"),
    Case(64, 30, 16, 16, 9, 1, "valid"),
]


def _create_layer(case: Case, method: Any = "auto") -> Any:
    from capsnet.layers import Convolution

    return Convolution(case.filters, case.kernel_size, case.stride, case.padding, method=method)


def _measure_milliseconds(case: Case, method: str, repeat_count: int) -> float:
    import tensorflow as tf

    layer, x = _create_layer(case, method), tf.random.normal(case.input_shape)
    layer.build(x.shape)

    @tf.function(autograph=False)
    def compute_gradients(x: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.nn.l2_loss(layer(x))
        is_first_layer = case.channels <= _MAX_IMAGE_CHANNELS  # whose input needs no gradient
        return tape.gradient(loss, [layer.kernel] if is_first_layer else [layer.kernel, x])

    job = functools.partial(compute_gradients, x)
    return 1e3 * min(common.measure_seconds_per_call(job, 0.2) for _ in range(repeat_count))


def _iter_rows(repeat_count: int) -> Iterator[list[object]]:
    for case in CASES:
        selected = _create_layer(case).select_method(case.input_shape)
        methods = dict.fromkeys((*_COMPARED_METHODS, selected))
        times = {method: _measure_milliseconds(case, method, repeat_count) for method in methods}
        size = f"{case.kernel_size}x{case.kernel_size}"
        yield [
            format_shape(case.input_shape),
            f"{case.filters} of {size}, stride {case.stride}, {case.padding}",
            *(f"{times[method]:.0f}" for method in _COMPARED_METHODS),
            f"`{selected}`",
            f"{times['library'] / times[selected]:.1f}x",
        ]


def main(repeat_count: int) -> None:
    """Print a Markdown table of the fastest of `repeat_count` timings of each case."""
    import_tensorflow("The convolution benchmark")
    headers = ["Input", "Filters", "Native op, ms", "Toom-Cook, ms", "Selected", "Speedup"]
    common.print_table(headers, _iter_rows(repeat_count))
