"""TensorFlow's SavedModel format."""

from pathlib import Path

from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.backend.startup import import_tensorflow
from capsnet.exporters.formats.base import ExportFormat, ExportInput, Scorer
from capsnet.exporters.graph.branching import BranchingTarget
from capsnet.exporters.graph.convolution import ExportedConvolution
from capsnet.exporters.graph.standard import build_standard_model, wrap_with_batch_padding


class _SavedModelTarget(BranchingTarget):
    """Uses im2col where it is faster than TensorFlow's convolution on a CPU."""

    def convolve_without_branch(self, convolution: ExportedConvolution, x_BHWC: Tensor) -> Tensor:
        if not (self.use_toom_cook and convolution.has_few_channels):
            return super().convolve_without_branch(convolution, x_BHWC)
        kernel = convolution.embed_kernel(self.embed_constant, x_BHWC)
        return convolution.convolve_few_channels(x_BHWC, kernel)

    def convolve_directly(
        self, convolution: ExportedConvolution, x_HWBC: Tensor, kernel: Tensor, is_exact: Tensor
    ) -> Tensor:
        return ops.cond(
            is_exact,
            lambda: convolution.convolve_few_images(x_HWBC, kernel),
            lambda: convolution.convolve_native(x_HWBC, kernel),
        )


def _write_saved_model(path: Path, source: ExportInput) -> None:
    model = build_standard_model(source.model, _SavedModelTarget(not source.native_ops))
    wrap_with_batch_padding(model).export(str(path), verbose=False)


def _load_saved_model(path: Path) -> Scorer:
    model = import_tensorflow().saved_model.load(str(path))
    return lambda images: model.serve(images.astype("float32")).numpy()


FORMAT = ExportFormat("", _write_saved_model, _load_saved_model, requires_tensorflow=True)
