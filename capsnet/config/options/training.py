"""Settings of data augmentation, the loss and optimization."""

import contextlib
import math
import re
from dataclasses import dataclass

from capsnet.config.fields import define_field, define_runtime_field


def _normalize_class_weight(value: object) -> str:
    text = str(value).strip("()[] ").lower()
    if text in ("auto", "balanced", "none"):
        return text
    with contextlib.suppress(ValueError):
        weights = [float(weight) for weight in re.split(r"[,;\s]+", text)]
        if len(weights) > 1 and any(weights) and all(0 <= w < math.inf for w in weights):
            return ",".join(f"{weight:g}" for weight in weights)
    raise ValueError("auto, balanced, none, or one non-negative number per class")


@dataclass(frozen=True, kw_only=True)
class AugmentationOptions:
    """The random transforms of training images."""

    shift: int = define_field(
        2,
        "Augmentation",
        "Maximum random translation, in pixels; 1 for Fashion-MNIST, and 0 for derived datasets, "
        "which have their own.",
        min_value=0,
        max_value=1024,
        aliases=("shift_fraction", "translate"),
    )
    flip: bool | None = define_field(
        None, "Augmentation", "Random horizontal flip. Default: on for built-in sets that allow it."
    )
    random_brightness: bool = define_field(
        False, "Augmentation", "Random brightness offset, up to ±63/255 of the value range."
    )
    random_contrast: bool = define_field(
        False, "Augmentation", "Random contrast factor, from 0.2 to 1.8."
    )
    rotation: float | None = define_field(
        None,
        "Augmentation",
        "Maximum random rotation, in degrees. Default: 10 for MNIST.",
        min_value=0,
        max_value=180,
    )
    zoom: float | None = define_field(
        None,
        "Augmentation",
        "Maximum random zoom, as a fraction of each side. Default: 0.12 for MNIST.",
        min_value=0,
        max_value=0.9,
    )
    erasing: float = define_field(
        0.0,
        "Augmentation",
        "Random erasing probability.",
        min_value=0,
        max_value=1,
        aliases=("cutout",),
    )
    plain_epochs: float = define_field(
        1.0,
        "Augmentation",
        "Final epochs without augmentation; at most half the run.",
        min_value=0,
    )
    noise: float = define_field(
        0.0,
        "Augmentation",
        "Gaussian noise (jitter): its standard deviation, as a fraction of the value range.",
        min_value=0,
        max_value=1,
        aliases=("jitter",),
    )


