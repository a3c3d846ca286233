"""Untargeted white-box attacks under an L-infinity bound: FGSM and PGD.

The attack perturbs the model's raw input, before any standardization, and epsilon is a fraction
of the value range. So no value moves by more than epsilon, whatever the preprocessing is.
"""

import functools
import math
from fractions import Fraction

import numpy as np
from keras import ops

from capsnet.backend.functions import compute_input_gradient
from capsnet.backend.kernels import Tensor
from capsnet.data.dataset import Split
from capsnet.data.info import MULTILABEL_THRESHOLD
from capsnet.errors import UserError, create_unknown_name_error
from capsnet.evaluation.predictions import predict_split
from capsnet.inference.predictor import Predictor
from capsnet.models import CapsuleModel

#: Each attack's number of steps, and its step size as a multiple of epsilon.
ATTACKS = {"fgsm": (1, 1.0), "pgd": (10, 0.25)}
DEFAULT_EPSILON = 8 / 255


def parse_epsilons(text: str) -> list[float]:
    """Parse comma-separated decimals or fractions, such as "0.01,8/255"."""
    try:
        return [
            float(Fraction(token)) if "/" in token else float(token) for token in text.split(",")
        ]
    except ValueError, ZeroDivisionError, OverflowError:
        raise UserError(f"--epsilon must be numbers, as in 0.01,8/255, not {text!r}.") from None


def validate_attack(attack: str, epsilon: float) -> None:
    """Raise a `UserError` unless `attack` is in `ATTACKS` and `epsilon` is from 0 to 1."""
    if attack not in ATTACKS:
        raise create_unknown_name_error("attack", attack, ATTACKS)
    if not 0 <= epsilon <= 1:
        raise UserError(
            f"--epsilon must be from 0 to 1, not {epsilon:g}. It is a fraction of the value "
            "range: write 8/255 for 8 levels of an 8-bit image."
        )


def attack_batch(
    predictor: Predictor, images: np.ndarray, labels: np.ndarray, attack: str, epsilon: float
) -> tuple[np.ndarray, np.ndarray]:
    """Perturb `images` so as to minimize the margin of their labels.

    Args:
        predictor: The model.
        images: Raw examples [B, H, W, C].
        labels: [B, K], as in `Split.labels`.
        attack: A key of `ATTACKS`.
        epsilon: The largest change of a value, as a fraction of the value range.

    Returns:
        The adversarial examples (float32, in the data's units), and their scores [B, classes].
        An example whose margin did not fall is returned unperturbed, so an attack never helps.
    """
    min_value, max_value = predictor.dataset_info.value_range
    radius = np.float32(epsilon * (max_value - min_value))
    step_count, step_size = ATTACKS[attack] if epsilon else (0, 0.0)
    clean = images.astype("float32").clip(min_value, max_value)  # as the model clips it
    lower, upper = np.maximum(clean - radius, min_value), np.minimum(clean + radius, max_value)
    is_positive = (labels[:, :, None] == np.arange(len(predictor.class_names))).any(axis=1)

    adversarial = clean
    for _ in range(step_count):
        outputs = predictor.apply_function(_compute_gradients, images, adversarial, is_positive)
        direction = np.sign(np.nan_to_num(outputs["gradients"]))
        adversarial = (adversarial - step_size * radius * direction).clip(lower, upper)

    before = predictor.apply_function(_compute_margins, images, clean, is_positive)
    if not step_count:
        return clean, before["scores"]
    after = predictor.apply_function(_compute_margins, images, adversarial, is_positive)
    is_worse = after["margins"] < before["margins"]
    return (
        np.where(is_worse[:, None, None, None], adversarial, clean),
        np.where(is_worse[:, None], after["scores"], before["scores"]),
    )


def predict_under_attack(
    predictor: Predictor, split: Split, attack: str, epsilon: float
) -> np.ndarray:
    """Return the scores [examples, classes] of `split` after `attack_batch`.

    Raises:
        UserError: If the attack is invalid, or the model has no classes.
    """
    validate_attack(attack, epsilon)
    if not predictor.class_names:
        raise UserError("--attack changes a predicted class, and this run has no classes.")
    attack_examples = functools.partial(attack_batch, predictor, attack=attack, epsilon=epsilon)
    return predict_split(
        lambda images, labels: attack_examples(images, labels)[1],
        split,
        f"{attack.upper()} at {epsilon:.3g}",
        batch_size=predictor.batch_size,
        pass_labels=True,
    ).scores


def _compute_margins(
    model: CapsuleModel, clean: Tensor, images: Tensor, is_positive_BJ: Tensor
) -> dict[str, Tensor]:
    """A margin is negative if the prediction is wrong. Unlike a loss, it does not saturate.

    `clean` is unused: `apply_function` converts its first input to the dataset's dtype, which
    would round the perturbation.
    """
    activations = model.encode(images)
    outputs_BJ: Tensor = activations.get("logits", activations["scores"])
    if model.dataset_info.is_multilabel:
        threshold = MULTILABEL_THRESHOLD
        threshold = math.log(threshold / (1 - threshold)) if "logits" in activations else threshold
        margins_B = ops.min(ops.where(is_positive_BJ, 1.0, -1.0) * (outputs_BJ - threshold), 1)
    else:
        lowest_positive_B = ops.min(ops.where(is_positive_BJ, outputs_BJ, 1e30), 1)
        margins_B = lowest_positive_B - ops.max(ops.where(is_positive_BJ, -1e30, outputs_BJ), 1)
    return {"scores": activations["scores"], "margins": margins_B}


def _compute_gradients(
    model: CapsuleModel, clean: Tensor, images: Tensor, is_positive_BJ: Tensor
) -> dict[str, Tensor]:
    gradients = compute_input_gradient(
        lambda x: ops.sum(_compute_margins(model, clean, x, is_positive_BJ)["margins"]), images
    )
    if gradients is None:
        raise UserError("An attack needs the input's gradient, and this model stops it.")
    return {"gradients": gradients}
