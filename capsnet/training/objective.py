"""The training objective: classification and reconstruction losses. Axes: B batch, J classes."""

import numpy as np
from keras import ops

from capsnet import losses
from capsnet.backend.kernels import Tensor
from capsnet.config.options.training import LossOptions
from capsnet.data.info import DatasetInfo, normalize_values
from capsnet.models import CapsuleModel

_FIRST_SPREAD_MARGIN, _LAST_SPREAD_MARGIN = 0.2, 0.9
_LABEL_SMOOTHING = 0.1
_EPSILON = 1e-6


class Objective:
    """The losses that `options` selects.

    Args:
        options: The loss settings.
        info: The dataset's classes and value range.
        class_weights: One weight per class, or None. It scales an example's whole loss or,
            with multi-label data, the class's term in examples that have it.
    """

    def __init__(
        self, options: LossOptions, info: DatasetInfo, class_weights: np.ndarray | None = None
    ) -> None:
        self._options, self._info, self.class_weights = options, info, class_weights

    def compute_losses(
        self,
        model: CapsuleModel,
        parts_BPHWC: Tensor,
        labels_BK: Tensor,
        progress: Tensor = 1.0,
        reconstruction_weight: Tensor = None,
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Run `model` in training mode on one batch.

        Args:
            model: The model to train.
            parts_BPHWC: float32 images in the dataset's units. An overlapped image is given
                as its several parts, and any other as one.
            labels_BK: The class indices.
            progress: The fraction of the run that is done.
            reconstruction_weight: Replaces `regularization_scale`.

        Returns:
            The scalar losses and accuracy by name, and the reconstructions [B, H, W, C].
        """
        images = self._merge_parts(parts_BPHWC)
        activations = model.encode(images, training=True)
        metrics, total_loss = {}, sum(model.losses, 0.0)  # from regularizers
        if self._info.class_names:
            loss = self.compute_classification_loss(labels_BK, activations, progress)
            metrics[f"{self._options.loss}_loss"] = loss
            predictions_BJ = model.mask_predictions(activations["scores"])
            is_correct_BJ = ops.equal(predictions_BJ, self._to_targets(labels_BK))
            metrics["accuracy"] = ops.mean(ops.all(is_correct_BJ, 1))
            total_loss += loss

        decoded = model.decode_parts(
            activations, labels_BK if self._info.class_names else None, training=True
        )
        reconstructions = model.merge_parts(decoded)
        if parts_BPHWC.shape[1] > 1 and model.has_parts and model.mask_with_y:
            error = decoded.shape[1] * self.compute_reconstruction_loss(parts_BPHWC, decoded)
        else:
            error = self.compute_reconstruction_loss(images, reconstructions)
        if reconstruction_weight is None:
            reconstruction_weight = self._options.regularization_scale
        total_loss += reconstruction_weight * error
        return metrics | {"reconstruction_loss": error, "total_loss": total_loss}, reconstructions

    def compute_classification_loss(
        self, labels_BK: Tensor, activations: dict[str, Tensor], progress: Tensor = 1.0
    ) -> Tensor:
        """Return the class-weighted mean loss of `activations`, which has `scores` or `logits`."""
        options, scores_BJ = self._options, activations["scores"]
        targets_BJ = self._to_targets(labels_BK)
        if options.loss == "margin":
            terms_BJ = losses.compute_margin_terms(
                targets_BJ, scores_BJ, options.m_plus, options.m_minus, options.lambda_val
            )
            if options.margin_reduction == "half_mean":
                terms_BJ /= 2 * scores_BJ.shape[1]
        elif options.loss == "spread":
            margin = _FIRST_SPREAD_MARGIN + (_LAST_SPREAD_MARGIN - _FIRST_SPREAD_MARGIN) * progress
            terms_BJ = losses.spread_loss(targets_BJ, scores_BJ, margin)[:, None]
            terms_BJ /= scores_BJ.shape[1]
            terms_BJ = ops.broadcast_to(terms_BJ, ops.shape(scores_BJ))
        else:
            terms_BJ = self._compute_cross_entropy_terms(targets_BJ, activations)
        return ops.mean(ops.sum(terms_BJ * self._get_term_weights(targets_BJ), 1))

    def compute_reconstruction_loss(self, images: Tensor, reconstructions: Tensor) -> Tensor:
        """Return the mean squared error, with the value range scaled to 0 and 1."""
        targets = ops.clip(normalize_values(images, self._info.value_range), 0.0, 1.0)
        return ops.mean(ops.square(reconstructions - targets))

    def _merge_parts(self, parts_BPHWC: Tensor) -> Tensor:
        if parts_BPHWC.shape[1] == 1:
            return ops.squeeze(parts_BPHWC, 1)
        min_value, max_value = self._info.value_range
        return ops.minimum(ops.sum(parts_BPHWC - min_value, 1) + min_value, max_value)

    def _to_targets(self, labels_BK: Tensor) -> Tensor:
        classes = np.arange(len(self._info.class_names), dtype="int32")
        return ops.cast(ops.any(ops.equal(labels_BK[..., None], classes), 1), "float32")

    def _get_term_weights(self, targets_BJ: Tensor) -> Tensor:
        if self.class_weights is None:
            return 1.0
        weights_BJ = targets_BJ * self.class_weights.astype("float32")
        if self._info.is_multilabel:
            return weights_BJ + (1 - targets_BJ)
        return ops.sum(weights_BJ, 1, keepdims=True) / self._info.labels_per_image

    def _compute_cross_entropy_terms(
        self, targets_BJ: Tensor, activations: dict[str, Tensor]
    ) -> Tensor:
        logits_BJ = activations.get("logits")
        if logits_BJ is None:
            scores_BJ = activations["scores"]
            logits_BJ = ops.log((scores_BJ + _EPSILON) / (ops.relu(1 - scores_BJ) + _EPSILON))
        if self._info.is_multilabel:
            return ops.binary_crossentropy(targets_BJ, logits_BJ, from_logits=True)
        distribution_BJ = targets_BJ / ops.sum(targets_BJ, 1, keepdims=True)
        smoothed_BJ = (1 - _LABEL_SMOOTHING) * distribution_BJ
        smoothed_BJ += _LABEL_SMOOTHING / targets_BJ.shape[1]
        return -smoothed_BJ * ops.log_softmax(logits_BJ)
