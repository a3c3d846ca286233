"""`Predictor`: a model that takes any number of images, in any supported form."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from capsnet.backend.kernels import Tensor
from capsnet.data.info import DatasetInfo
from capsnet.data.inputs import convert_inputs
from capsnet.errors import UserError
from capsnet.inference.batching import (
    MAX_CPU_BATCH_SIZE,
    BatchedFunction,
    Outputs,
    select_batch_size,
)
from capsnet.models import CapsuleModel

_MAX_PENDING_BATCHES = 16


class Predictor:
    """Runs a model in batches. Each call uses the model's current weights.

    Args:
        model: The Keras model, which is also the attribute `model`.
        resize: "stretch" or "crop": how images of another size are fitted to the model's.
        batch_size: A batch size at which the model fits in memory for training. The attribute
            `batch_size` is the one in use, which may be larger on an accelerator.
        has_decoder: Whether the decoder's weights are trained. A packed file has none.

    Example:
        >>> predictor = capsnet.load("fashion-mnist-capsnet")
        >>> predictor.class_names[predictor.predict(image).argmax()]
        'Sandal'
    """

    def __init__(
        self,
        model: CapsuleModel,
        resize: str | None = "stretch",
        batch_size: int = MAX_CPU_BATCH_SIZE,
        has_decoder: bool = True,
    ) -> None:
        self.model = model
        self.resize = resize
        self.has_decoder = has_decoder
        self.batch_size = select_batch_size(model, batch_size)
        self._functions: dict[Callable[..., Outputs], BatchedFunction] = {}
        # Activations are large, and their transfer to the host is the bottleneck.
        self._inspect_batches = self._compile_batched(
            _compute_activations, min(batch_size, MAX_CPU_BATCH_SIZE), max_pending_batches=1
        )

    @property
    def dataset_info(self) -> DatasetInfo:
        """The model's input and output specification."""
        return self.model.dataset_info

    @property
    def class_names(self) -> tuple[str, ...]:
        """One name per column of the scores; empty for an autoencoder."""
        return self.dataset_info.class_names

    def predict(self, images: Any) -> np.ndarray:
        """Score `images` for each class.

        Args:
            images: A path, a Pillow image, an array of one or more examples, or a list of
                these. Values are in the training data's units. Size and channels are converted.

        Returns:
            float32 [count, classes], from 0 to 1: the lengths of the class capsules.
        """
        return self.apply_function(_compute_scores, images)["scores"]

    def reconstruct(self, images: Any) -> np.ndarray:
        """Decode the predicted class capsules of `images`, which are as for `predict`.

        Returns:
            float32 [count, height, width, channels], from 0 to 1.
        """
        self._require_decoder()
        return self.apply_function(_compute_reconstructions, images)["reconstructions"]

    def inspect(self, images: Any) -> Iterator[dict[str, np.ndarray]]:
        """Compute the intermediate results for `images`, which are as for `predict`.

        Returns:
            For each batch: the encoder's named activations, `reconstructions`, and their `parts`.
        """
        self._require_decoder()
        return self._inspect_batches(convert_inputs(images, self.dataset_info, self.resize))

    def apply_function(
        self, function: Callable[..., Outputs], images: Any, *arrays: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Compile `function` and apply it to all of `images`, in padded batches.

        Args:
            function: Maps (model, image batch, batches of `arrays`) to a dict of tensors whose
                first axis is the batch. It is compiled on first use, so pass the same object
                each time.
            images: As for `predict`.
            *arrays: Further inputs with one row per image, such as labels.

        Returns:
            Each output of `function`, concatenated over the batches.
        """
        if function not in self._functions:
            self._functions[function] = self._compile_batched(
                function, self.batch_size, _MAX_PENDING_BATCHES
            )
        images = convert_inputs(images, self.dataset_info, self.resize)
        batches = list(self._functions[function](images, *arrays))
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def _compile_batched(
        self, function: Callable[..., Outputs], batch_size: int, max_pending_batches: int
    ) -> BatchedFunction:
        model = self.model
        return BatchedFunction(
            lambda *batch: function(model, *batch), model.variables, batch_size, max_pending_batches
        )

    def _require_decoder(self) -> None:
        if not self.has_decoder:
            raise UserError("A packed model has no decoder. Use its run for reconstructions.")


def _compute_scores(model: CapsuleModel, images: Tensor) -> Outputs:
    return {"scores": model(images)}


def _compute_reconstructions(model: CapsuleModel, images: Tensor) -> Outputs:
    return {"reconstructions": _compute_activations(model, images)["reconstructions"]}


def _compute_activations(model: CapsuleModel, images: Tensor) -> Outputs:
    activations = model.encode(images)
    parts = model.decode_parts(activations)
    return activations | {"parts": parts, "reconstructions": model.merge_parts(parts)}