@dataclass(frozen=True, kw_only=True)
class LossOptions:
    """The classification loss, and the weight of the reconstruction loss."""

    loss: str = define_field(
        "margin", "Loss", "Classification loss.", choices=("margin", "spread", "cross_entropy")
    )
    m_plus: float = define_field(
        0.9, "Loss", "Margin loss: minimum length of the true class.", min_value=0, max_value=1
    )
    m_minus: float = define_field(
        0.1, "Loss", "Margin loss: maximum length of other classes.", min_value=0, max_value=1
    )
    lambda_val: float = define_field(
        0.5, "Loss", "Margin loss: weight of the absent classes.", min_value=0
    )
    margin_reduction: str = define_field(
        "sum",
        "Loss",
        "Margin loss reduction over classes: the paper's sum, or half the mean as in its code.",
        choices=("sum", "half_mean"),
    )
    regularization_scale: float = define_field(
        0.392,
        "Loss",
        "Reconstruction loss weight, on the mean squared error; 13 for overlapped datasets.",
        min_value=0,
        aliases=("lam_recon", "reconstruction_weight"),
    )
    class_weight: str = define_field(
        "auto",
        "Loss",
        "Class weights: balanced (inverse frequency), none, or one number per class, as in 3,1. "
        "auto is balanced if one class has twice the examples of another.",
        normalize=_normalize_class_weight,
        legacy_value="none",
    )


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The run's length, batches and optimizer."""

    preset: str = define_runtime_field("", "Training", "Named groups of settings, comma-separated.")
    init_from: str | None = define_field(
        None,
        "Training",
        "Warm start (fine-tune) from this run's weights, and by default its model and data.",
        aliases=("weights", "finetune", "fine_tune", "warm_start"),
    )
    epoch: int = define_runtime_field(50, "Training", "Training length, in epochs.", min_value=1)
    steps: int | None = define_runtime_field(
        None, "Training", "Training length, in optimizer steps.", min_value=1
    )
    batch_size: int = define_field(
        128, "Training", "Global batch size, over all devices and machines.", min_value=1
    )
    accumulate: int = define_field(
        1,
        "Training",
        "Gradient accumulation steps: micro-batches per optimizer update.",
        min_value=1,
        max_value=4096,
        aliases=("gradient_accumulation_steps",),
    )
    optimizer: str = define_field(
        "balanced",
        "Training",
        "Optimizer: Adam with per-layer learning rates; the same with low-pass Muon for the "
        "primary capsules; plain Adam; or Muon for convolution kernels.",
        choices=("balanced", "balanced_muon", "adam", "muon"),
    )
    learning_rate: float = define_field(
        5e-4, "Training", "Peak learning rate.", min_value=0, aliases=("lr",)
    )
    weight_decay: float = define_field(
        0.0,
        "Training",
        "Decoupled weight decay of convolution kernels.",
        min_value=0,
        aliases=("wd",),
    )
    ema_steps: int = define_field(
        0,
        "Training",
        "Exponential moving average (EMA) of the weights, over about this many steps: it is what "
        "is validated and kept, with recomputed batch statistics. 0 is off.",
        min_value=0,
        aliases=("ema", "swa", "weight_averaging"),
        legacy_value=0,
    )
    schedule: str = define_field(
        "linear",
        "Training",
        "Learning rate schedule: linear to zero, x0.96 every 2,000 steps, or constant.",
        choices=("linear", "exponential", "constant"),
        aliases=("lr_decay", "lr_schedule", "scheduler"),
    )
    warmup_steps: int = define_field(50, "Training", "Learning rate warm-up steps.", min_value=0)
    beta_2: float = define_field(
        0.99, "Training", "Adam's second-moment decay rate.", min_value=0, max_value=0.99999
    )
    precision: str = define_field(
        "float32",
        "Training",
        "Mixed precision: the compute dtype in training. auto is bfloat16 where that is faster.",
        choices=("float32", "bfloat16", "float16", "auto"),
        aliases=("amp", "mixed_precision"),
    )
    seed: int = define_field(
        0,
        "Training",
        "Random seed of initialization, shuffling and augmentation.",
        min_value=0,
        max_value=2**31 - 1,
    )
    monitor: str = define_field(
        "auto",
        "Training",
        "Validation metric that selects the best checkpoint, such as accuracy, auc, macro_f1 or "
        "loss. auto is accuracy, or a class-balanced metric on imbalanced data.",
        legacy_value="accuracy",
    )
    early_stopping: int | None = define_field(
        None,
        "Training",
        "Early stopping: the number of validations without improvement that ends the run.",
        min_value=1,
        aliases=("patience",),
    )
    backbone_learning_rate: float | None = define_field(
        None,
        "Training",
        "Peak learning rate of --backbone. Default: a tenth of --learning_rate.",
        min_value=0,
    )

    @property
    def micro_batch_size(self) -> int:
        """The images in one forward pass, over all devices."""
        return max(1, self.batch_size // self.accumulate)

    def count_steps(self, epochs: float, example_count: int) -> int:
        """Return the optimizer steps in `epochs` passes over `example_count` examples."""
        return math.ceil(epochs * example_count / self.batch_size)

    def count_total_steps(self, example_count: int) -> int:
        """Return the run's length in steps, for a training split of `example_count` examples."""
        return self.steps or self.count_steps(self.epoch, example_count)
