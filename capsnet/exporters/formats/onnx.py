"""The ONNX format, converted by tf2onnx and verified with ONNX Runtime."""

import logging
from pathlib import Path

import keras

from capsnet.backend.kernels import Tensor
from capsnet.backend.startup import import_tensorflow, suppress_stderr
from capsnet.exporters.formats.base import ExportFormat, ExportInput, Scorer
from capsnet.exporters.graph.branching import BranchingTarget
from capsnet.exporters.graph.standard import INPUT_NAME, build_standard_model

_OPSET = 18


def _write_onnx(path: Path, source: ExportInput) -> None:
    tf = import_tensorflow()
    import onnx
    import tf2onnx

    target = BranchingTarget(use_toom_cook=not source.native_ops)
    model = build_standard_model(source.model, target)

    # The large constants are inputs during the conversion, which would otherwise store each of
    # their transforms. As initializers, the runtime folds them when it loads the file.
    def compute_scores(images: Tensor, *values: Tensor) -> dict[str, Tensor]:
        with keras.StatelessScope(list(zip(target.constants, values, strict=True))):
            return {"scores": model(images)}

    constants = {f"constant_{index}": value for index, value in enumerate(target.constants)}
    signature = [tf.TensorSpec(model.input_shape, name=INPUT_NAME)]
    signature += [tf.TensorSpec(value.shape, name=name) for name, value in constants.items()]
    function = tf.function(compute_scores, signature, autograph=False)
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    with suppress_stderr():
        proto, _ = tf2onnx.convert.from_function(function, signature, opset=_OPSET)
    # tf2onnx also leaves the eager tensors that a layer has captured as inputs.
    captures = function.get_concrete_function().graph.captures
    constants |= {placeholder.name: value for value, placeholder in captures}
    graph = proto.graph
    graph.initializer.extend(
        onnx.numpy_helper.from_array(constants[value.name].numpy(), value.name)
        for value in graph.input[1:]
    )
    del graph.input[1:]
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(proto, path)


def _load_onnx(path: Path) -> Scorer:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {INPUT_NAME: images.astype("float32")})[0]


FORMAT = ExportFormat(
    ".onnx",
    _write_onnx,
    _load_onnx,
    requires_tensorflow=True,
    required_modules=("onnxruntime", "tf2onnx"),
)
