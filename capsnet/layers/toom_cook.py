"""Toom-Cook (Winograd) convolution: the same result from far fewer multiplications.

Along one axis, m outputs of a kernel of size r need only m + r - 1 products once data and
kernel are represented by the values of polynomials. A strided convolution is the sum of one
dense convolution per input phase. For the paper's 9x9 stride-2 layer, 361 matrix products then
replace 2,916.

Positions are the leading axes throughout, so that every transform is a plain matmul.
Axes: H, W positions; P products; B batch; C channels; F filters.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor, is_symbolic

# Rounding error grows quickly with a tile's interpolation points: 1e-5 at ten, 6e-5 at twelve.
MAX_POINTS = 12
_MAX_TILE_SIZE = 8
_TRANSFORM_COST = 2 / 3  # relative to a product, as the transform matrices need no gradient
_MEMORY_COST = 45  # of each transformed value, as measured

#: Maps a tile size and a kernel size to the data, kernel and output matrices of one tile.
type TransformFactory = Callable[[int, int], tuple[np.ndarray, ...]]


@dataclass(frozen=True)
class AxisPlan:
    """The transforms of one axis: outputs = output @ ((kernel @ weights) * (data @ inputs)).

    Tiles, their overlaps and the padding are all in the matrices, whose inner axis runs over
    products and, within each, over tiles.

    Attributes:
        data: [products * tiles, input size].
        kernel: [products, kernel size].
        output: [output size, products * tiles].
        batch_matmul: Whether to apply the matrices as rank-3 operands. That is slower in
            TensorFlow, but the LiteRT converter wraps a rank-2 product in two transposes.
    """

    data: np.ndarray
    kernel: np.ndarray
    output: np.ndarray
    batch_matmul: bool = False

    @property
    def products(self) -> int:
        """The number of products per tile."""
        return len(self.kernel)

    @property
    def tiles(self) -> int:
        """The number of tiles."""
        return len(self.data) // self.products


def create_transforms(tile_size: int, kernel_size: int) -> tuple[np.ndarray, ...]:
    """Return the data, kernel and output matrices of one tile at stride 1."""
    point_count = tile_size + kernel_size - 1
    slope = np.tan(np.pi * (np.arange(point_count) / point_count - 0.5))
    angle = np.arctan(np.sign(slope) * np.abs(slope) ** 0.8)[:, None]  # spaced for low error

    def create_vandermonde(term_count: int) -> np.ndarray:
        power = np.arange(term_count)
        return np.sin(angle) ** power * np.cos(angle) ** power[::-1]

    return (
        np.linalg.inv(create_vandermonde(point_count)).T,
        create_vandermonde(kernel_size),
        create_vandermonde(tile_size).T,
    )


@functools.cache
def plan_axis(
    input_size: int,
    kernel_size: int,
    stride: int,
    padding: tuple[int, int] = (0, 0),
    transform_factory: TransformFactory = create_transforms,
) -> AxisPlan:
    """Cover one axis with the fewest tiles that stay accurate.

    Args:
        input_size: The axis's length before padding.
        kernel_size: The kernel's length along it.
        stride: The stride along it.
        padding: The number of zeros before and after it.
        transform_factory: Gives the matrices of one tile.
    """
    output_size = (input_size + sum(padding) - kernel_size) // stride + 1
    max_tile_size = np.clip(MAX_POINTS + 1 - math.ceil(kernel_size / stride), 1, _MAX_TILE_SIZE)
    tile_count = math.ceil(output_size / max_tile_size)
    tile_size = math.ceil(output_size / tile_count)
    span = (tile_size - 1) * stride + kernel_size

    data, kernel, output = [], [], []
    for phase in range(min(stride, kernel_size)):
        phase_selector = np.eye(kernel_size)[phase::stride]
        to_data, to_kernel, to_output = transform_factory(tile_size, len(phase_selector))
        data.append(to_data @ np.eye(span)[phase::stride][: to_data.shape[1]])
        kernel.append(to_kernel @ phase_selector)
        output.append(to_output)

    starts = np.arange(tile_count) * tile_size
    reads = [np.vstack(data) @ np.eye(span, input_size, n * stride - padding[0]) for n in starts]
    writes = [np.eye(output_size, tile_size, -n) @ np.hstack(output) for n in starts]
    return AxisPlan(
        np.stack(reads, 1).reshape(-1, input_size),
        np.vstack(kernel),
        np.stack(writes, 2).reshape(output_size, -1),
    )


def estimate_cost(rows: AxisPlan, columns: AxisPlan, channels: int, filters: int) -> float:
    """Return the time for one image, in multiplications of a direct convolution."""
    (row_count, height), (column_count, width) = rows.data.shape, columns.data.shape
    input_cost = row_count * width * (height + column_count)
    output_cost = len(rows.output) * column_count * (row_count + len(columns.output))
    transforms = _TRANSFORM_COST * (channels * input_cost + filters * output_cost)
    per_product = channels * filters + _MEMORY_COST * (channels + filters)
    return row_count * column_count * per_product + transforms


def transform_axes(
    row_matrix: np.ndarray, column_matrix: np.ndarray, x: Tensor, batch_matmul: bool = False
) -> Tensor:
    """Multiply the first two axes of `x` by a matrix each, and flatten the others."""
    batch_shape = (1,) if batch_matmul else ()
    matrix = row_matrix.astype("float32").reshape(*batch_shape, *row_matrix.shape)
    x = ops.matmul(matrix, ops.reshape(x, (*batch_shape, row_matrix.shape[1], -1)))
    x = ops.reshape(x, (len(row_matrix), column_matrix.shape[1], -1))
    return ops.matmul(column_matrix[None].astype("float32"), x)


def _swap_axes(x: Tensor, outer_size: int, first_size: int, second_size: int) -> Tensor:
    """View `x` as [outer, first, second, rest] and exchange the middle axes."""
    if 1 in (first_size, second_size):
        return x
    return ops.transpose(ops.reshape(x, (outer_size, first_size, second_size, -1)), (0, 2, 1, 3))


def _should_broadcast_kernel(
    x_HWBC: Tensor, filters: int, rows: AxisPlan, columns: AxisPlan
) -> bool:
    """Return whether rereading the kernel per row of tiles costs less than transposing the data."""
    *_, batch_size, channels = x_HWBC.shape
    if is_symbolic(x_HWBC) or rows.batch_matmul or not batch_size or rows.tiles == 1:
        return False
    return batch_size * columns.tiles * (channels + filters) >= 2 * channels * filters


def transform_kernel(kernel: Tensor, rows: AxisPlan, columns: AxisPlan) -> Tensor:
    """Return the float32 kernel [height, width, C, F] as [P, C, F]."""
    transformed = transform_axes(rows.kernel, columns.kernel, kernel, rows.batch_matmul)
    return ops.reshape(transformed, (-1, *kernel.shape[2:]))


def convolve(x_HWBC: Tensor, kernel_PCF: Tensor, rows: AxisPlan, columns: AxisPlan) -> Tensor:
    """Convolve the unpadded float32 input with a transformed kernel. Returns [H * W * B, F]."""
    product_count, channels, filters = kernel_PCF.shape[-3:]  # an export prepends an axis
    data = transform_axes(rows.data, columns.data, x_HWBC, rows.batch_matmul)
    if _should_broadcast_kernel(x_HWBC, filters, rows, columns):
        data = ops.reshape(data, (rows.products, rows.tiles, columns.products, -1, channels))
        kernel = ops.reshape(kernel_PCF, (rows.products, 1, columns.products, channels, filters))
        products = ops.matmul(data, kernel)
    else:
        data = _swap_axes(data, rows.products, rows.tiles, columns.products)
        products = ops.matmul(ops.reshape(data, (product_count, -1, channels)), kernel_PCF)
        products = _swap_axes(products, rows.products, columns.products, rows.tiles)
    y = transform_axes(rows.output, columns.output, products, rows.batch_matmul)
    return ops.reshape(y, (-1, filters))
