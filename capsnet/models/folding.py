"""Batch normalization folding, for a model that only runs inference."""

import keras

from capsnet.backend.kernels import is_tensorflow_cpu
from capsnet.layers import BatchNormalization, Convolution


def fold_batch_norms(model: keras.Model) -> None:
    """Fold each batch normalization of the functional `model` into the convolution before it.

    No variable changes, so the model saves and exports as before. Where XLA compiles the whole
    model it fuses these layers itself, and this does nothing.
    """
    if not is_tensorflow_cpu():
        return
    output_ids = set(map(id, model.outputs))
    for layer in model.layers:
        if type(layer) is not Convolution or layer.activation is not keras.activations.linear:
            continue
        # Keras has no public way to find a layer's consumers, or whether it is shared.
        if len(layer._inbound_nodes) != 1 or len(layer._outbound_nodes) != 1:
            continue
        consumer = layer._outbound_nodes[0].operation
        if (
            isinstance(consumer, BatchNormalization)
            and consumer.axis in (-1, 3)
            and len(consumer._inbound_nodes) == 1
            and id(layer.output) not in output_ids
        ):
            layer.fold_affine(*consumer.get_inference_affine())
            consumer.is_folded = True
