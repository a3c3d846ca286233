"""Capsule losses, for `model.compile` and for the trainer. Axes: B batch, J classes.

Example:
    >>> model.compile("adam", capsnet.losses.MarginLoss(), metrics=["accuracy"])  # doctest: +SKIP
"""

from typing import Any

import keras
from keras import ops

from capsnet.backend.kernels import Tensor

_register = keras.saving.register_keras_serializable(package="capsnet")


def compute_margin_terms(
    targets_BJ: Tensor, lengths_BJ: Tensor, m_plus: float, m_minus: float, lambda_val: float
) -> Tensor:
    """Return the margin loss of each class, [B, J], for multi-hot `targets_BJ`."""
    too_short = ops.square(ops.relu(m_plus - lengths_BJ))
    too_long = ops.square(ops.relu(lengths_BJ - m_minus))
    return targets_BJ * too_short + lambda_val * (1 - targets_BJ) * too_long


@_register
def margin_loss(
    y_true: Tensor,
    y_pred: Tensor,
    m_plus: float = 0.9,
    m_minus: float = 0.1,
    lambda_val: float = 0.5,
) -> Tensor:
    """The margin loss of Sabour, Frosst and Hinton (2017), summed over classes.

    Args:
        y_true: Class indices [B] or [B, 1], or one-hot or multi-hot rows [B, J].
        y_pred: The class capsules' lengths, [B, J].
        m_plus: The minimum length of a present class.
        m_minus: The maximum length of an absent class.
        lambda_val: The weight of the absent classes.

    Returns:
        The loss of each example, [B].
    """
    targets_BJ = _to_multi_hot(y_true, y_pred)
    return ops.sum(compute_margin_terms(targets_BJ, y_pred, m_plus, m_minus, lambda_val), 1)


@_register
def spread_loss(y_true: Tensor, y_pred: Tensor, margin: float | Tensor = 0.9) -> Tensor:
    """The spread loss of Hinton, Sabour and Frosst (2018).

    Args:
        y_true: Class indices [B] or [B, 1], or one-hot or multi-hot rows [B, J].
        y_pred: The class activations, [B, J].
        margin: How far each absent class should score below the lowest present one.

    Returns:
        The loss of each example, [B].
    """
    targets_BJ = _to_multi_hot(y_true, y_pred)
    true_B1 = ops.min(ops.where(targets_BJ > 0, y_pred, 1.0), 1, keepdims=True)
    return ops.sum((1 - targets_BJ) * ops.square(ops.relu(margin - (true_B1 - y_pred))), 1)


@_register
class MarginLoss(keras.losses.Loss):
    """`margin_loss` as a Keras loss. It takes the same `m_plus`, `m_minus` and `lambda_val`."""

    def __init__(
        self, m_plus: float = 0.9, m_minus: float = 0.1, lambda_val: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._arguments = {"m_plus": m_plus, "m_minus": m_minus, "lambda_val": lambda_val}

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return margin_loss(y_true, y_pred, **self._arguments)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._arguments


@_register
class SpreadLoss(keras.losses.Loss):
    """`spread_loss` as a Keras loss, with a fixed `margin`."""

    def __init__(self, margin: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.margin = margin

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return spread_loss(y_true, y_pred, self.margin)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"margin": self.margin}


def _to_multi_hot(y_true: Tensor, y_pred: Tensor) -> Tensor:
    y_true, class_count = ops.convert_to_tensor(y_true), y_pred.shape[1]
    if len(y_true.shape) == 1 or y_true.shape[1] != class_count:
        y_true = ops.one_hot(ops.cast(ops.reshape(y_true, (-1,)), "int32"), class_count)
    return ops.cast(y_true, y_pred.dtype)
