"""int8 post-training quantization for LiteRT, of only the ops that XNNPACK runs faster in int8."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from capsnet.backend.startup import import_tensorflow

# Squash and softmax need float32's range, and XNNPACK has no int8 BATCH_MATMUL.
_INT8_OPERATORS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
# The int8 kernels pad the input channels to a multiple of this.
_MIN_INT8_CHANNELS = 8
_MAX_CODE = 127
_DEQUANTIZE_INT8_VERSION = 2


def convert_to_int8(converter: Any, calibration_images: np.ndarray) -> bytes:
    """Run the `tf.lite.TFLiteConverter` `converter`, and return the quantized flatbuffer.

    Args:
        converter: A converter of a model whose graph has no control flow.
        calibration_images: Raw examples [count, H, W, C] that give the activations' ranges.
    """
    lite = import_tensorflow().lite
    converter.optimizations = [lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (
        [image[None].astype("float32")] for image in calibration_images
    )
    operators = {name for name in vars(schema.BuiltinOperator) if name.isupper()}
    # The debugger is the only public interface for selective quantization.
    debugger = lite.experimental.QuantizationDebugger(
        converter=converter, debug_dataset=converter.representative_dataset
    )
    debugger.options = lite.experimental.QuantizationDebugOptions(
        denylisted_ops=sorted(operators - _INT8_OPERATORS),
        denylisted_nodes=_list_few_channel_convolutions(debugger.calibrated_model),
    )
    return _quantize_matmul_constants(debugger.get_nondebug_quantized_model())


def _list_few_channel_convolutions(flatbuffer: bytes) -> list[str]:
    """Return their output names. In float32 they are faster, and keep the input's precision."""
    model: Any = flatbuffer_utils.read_model_from_bytearray(bytearray(flatbuffer))
    tensors = model.subgraphs[0].tensors
    return [
        tensors[operator.outputs[0]].name.decode()
        for operator in _find_operators(model, "CONV_2D")
        if tensors[operator.inputs[0]].shape[-1] < _MIN_INT8_CHANNELS
    ]


def _quantize_matmul_constants(flatbuffer: bytes) -> bytes:
    """Store the constant operands of each BATCH_MATMUL as int8, each behind a DEQUANTIZE op.

    XNNPACK dequantizes them once, when it loads the model.
    """
    model: Any = flatbuffer_utils.read_model_from_bytearray(bytearray(flatbuffer))
    graph = model.subgraphs[0]
    operands = {int(i) for op in _find_operators(model, "BATCH_MATMUL") for i in op.inputs}
    dequantize = schema.BuiltinOperator.DEQUANTIZE
    model.operatorCodes.append(
        schema.OperatorCodeT(dequantize, None, _DEQUANTIZE_INT8_VERSION, dequantize)
    )
    for index in sorted(operands):
        tensor = graph.tensors[index]
        data = model.buffers[tensor.buffer].data
        if data is None or tensor.type != schema.TensorType.FLOAT32:
            continue
        values = np.frombuffer(bytes(data), "<f4")
        scale = float(np.abs(values).max()) / _MAX_CODE or 1.0
        model.buffers.append(schema.BufferT(np.rint(values / scale).astype("int8").view("uint8")))
        quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
        graph.tensors.append(
            schema.TensorT(
                tensor.shape,
                schema.TensorType.INT8,
                len(model.buffers) - 1,
                tensor.name + b"/int8",
                quantization,
            )
        )
        tensor.buffer = 0  # the empty buffer, which marks a computed tensor
        operator = schema.OperatorT(len(model.operatorCodes) - 1, [len(graph.tensors) - 1], [index])
        graph.operators.insert(0, operator)
    used_buffers = {item.buffer for item in (*graph.tensors, *(model.metadata or ()))}
    for index in set(range(len(model.buffers))) - used_buffers:
        model.buffers[index].data = None
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _find_operators(model: Any, name: str) -> list[Any]:
    return [
        operator
        for operator in model.subgraphs[0].operators
        if flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex) == name
    ]
