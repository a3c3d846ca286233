"""`CapsuleModel`: the encoder and decoder that every architecture consists of.

Axes: B batch; J classes; E a class capsule's dimensions; K labels per example.
"""

from pathlib import Path
from typing import Any, Self

import keras
from keras import ops

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.data.info import MULTILABEL_THRESHOLD, DatasetInfo
from capsnet.layers.common import deserialize_if_config, serializable, serialize_non_default
from capsnet.layers.kernel_layer import KernelLayer
from capsnet.models.folding import fold_batch_norms
from capsnet.models.variable_keys import list_sublayers, name_weights, walk_layers

#: The name of a nested backbone, and the prefix of the layer names of a built-in one.
BACKBONE_NAME = "backbone"


def list_backbone_layers(encoder: keras.Model) -> list[keras.Layer]:
    """Return the layers of `encoder` that belong to a `--backbone`."""
    return [layer for layer in encoder.layers if layer.name.partition("_")[0] == BACKBONE_NAME]


@serializable
class CapsuleModel(keras.Model):
    """A classifier with a reconstruction decoder. `build_capsule_model` creates one.

    Calling it maps raw images [B, H, W, C], in the dataset's own units, to scores [B, J]. That
    never takes a label.

    Args:
        encoder: Maps raw images to named activations: `scores`, and `class_capsules` or else
            `features`.
        decoder: Maps the masked capsules, or the features, to an image with values in 0..1.
        dataset_info: The data that the model is built for.
        mask_with_y: Whether training decodes the labels' capsules. If false, it decodes the
            predicted ones, and the decoder is class-independent.
        decode_separately: Whether each label of an example is decoded to its own image.
        class_independent: Whether the decoder takes one capsule's values, and not all capsules
            with the others zeroed.
        **kwargs: The arguments of `keras.Model`.
    """

    def __init__(
        self,
        encoder: keras.Model,
        decoder: keras.Model,
        dataset_info: DatasetInfo,
        mask_with_y: bool = True,
        decode_separately: bool = False,
        class_independent: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.encoder = encoder
        self.decoder = decoder
        self.dataset_info = dataset_info
        self.mask_with_y = mask_with_y
        self.decode_separately = decode_separately
        self.class_independent = class_independent
        self.built = True

    def call(self, pixels: Tensor, training: bool = False) -> Tensor:
        return self.encode(pixels, training)["scores"]

    def encode(self, pixels: Tensor, training: bool = False) -> dict[str, Tensor]:
        """Return the encoder's named activations for the raw images `pixels`."""
        return self.encoder(ops.cast(pixels, "float32"), training=training)

    def mask_predictions(self, scores_BJ: Tensor) -> Tensor:
        """Return a float mask [B, J] that is 1 at the classes that `scores_BJ` predicts."""
        if self.dataset_info.is_multilabel:
            return ops.cast(scores_BJ > MULTILABEL_THRESHOLD, "float32")
        return layers.mask_top_k(scores_BJ, self.dataset_info.labels_per_image)

    def decode_parts(
        self, activations: dict[str, Tensor], labels_BK: Tensor = None, training: bool = False
    ) -> Tensor:
        """Reconstruct the images from the result of `encode`.

        Args:
            activations: The result of `encode`.
            labels_BK: The classes to decode, padded with `NO_LABEL`. The default is the
                predicted classes.
            training: Whether the decoder runs in training mode.

        Returns:
            [B, parts, H, W, C] in 0..1: one part per label if `has_parts`, otherwise one.
        """
        if "class_capsules" not in activations:
            return ops.expand_dims(self._run_decoder(activations["features"], training), 1)
        capsules_BJE, scores_BJ = activations["class_capsules"], activations["scores"]
        if labels_BK is None or not self.mask_with_y:
            if self.dataset_info.is_multilabel:
                keep_BJ = self.mask_predictions(scores_BJ)
                return ops.expand_dims(self._decode_masked(capsules_BJE, keep_BJ, training), 1)
            _, labels_BK = ops.top_k(scores_BJ, self.dataset_info.labels_per_image)
        groups = ops.split(labels_BK, labels_BK.shape[1], 1) if self.has_parts else [labels_BK]
        return ops.stack([self.decode(capsules_BJE, labels, training) for labels in groups], 1)

    def decode(self, capsules_BJE: Tensor, labels_BK: Tensor, training: bool = False) -> Tensor:
        """Return one image per example, [B, H, W, C], from the capsules of `labels_BK`."""
        keep_BJ = ops.max(ops.one_hot(labels_BK, capsules_BJE.shape[1]), 1)  # NO_LABEL gives zeros
        return self._decode_masked(capsules_BJE, keep_BJ, training)

    def _decode_masked(self, capsules_BJE: Tensor, keep_BJ: Tensor, training: bool) -> Tensor:
        if not self.dataset_info.class_names:  # an autoencoder decodes all its capsules
            x = layers.mask(capsules_BJE, ops.ones_like(keep_BJ))
        elif self.class_independent or not self.mask_with_y:
            x = layers.select_capsules(capsules_BJE, keep_BJ)
        else:
            x = layers.mask(capsules_BJE, keep_BJ)
        return self._run_decoder(x, training)

    def _run_decoder(self, x: Tensor, training: bool) -> Tensor:
        return ops.cast(self.decoder(x, training=training), "float32")

    @staticmethod
    def merge_parts(parts: Tensor) -> Tensor:
        """Return the reconstructions [B, H, W, C] for the result of `decode_parts`."""
        return ops.minimum(ops.sum(parts, 1), 1.0)

    @property
    def has_parts(self) -> bool:
        """Whether each label of an example is decoded to its own image."""
        return self.decode_separately and self.dataset_info.labels_per_image > 1

    @property
    def preprocessing(self) -> layers.Preprocessing:
        """The encoder's first layer."""
        return self.encoder.get_layer("preprocessing")

    def freeze(self) -> None:
        """Optimize the model for inference. Its weights must not change afterwards."""
        for layer in self.get_kernel_layers():
            layer.quantize_kernel()
        fold_batch_norms(self.encoder)
        for layer in self.get_kernel_layers():
            layer.freeze()

    def save_with_quantized_kernels(self, path: Path) -> None:
        """Save to `path` with the quantized kernels in place of the float ones."""
        originals = [
            (layer, layer.kernel.numpy(), layer.kernel_quantizer)
            for layer in self.get_kernel_layers()
            if layer.kernel_quantizer
        ]
        try:
            for layer, _, _ in originals:
                layer.quantize_kernel()
            self.save(path)
        finally:
            for layer, kernel, quantizer in originals:
                layer.kernel.assign(kernel)
                layer.kernel_quantizer = quantizer

    def get_kernel_layers(self) -> list[KernelLayer]:
        """Return the encoder's convolution and capsule layers, including nested ones."""
        return [layer for layer in walk_layers(self.encoder) if isinstance(layer, KernelLayer)]

    def get_named_kernel_layers(self) -> dict[str, KernelLayer]:
        """Return `get_kernel_layers()` by the key of each kernel in `get_named_weights()`."""
        keys = {id(weight): key for key, weight in self.get_named_weights().items()}
        return {keys[id(layer.kernel)]: layer for layer in self.get_kernel_layers()}

    def get_named_weights(self) -> dict[str, keras.Variable]:
        """Return every weight by its checkpoint key, which is the same in every process."""
        siblings = [*list_sublayers(self.encoder), *list_sublayers(self.decoder)]
        return name_weights(siblings, self.weights)

    def get_named_seed_states(self) -> dict[str, keras.Variable]:
        """Return the state of each seed generator, as in Dropout, by its checkpoint key."""
        weight_ids = set(map(id, self.weights))
        states = {id(each): each for each in self.variables if id(each) not in weight_ids}
        return {f"seed_state/{index}": state for index, state in enumerate(states.values())}

    def get_backbone_weights(self) -> list[keras.Variable]:
        """Return the weights of the `--backbone`, trainable or not. Without one, return none."""
        return [weight for layer in list_backbone_layers(self.encoder) for weight in layer.weights]

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "encoder": keras.saving.serialize_keras_object(self.encoder),
            "decoder": keras.saving.serialize_keras_object(self.decoder),
            **self.dataset_info.to_dict(),
            "mask_with_y": self.mask_with_y,
            "decode_separately": self.decode_separately,
            **serialize_non_default(self, class_independent=False),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        encoder = deserialize_if_config(config["encoder"])
        return cls(
            encoder,
            deserialize_if_config(config["decoder"]),
            DatasetInfo.from_dict(config | {"image_shape": encoder.input_shape[1:]}),
            config["mask_with_y"],
            config.get("decode_separately", False),
            config.get("class_independent", False),
            name=config["name"],
        )
