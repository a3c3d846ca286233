"""A model whose gradients have a closed form."""

import keras

from capsnet import layers, models
from capsnet.data.info import DatasetInfo


def build_linear_head_model(shape, backbone=None, **preprocessing):
    """Three logits that are linear in the output of `backbone`, or else in the input."""
    images = keras.Input(shape)
    x = layers.Preprocessing(name="preprocessing", **preprocessing)(images)
    x = backbone(x) if backbone else x
    features = keras.layers.Flatten()(x)
    logits = keras.layers.Dense(3, name="logits")(features)
    outputs = {"features": features, "logits": logits, "scores": keras.layers.Softmax()(logits)}
    # Without a backbone, this reconstructs the input at half its brightness.
    decoder_layers = [keras.layers.Rescaling(0.5), keras.layers.Reshape(x.shape[1:])]
    decoder = keras.Sequential([keras.Input(features.shape[1:]), *decoder_layers])
    return models.CapsuleModel(
        keras.Model(images, outputs), decoder, DatasetInfo(shape, ("a", "b", "c"))
    )
