"""The benchmark's reference implementation: CapsNet's formulas in Keras's own layers."""

import math

import keras
from keras import ops

from capsnet.backend.kernels import Tensor


def squash(s: Tensor) -> Tensor:
    squared = ops.sum(s * s, -1, keepdims=True)
    return squared / (1 + squared) * s / ops.sqrt(squared + 1e-9)


def route_by_agreement(poses_BID: Tensor, transforms_JDIE: Tensor) -> Tensor:
    votes_JBIE = ops.einsum("bid,jdie->jbie", poses_BID, transforms_JDIE)
    logits_JBI = ops.zeros_like(votes_JBIE[..., 0])
    for _ in range(3):
        parents_JBE = squash(ops.einsum("jbi,jbie->jbe", ops.softmax(logits_JBI, 0), votes_JBIE))
        logits_JBI += ops.einsum("jbe,jbie->jbi", parents_JBE, votes_JBIE)
    return ops.transpose(parents_JBE, (1, 0, 2))


class ReferenceCapsNet(keras.Model):
    """The paper's network, with its own training step."""

    def __init__(self, image_shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        self.features = keras.Sequential(
            [
                keras.Input(image_shape),
                keras.layers.Conv2D(256, 9, activation="relu"),
                keras.layers.Conv2D(256, 9, strides=2),
                keras.layers.Reshape((-1, 8)),
            ]
        )
        children = self.features.output_shape[1]
        self.transforms = self.add_weight((classes, 8, children, 16), "random_normal")
        self.decoder = keras.Sequential(
            [
                keras.Input((classes * 16,)),
                keras.layers.Dense(512, "relu"),
                keras.layers.Dense(1024, "relu"),
                keras.layers.Dense(math.prod(image_shape), "sigmoid"),
                keras.layers.Reshape(image_shape),
            ]
        )
        self.built = True
        self.adam = keras.optimizers.Adam()
        self.adam.build(self.trainable_weights)

    def compute_capsules(self, images: Tensor) -> Tensor:
        return route_by_agreement(squash(self.features(images)), self.transforms)

    def call(self, pixels: Tensor) -> Tensor:
        return ops.norm(self.compute_capsules(ops.cast(pixels, "float32") / 255), axis=-1)

    def train_batch(self, pixels: Tensor, labels: Tensor) -> Tensor:
        import tensorflow as tf

        images = ops.cast(pixels, "float32") / 255
        with tf.GradientTape() as tape:
            capsules = self.compute_capsules(images)
            lengths = ops.sqrt(ops.sum(capsules**2, -1) + 1e-9)
            targets = ops.one_hot(labels, capsules.shape[1])
            margin = targets * ops.relu(0.9 - lengths) ** 2
            margin += 0.5 * (1 - targets) * ops.relu(lengths - 0.1) ** 2
            decoded = self.decoder(
                ops.reshape(capsules * targets[..., None], (images.shape[0], -1))
            )
            loss = ops.mean(ops.sum(margin, 1)) + 0.392 * ops.mean((decoded - images) ** 2)
        self.adam.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return loss
