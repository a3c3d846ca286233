"""Class imbalance: detecting it, and the class weights that correct for it."""

import numpy as np

from capsnet.data.dataset import Split
from capsnet.data.info import NO_LABEL, DatasetInfo
from capsnet.errors import UserError

_MIN_IMBALANCE_RATIO = 2.0
# A class with a handful of examples must not dominate the batches that contain one.
_MAX_AUTO_WEIGHT_RATIO = 50.0


def is_imbalanced(split: Split, info: DatasetInfo) -> bool:
    """Return whether one class has at least twice the examples of another.

    With multi-label data, each class's positive examples are compared with its negative ones.
    """
    return bool(info.class_names) and _compute_ratios(split, info).max() >= _MIN_IMBALANCE_RATIO


def compute_class_weights(setting: str, split: Split, info: DatasetInfo) -> np.ndarray | None:
    """Return one loss weight per class, or None for equal weights.

    Args:
        setting: The value of `--class_weight`: auto, balanced, none, or one number per class.
        split: The training split.
        info: Its classes.

    Raises:
        UserError: If `setting` has another number of weights than there are classes.
    """
    if setting == "none" or (setting == "auto" and not is_imbalanced(split, info)):
        return None
    if not info.class_names:
        raise UserError("--class_weight needs labeled data. Omit it.")
    if setting not in ("auto", "balanced"):
        weights = np.array(setting.split(","), float)
        if len(weights) != len(info.class_names):
            raise UserError(
                f"--class_weight has {len(weights)} weights, but the dataset has "
                f"{len(info.class_names)} classes. The `data` command lists them in order."
            )
        return weights

    weights = _compute_ratios(split, info)
    if setting == "auto":
        weights = np.minimum(weights, _MAX_AUTO_WEIGHT_RATIO)
    # A mean weight of 1 keeps the balance with the reconstruction loss.
    return weights if info.is_multilabel else weights / weights[split.labels].mean()


def _compute_ratios(split: Split, info: DatasetInfo) -> np.ndarray:
    """Return how many times each class is outnumbered; 1 for a class without examples."""
    counts = np.bincount(split.labels[split.labels != NO_LABEL], minlength=len(info.class_names))
    others = len(split) - counts if info.is_multilabel else counts.max()
    return np.where(counts > 0, np.maximum(others, 1) / np.maximum(counts, 1), 1.0)
