"""The optimizer: Adam with per-parameter options, and Muon for convolution kernels."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import keras
from keras import ops

from capsnet.backend.kernels import Tensor, fuse_with_xla
from capsnet.config.options.training import TrainingOptions
from capsnet.layers import ClassCapsules, Convolution, PrimaryCapsules
from capsnet.layers.toom_cook import transform_axes
from capsnet.models import CapsuleModel
from capsnet.training.muon import create_low_pass_basis, orthogonalize_updates

_BETA_1 = 0.9
_EPSILON = 1e-8
_BACKBONE_RATE_FACTOR = 0.1
_MIN_SPATIAL_SIZE = 3
_MIN_FUSED_SIZE = 400_000  # below this, compiling the update costs more than it saves

# The balanced optimizer.
_REFERENCE_FAN_IN = 9 * 9 * 256  # the paper's primary capsules, which get the rate unscaled
_MIN_FAN_IN = 9 * 9
_CENTRALIZATION = 0.9
_BIAS_RATE_FACTOR = 10.0

# Its variant with Muon. These multiply the balanced rates.
_LOW_PASS_RATE_FACTOR = 20.0
_CONVOLUTION_RATE_FACTOR = 0.2  # a higher rate would erase the localized filters


class ParameterOptions(NamedTuple):
    """How one weight's updates differ from plain Adam's.

    Attributes:
        rate_factor: Multiplies the learning rate of its update.
        centralize: Whether to apply gradient centralization over the kernel's positions.
        use_muon: Whether to use Muon in place of Adam.
        decay_factor: Multiplies the weight decay.
        low_pass: Whether Muon's updates are restricted to `create_low_pass_basis`.
    """

    rate_factor: float = 1.0
    centralize: bool = False
    use_muon: bool = False
    decay_factor: float = 0.0
    low_pass: bool = False


def get_parameter_options(
    model: CapsuleModel, options: TrainingOptions
) -> dict[str, ParameterOptions]:
    """Return the options of each trainable weight, by its checkpoint name.

    Adam moves every weight by about the same amount, so a layer with a large fan-in changes
    much faster than one with a small fan-in. The balanced optimizer compensates for that. It
    also centralizes convolution gradients: adjacent pixels are so correlated that the mean over
    a kernel's positions would dominate all other directions.

    `balanced_muon` updates the primary capsules by low-pass Muon. A smooth kernel pools its input,
    which generalizes better, and Muon then orthogonalizes a fifth as many values.
    """
    owners = {id(layer.kernel): layer for layer in model.get_kernel_layers()}

    def get_options(weight: keras.Variable) -> ParameterOptions:
        layer = owners.get(id(weight))
        decay_factor = float(isinstance(layer, Convolution))
        is_spatial = isinstance(layer, Convolution) and max(weight.shape[:2]) >= _MIN_SPATIAL_SIZE
        if options.optimizer in ("adam", "muon"):
            use_muon = is_spatial and options.optimizer == "muon"
            return ParameterOptions(use_muon=use_muon, decay_factor=decay_factor)
        has_muon = options.optimizer == "balanced_muon"
        if weight.name == "bias":
            return ParameterOptions(1.0 if has_muon else _BIAS_RATE_FACTOR)
        if isinstance(layer, ClassCapsules):  # each vote starts with a coupling of 1 / parents
            parents, child_dim, children, _ = weight.shape
            return ParameterOptions(_compute_rate_factor(children * child_dim) * parents)
        rate_factor = _compute_rate_factor(max(_MIN_FAN_IN, math.prod(weight.shape[:-1])))
        if has_muon and isinstance(layer, PrimaryCapsules):
            rate_factor *= _LOW_PASS_RATE_FACTOR
            return ParameterOptions(rate_factor, use_muon=True, decay_factor=1.0, low_pass=True)
        if has_muon and isinstance(layer, Convolution):
            rate_factor *= _CONVOLUTION_RATE_FACTOR
        return ParameterOptions(rate_factor, is_spatial, False, decay_factor)

    def scale_backbone_rate(weight: keras.Variable) -> ParameterOptions:
        unscaled = get_options(weight)
        if id(weight) not in backbone:
            return unscaled
        return unscaled._replace(
            rate_factor=unscaled.rate_factor * backbone_factor,
            decay_factor=unscaled.decay_factor * backbone_factor,
        )

    backbone, backbone_factor = set(map(id, model.get_backbone_weights())), _BACKBONE_RATE_FACTOR
    if options.backbone_learning_rate is not None and options.learning_rate:
        backbone_factor = options.backbone_learning_rate / options.learning_rate
    trainable = set(map(id, model.trainable_weights))
    return {
        name: scale_backbone_rate(weight)
        for name, weight in model.get_named_weights().items()
        if id(weight) in trainable
    }


class Optimizer:
    """Updates `weights` in place, on any backend.

    Args:
        weights: The trainable weights, by checkpoint name.
        options: Their `ParameterOptions`, by the same names.
        beta_2: Adam's second-moment decay rate.

    Attributes:
        slots: The momentum and velocity variables, by checkpoint name.
    """

    def __init__(
        self,
        weights: Mapping[str, keras.Variable],
        options: Mapping[str, ParameterOptions],
        beta_2: float,
    ) -> None:
        self._weights, self._options, self._beta_2 = weights, options, beta_2
        self._bases = {
            name: [create_low_pass_basis(size) for size in weight.shape[:2]]
            for name, weight in weights.items()
            if options[name].low_pass
        }
        shapes = {name: weight.shape for name, weight in weights.items()}
        for name, (rows, columns) in self._bases.items():
            shapes[name] = (len(rows) * len(columns), *shapes[name][2:])
        self.slots = {
            f"adam/{slot}/{name}": keras.Variable("zeros", shape, "float32", trainable=False)
            for name, shape in shapes.items()
            for slot in (["momentum"] if options[name].use_muon else ["momentum", "velocity"])
        }
        self._updates = {name: self._create_update(name) for name in weights}

    def _create_update(self, name: str) -> Callable[..., None]:
        """Return the element-wise part of the update of the weight `name`."""
        weight, beta_2 = self._weights[name], self._beta_2

        def apply_step(step: Tensor, retained_fraction: Tensor) -> None:
            weight.assign(weight * retained_fraction - step)

        def apply_adam(gradient: Tensor, rate: Tensor, retained_fraction: Tensor) -> None:
            momentum, velocity = (
                self.slots[f"adam/{slot}/{name}"] for slot in ("momentum", "velocity")
            )
            mean = _BETA_1 * momentum + (1 - _BETA_1) * gradient
            mean_square = beta_2 * velocity + (1 - beta_2) * ops.square(gradient)
            momentum.assign(mean)
            velocity.assign(mean_square)
            apply_step(rate * mean / (ops.sqrt(mean_square) + _EPSILON), retained_fraction)

        update = apply_step if self._options[name].use_muon else apply_adam
        return fuse_with_xla(update) if math.prod(weight.shape) >= _MIN_FUSED_SIZE else update

    def get_scalars(self, step: int, rate: float, weight_decay: float) -> dict[str, float]:
        """Return the `scalars` of `apply_gradients` for the zero-based `step`."""
        correction = math.sqrt(1 - self._beta_2 ** (step + 1)) / (1 - _BETA_1 ** (step + 1))
        return {"learning_rate": rate, "adam_rate": rate * correction, "decay": rate * weight_decay}

    def apply_gradients(self, gradients: Sequence[Tensor], scalars: Mapping[str, Tensor]) -> None:
        """Apply one update. `gradients` is in the order of `weights`."""
        muon_updates = {}
        for name, gradient in zip(self._weights, gradients, strict=True):
            options, momentum = self._options[name], self.slots[f"adam/momentum/{name}"]
            if options.low_pass:
                rows, columns = self._bases[name]
                gradient = ops.reshape(transform_axes(rows, columns, gradient), momentum.shape)
            if options.use_muon:
                updated_momentum = _BETA_1 * momentum + gradient
                momentum.assign(updated_momentum)
                muon_updates[name] = gradient + _BETA_1 * updated_momentum
                continue
            if options.centralize:
                gradient -= _CENTRALIZATION * ops.mean(gradient, (0, 1), keepdims=True)
            self._updates[name](
                gradient,
                scalars["adam_rate"] * options.rate_factor,
                1 - scalars["decay"] * options.decay_factor,
            )

        for name, update in orthogonalize_updates(muon_updates).items():
            options = self._options[name]
            step = scalars["learning_rate"] * options.rate_factor * update
            if options.low_pass:
                rows, columns = self._bases[name]
                step = transform_axes(rows.T, columns.T, step)
                step = ops.reshape(step, self._weights[name].shape)
            self._updates[name](step, 1 - scalars["decay"] * options.decay_factor)
        for weight in self._weights.values():
            if weight.constraint:
                weight.assign(weight.constraint(weight))


def _compute_rate_factor(fan_in: int) -> float:
    return math.sqrt(_REFERENCE_FAN_IN / fan_in)
