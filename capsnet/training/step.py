"""The training step: the same code for every model, backend and number of devices."""

import math

import keras
import numpy as np
from keras import ops

from capsnet.backend.engine import Engine, StepInputs, Tensors
from capsnet.backend.kernels import Tensor
from capsnet.config.schema import Config
from capsnet.data.augmentation import apply_augmentation
from capsnet.models import CapsuleModel
from capsnet.training.averaging import WeightAverage
from capsnet.training.objective import Objective
from capsnet.training.optimizer import Optimizer, get_parameter_options
from capsnet.training.schedule import compute_learning_rate

#: The output that holds a few reconstructions. All other outputs are scalars.
RECONSTRUCTIONS = "reconstructions"
_RECONSTRUCTION_COUNT = 3
_INITIAL_LOSS_SCALE = 2.0**15
_LOSS_SCALE_GROWTH_INTERVAL = 2000


class TrainStep:
    """Augments a batch, computes its gradients and updates the model.

    Create it and the model inside `engine.create_variable_scope()`.

    Attributes:
        variables: All that a checkpoint stores, by name.
        average: The moving average of the weights.
        is_fused: Whether gradients and update are one program. Gradient accumulation and
            float16's loss scaling need the host in between.
        loss_scale: The dynamic loss scale of float16, whose small gradients underflow.
    """

    def __init__(
        self, model: CapsuleModel, objective: Objective, config: Config, engine: Engine
    ) -> None:
        self.model, self.objective, self._config, self._engine = model, objective, config, engine
        named_weights, options = model.get_named_weights(), get_parameter_options(model, config)
        trainable = {name: named_weights[name] for name in options}
        self._trainable = list(trainable.values())
        self.optimizer = Optimizer(trainable, options, config.beta_2)
        self.average = WeightAverage(trainable, config.ema_steps)
        slots = self.optimizer.slots | {
            f"average/{name}": variable for name, variable in self.average.averages.items()
        }
        self.variables = named_weights | model.get_named_seed_states() | slots
        self.loss_scale = _INITIAL_LOSS_SCALE if model.compute_dtype == "float16" else None
        self.is_fused = config.accumulate == 1 and not self.loss_scale

        self._accumulators = [
            keras.Variable("zeros", weight.shape, "float32", trainable=False)
            for weight in ([] if self.is_fused else self._trainable)
        ]
        variables = [*model.variables, *slots.values(), *self._accumulators]
        self._run_fused = engine.compile_steps(self._train_on_batch, variables)
        self._run_accumulation = engine.compile_steps(self._accumulate_gradients, variables)
        self._run_update = engine.compile_steps(self._apply_accumulated_gradients, variables)

    def get_scalars(self, step: int, total_steps: int) -> dict[str, float]:
        """Return the hyperparameters of `step`. As inputs, they share one compiled program."""
        config = self._config
        rate = compute_learning_rate(config, step, total_steps)
        return {
            **self.optimizer.get_scalars(step, rate, config.weight_decay),
            **self.average.get_scalars(step),
            "progress": step / total_steps,
            "reconstruction_weight": config.regularization_scale,
        }

    def __call__(
        self, inputs: StepInputs, first_step: int, step_count: int, constants: Tensors
    ) -> Tensors:
        """Run the first `step_count` steps of `inputs`, without waiting for the device.

        Returns:
            Each step's metrics before its update, and `RECONSTRUCTIONS`, stacked by step.
        """
        if self.is_fused:
            return self._run_fused(inputs, step_count, constants)
        while True:
            outputs = self._accumulate_batch(inputs, constants)
            norm, loss = outputs.pop("gradient_norm")[0], outputs["total_loss"][0]
            has_overflowed = math.isfinite(loss) and not math.isfinite(norm)
            if not (has_overflowed and self.loss_scale and self.loss_scale > 1):
                break
            self.loss_scale /= 2  # and retry, so that no step is skipped
        self._run_update(StepInputs({}, inputs.scalars), 1, {})
        if self.loss_scale and (first_step + 1) % _LOSS_SCALE_GROWTH_INTERVAL == 0:
            self.loss_scale *= 2
        return outputs

    def _accumulate_batch(self, inputs: StepInputs, constants: Tensors) -> dict[str, np.ndarray]:
        count, results = self._config.accumulate, []
        size = inputs.examples["labels"].shape[1] // count
        for index in range(count):
            examples = {
                n: x[:, index * size : (index + 1) * size] for n, x in inputs.examples.items()
            }
            scalars = inputs.scalars | {
                "loss_scale": np.array([self.loss_scale or 1], "float32"),
                "is_first": np.array([index == 0], "float32"),
            }
            results.append(self._run_accumulation(StepInputs(examples, scalars), 1, constants))
        means = {name: np.mean([result[name] for result in results], 0) for name in results[0]}
        return means | {RECONSTRUCTIONS: results[0][RECONSTRUCTIONS]}

    def _train_on_batch(self, examples: Tensors, scalars: Tensors, constants: Tensors) -> Tensors:
        gradients, outputs = self._compute_gradients(examples, scalars, constants)
        self._update_weights(gradients, scalars)
        return outputs

    def _accumulate_gradients(
        self, examples: Tensors, scalars: Tensors, constants: Tensors
    ) -> Tensors:
        gradients, outputs = self._compute_gradients(examples, scalars, constants)
        divisor = scalars["loss_scale"] * self._config.accumulate
        gradients = [gradient / divisor for gradient in gradients]
        for total, gradient in zip(self._accumulators, gradients, strict=True):
            total.assign(ops.where(scalars["is_first"] > 0, gradient, total + gradient))
        norm = ops.sqrt(sum(ops.sum(ops.square(gradient)) for gradient in gradients))
        return outputs | {"gradient_norm": norm}

    def _apply_accumulated_gradients(self, _: Tensors, scalars: Tensors, __: Tensors) -> Tensors:
        gradients = [1.0 * total for total in self._accumulators]  # tensors, even if mirrored
        self._update_weights(gradients, scalars)
        return {}

    def _update_weights(self, gradients: list[Tensor], scalars: Tensors) -> None:
        self.optimizer.apply_gradients(gradients, scalars)
        self.average.update_averages(scalars)

    def _compute_gradients(
        self, examples: Tensors, scalars: Tensors, constants: Tensors
    ) -> tuple[list[Tensor], Tensors]:
        parts = self._augment_parts(examples, constants)

        def compute_loss() -> tuple[Tensor, Tensors]:
            metrics, reconstructions = self.objective.compute_losses(
                self.model,
                parts,
                examples["labels"],
                scalars["progress"],
                scalars["reconstruction_weight"],
            )
            outputs = metrics | {RECONSTRUCTIONS: reconstructions[:_RECONSTRUCTION_COUNT]}
            return metrics["total_loss"] * scalars.get("loss_scale", 1), outputs

        gradients, outputs = self._engine.compute_gradients(compute_loss, self._trainable)
        reconstructions = outputs.pop(RECONSTRUCTIONS)
        gradients, metrics = self._engine.average_over_devices((gradients, outputs))
        return gradients, metrics | {RECONSTRUCTIONS: reconstructions}

    def _augment_parts(self, examples: Tensors, constants: Tensors) -> Tensor:
        if "indices" in examples:
            parts = ops.expand_dims(ops.take(constants["images"], examples["indices"], axis=0), 1)
        else:
            parts = examples["parts"]
        parameters = {
            name: ops.reshape(values, (-1, *values.shape[2:]))
            for name, values in examples.items()
            if name not in ("indices", "parts", "labels")
        }
        images = ops.reshape(parts, (-1, *parts.shape[2:]))
        augmented = apply_augmentation(images, parameters, self.model.dataset_info)
        return ops.reshape(augmented, parts.shape)
