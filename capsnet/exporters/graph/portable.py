"""Fast convolutions for the Keras format, whose graphs have no control flow.

Such a graph cannot ask whether float32 matmuls run in TF32, so it uses tiles that tolerate TF32.
It can still choose an algorithm by batch size: each alternative is broadcast against a gate, a
tensor of 0 or 1 elements, and an empty tensor costs nothing to compute.
"""

import numpy as np
from keras import ops

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.exporters.graph.convolution import ExportedConvolution, to_positions_first
from capsnet.exporters.graph.target import ExportTarget
from capsnet.layers import toom_cook


class PortableTarget(ExportTarget):
    """Traces with built-in Keras layers only, and well-conditioned Toom-Cook convolutions."""

    def trace_convolution(self, layer: layers.Convolution, x_BHWC: Tensor) -> Tensor:
        convolution = ExportedConvolution(layer, x_BHWC.shape, create_stable_transforms)
        if convolution.plans:
            return self._convolve_by_batch_size(convolution, to_positions_first(x_BHWC))
        if convolution.has_few_channels:
            kernel = convolution.embed_kernel(self.embed_constant, x_BHWC)
            return convolution.convolve_few_channels(x_BHWC, kernel)
        return super().trace_convolution(layer, x_BHWC)

    def _convolve_by_batch_size(self, convolution: ExportedConvolution, x_HWBC: Tensor) -> Tensor:
        limit = convolution.max_direct_batch_size
        ones_B = ops.ones_like(x_HWBC[0, 0, :, 0])
        large_batch_gate = ones_B[limit : limit + 1, ...]
        # From the last element up to the second, which is empty unless there is only one.
        small_batch_gate = ones_B[::limit, ...][-1:1, ...]

        kernel = convolution.embed_kernel(self.embed_constant, x_HWBC)
        rows, columns = convolution.plans
        transformed = toom_cook.transform_kernel(
            _apply_gate(large_batch_gate, kernel, axis=0), rows, columns
        )
        gated_shape = (-1, rows.products * columns.products, *kernel.shape[2:])
        alternatives = [
            convolution.convolve_few_images(_apply_gate(small_batch_gate, x_HWBC, axis=2), kernel),
            convolution.convolve_toom_cook(x_HWBC, ops.reshape(transformed, gated_shape)),
        ]
        return ops.concatenate(alternatives)


def _apply_gate(gate: Tensor, x: Tensor, axis: int) -> Tensor:
    """Return `x` if `gate` is [1.0], and a tensor whose `axis` is empty if `gate` is empty."""
    gated = ops.reshape(gate, (-1, 1)) * ops.reshape(x, (1, -1))
    return ops.reshape(gated, (*x.shape[:axis], -1, *x.shape[axis + 1 :]))


def create_stable_transforms(tile_size: int, kernel_size: int) -> tuple[np.ndarray, ...]:
    """Return well-conditioned data, kernel and output matrices for `toom_cook.plan_axis`.

    Some of the interpolation points are conjugate pairs on the unit circle, as in a Fourier
    transform. A pair takes three real products in place of two. In exchange, a tile of ten points
    amplifies rounding errors 3 times per axis, where real points alone amplify them 10 times.
    """
    point_count = tile_size + kernel_size - 1
    pair_count = point_count // 6
    real_count = point_count - 2 * pair_count
    angles = np.pi * ((np.arange(real_count)[:, None] + 0.5) / real_count - 0.5)
    roots = np.exp(1j * np.pi * np.arange(1, pair_count + 1)[:, None] / (pair_count + 1))

    def create_vandermonde(term_count: int) -> np.ndarray:
        power = np.arange(term_count)
        return np.vstack([np.sin(angles) ** power * np.cos(angles) ** power[::-1], roots**power])

    def to_real_rows(matrix: np.ndarray, scale: float = 1) -> np.ndarray:
        # Re(abc) = 4/3 * sum of Re(wa) Re(wb) Re(wc) over the cube roots of unity w.
        cube_roots = np.exp(2j * np.pi * np.arange(3) / 3)[:, None, None]
        return np.vstack([matrix[:real_count], *(scale * cube_roots * matrix[real_count:])]).real

    evaluation = create_vandermonde(point_count)
    interpolation = np.linalg.inv(np.vstack([evaluation, evaluation[real_count:].conj()])).T
    return (
        # A conjugate pair contributes twice the real part of one of its members.
        to_real_rows(interpolation[: len(evaluation)], 2 * 4 / 3),
        to_real_rows(create_vandermonde(kernel_size)),
        to_real_rows(create_vandermonde(tile_size)).T,
    )
