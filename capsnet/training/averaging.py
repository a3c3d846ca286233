"""Weight averaging, and the batch-normalization statistics that the averaged weights need."""

import math
from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from capsnet.backend.functions import compile_function
from capsnet.backend.kernels import Tensor
from capsnet.data.dataset import Split
from capsnet.models import CapsuleModel
from capsnet.models.variable_keys import walk_layers

_CALIBRATION_EXAMPLE_COUNT = 256


class WeightAverage:
    """An exponential moving average of `weights`. Until `window` steps, it is their plain mean.

    Args:
        weights: The trainable weights, by checkpoint name.
        window: The time constant, in steps. 0 averages nothing.

    Attributes:
        averages: The averaged variables, by the names of `weights`.
    """

    def __init__(self, weights: Mapping[str, keras.Variable], window: int) -> None:
        self._weights, self._window = weights, window
        self.averages = {
            name: keras.Variable("zeros", weight.shape, "float32", trainable=False)
            for name, weight in weights.items()
            if window
        }

    def get_scalars(self, step: int) -> dict[str, float]:
        """Return the `scalars` of `update_averages` for the zero-based `step`."""
        return {"average_rate": 1 / min(step + 1, self._window)} if self._window else {}

    def update_averages(self, scalars: Mapping[str, Tensor]) -> None:
        """Include the current weights."""
        for name, average in self.averages.items():
            average.assign(average + scalars["average_rate"] * (self._weights[name] - average))


class NormCalibrator:
    """Recomputes the statistics of the encoder's trainable batch normalization layers.

    The moving statistics describe earlier weights and augmented images. These describe the
    model's current weights, on a fixed sample of `split` without augmentation.

    Args:
        model: A float32 model on one device.
        split: The training split.
        batch_size: The largest batch that fits in memory.
    """

    def __init__(self, model: CapsuleModel, split: Split, batch_size: int) -> None:
        self._model = model
        self._statistics = [
            (variable, layer.momentum)
            for layer in walk_layers(model.encoder)
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
            for variable in (layer.moving_mean, layer.moving_variance)
        ]
        # Shuffled, because a split may be sorted by class.
        indices = np.random.default_rng(0).permutation(len(split))[:_CALIBRATION_EXAMPLE_COUNT]
        batch_count = math.ceil(len(indices) / batch_size)
        batches = indices[: len(indices) // batch_count * batch_count].reshape(batch_count, -1)
        self._split, self._batches = split, np.sort(batches)
        self._compute_statistics = compile_function(self._compute_batch_statistics, model.variables)

    def assign_statistics(self) -> None:
        """Replace each moving mean and variance by its mean over the sample's batches."""
        if not self._statistics:
            return
        results = [self._compute_statistics(self._split.images[batch]) for batch in self._batches]
        for (variable, _), *values in zip(self._statistics, *results, strict=True):
            variable.assign(np.mean(values, 0))

    def _compute_batch_statistics(self, images: Tensor) -> list[Tensor]:
        """From zero, one update leaves `1 - momentum` times the statistic of the batch."""
        values = [(variable, variable.value) for variable in self._model.variables]
        zeros = [(variable, ops.zeros(variable.shape)) for variable, _ in self._statistics]
        with keras.StatelessScope(values + zeros) as scope:
            self._model.encode(images, training=True)
        return [
            scope.get_current_value(variable) / (1 - momentum)
            for variable, momentum in self._statistics
        ]
