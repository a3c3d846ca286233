"""Batch normalization."""

from typing import Any

import keras
import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor, is_symbolic, is_tensorflow
from capsnet.layers.common import serializable


@serializable
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras's batch normalization, in one fused TensorFlow kernel for feature maps.

    On several devices, the statistics are those of the global batch.

    Args:
        momentum: The decay rate of the moving statistics.
        **kwargs: The arguments of `keras.layers.BatchNormalization`.

    Input shape:
        [batch, ..., channels]

    Output shape:
        The same.

    Example:
        >>> x = ops.reshape(ops.array([10.0, 30.0]), (2, 1, 1, 1))
        >>> np.rint(BatchNormalization()(x, training=True)).ravel().tolist()
        [-1.0, 1.0]
    """

    def __init__(self, momentum: float = 0.9, **kwargs: Any) -> None:
        kwargs["synchronized"] = is_tensorflow()
        super().__init__(momentum=momentum, **kwargs)
        #: Whether the frozen convolution before it applies `get_inference_affine()` in its place.
        self.is_folded = False

    def get_inference_affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (scale, offset), each [channels], such that inference is x * scale + offset."""
        scale = 1 / np.sqrt(self.moving_variance.numpy() + np.float32(self.epsilon))
        scale = scale * self.gamma.numpy() if self.scale else scale
        offset = -self.moving_mean.numpy() * scale
        return scale, offset + self.beta.numpy() if self.center else offset

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        if is_symbolic(x):
            shape = np.ones(len(x.shape), int)
            shape[self.axis] = -1
            scale, offset = self.get_inference_affine()
            return x * scale.reshape(shape) + offset.reshape(shape)
        if self.is_folded:
            return x
        is_default = self.axis == -1 and self.center and self.scale and not self.renorm
        if not (is_tensorflow() and is_default and len(x.shape) == 4):
            return super().call(x, training)
        import tensorflow as tf

        if tf.distribute.get_strategy().num_replicas_in_sync > 1:
            return super().call(x, training)
        training = bool(training and self.trainable)
        y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=ops.cast(x, self.compute_dtype),
            scale=self.gamma,
            offset=self.beta,
            mean=self.moving_mean,
            variance=self.moving_variance,
            epsilon=self.epsilon,
            is_training=training,
        )
        if training:
            count = tf.cast(tf.size(x) // x.shape[-1], "float32")
            variance *= tf.maximum(count - 1, 1) / count  # the kernel's estimate is unbiased
            for moving, current in ((self.moving_mean, mean), (self.moving_variance, variance)):
                moving.assign(self.momentum * moving + (1 - self.momentum) * current)
        return y
