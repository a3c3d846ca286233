"""The choice among equivalent convolution algorithms, from a cost model."""

from typing import Literal

from capsnet.backend.hardware import has_cpu_bfloat16
from capsnet.backend.kernels import is_tensorflow_cpu, uses_accelerator
from capsnet.layers import toom_cook
from capsnet.layers.common import Shape
from capsnet.layers.window import Window

Method = Literal["auto", "library", "toom_cook", "few_channels", "few_images", "padded_matmul"]

#: What `method="auto"` uses on a GPU for an input with few channels: library or padded_matmul.
ACCELERATOR_FEW_CHANNELS_METHOD: Method = "library"

# Measured break-even points.
_MAX_FEW_CHANNELS = 4
# Toom-Cook is used up to this fraction of the native op's cost, by that op's dtype.
_MAX_RELATIVE_COST = {"float32": 1.0, "bfloat16": 0.3}
_MAX_RELATIVE_COST_FROZEN = 0.6  # the native op's forward pass is faster than its gradients
_MIN_TILES_PER_BATCH = 10  # fewer do not amortize the kernel's transform
_MAX_TOOM_COOK_SIDE = 256  # the transform matrices grow with its square


def get_native_dtype(compute_dtype: str) -> str:
    """Return the dtype for the native op. Emulated half precision is slower than float32."""
    is_emulated = compute_dtype == "float16" or (
        compute_dtype == "bfloat16" and not has_cpu_bfloat16()
    )
    return "float32" if is_emulated and is_tensorflow_cpu() else compute_dtype


def plan_toom_cook(
    window: Window,
    input_size: Shape,
    transform_factory: toom_cook.TransformFactory = toom_cook.create_transforms,
) -> tuple[toom_cook.AxisPlan, ...]:
    """Return the Toom-Cook plans of the rows and columns of an input of `input_size`."""
    padding = window.get_padding(input_size)
    axes = zip(input_size, window.size, window.strides, padding, strict=True)
    return tuple(toom_cook.plan_axis(*axis, transform_factory) for axis in axes)


def supports_toom_cook(window: Window, input_size: Shape) -> bool:
    """Return whether the Toom-Cook algorithm is accurate and practical at `input_size`."""
    is_accurate = all(
        size <= stride * (toom_cook.MAX_POINTS - 1)
        for size, stride in zip(window.size, window.strides, strict=True)
    )
    return is_accurate and window.dilation == (1, 1) and max(input_size) <= _MAX_TOOM_COOK_SIDE


def estimate_relative_cost(
    window: Window, plans: tuple[toom_cook.AxisPlan, ...], channels: int, filters: int
) -> float:
    """Return the time of the Toom-Cook `plans`, as a fraction of the direct convolution's."""
    rows, columns = plans
    direct_cost = len(rows.output) * len(columns.output) * window.area * channels * filters
    return toom_cook.estimate_cost(rows, columns, channels, filters) / direct_cost


def select_method(
    window: Window, input_shape: Shape, filters: int, compute_dtype: str, is_frozen: bool
) -> Method:
    """Return the fastest algorithm for an ungrouped convolution on the current hardware.

    Args:
        window: The convolution's geometry.
        input_shape: (batch or None, height, width, channels).
        filters: The number of output channels.
        compute_dtype: The layer's compute dtype.
        is_frozen: Whether only the forward pass runs.
    """
    batch_size, height, width, channels = input_shape
    if None in (height, width):
        return "library"
    if not is_tensorflow_cpu():
        # A GPU's float32 may be TF32, which is too coarse for the Toom-Cook transforms.
        has_few_channels = channels <= _MAX_FEW_CHANNELS and uses_accelerator()
        return ACCELERATOR_FEW_CHANNELS_METHOD if has_few_channels else "library"
    native_dtype = get_native_dtype(compute_dtype)
    method = _select_cpu_method(window, input_shape, filters, native_dtype, is_frozen)
    # With AVX2, oneDNN falls back to its reference code, up to 100 times slower, for batch size 1
    # and for the kernel gradient of an input that is smaller than the kernel.
    is_small = height < window.extent[0] or width < window.extent[1]
    if method == "library" and (batch_size == 1 or is_small):
        return "few_images" if batch_size else "padded_matmul"
    return method


def _select_cpu_method(
    window: Window, input_shape: Shape, filters: int, native_dtype: str, is_frozen: bool
) -> Method:
    batch_size, height, width, channels = input_shape
    if channels <= _MAX_FEW_CHANNELS:
        is_dense = window.strides == (1, 1) and window.padding == "valid"
        return "few_channels" if is_dense and native_dtype != "bfloat16" else "library"
    if not supports_toom_cook(window, (height, width)):
        return "library"

    rows, columns = plan_toom_cook(window, (height, width))
    relative_cost = estimate_relative_cost(window, (rows, columns), channels, filters)
    max_cost = _MAX_RELATIVE_COST.get(native_dtype, 0)
    if relative_cost > (min(max_cost, _MAX_RELATIVE_COST_FROZEN) if is_frozen else max_cost):
        return "library"
    has_few_tiles = batch_size and batch_size * rows.tiles * columns.tiles < _MIN_TILES_PER_BATCH
    return "few_images" if has_few_tiles else "toom_cook"
