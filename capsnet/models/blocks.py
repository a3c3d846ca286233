"""The building blocks of architectures. Each `apply_` function adds layers to a Keras graph."""

import math
from typing import Any

import keras
from keras import initializers

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.config.bit_widths import parse_layer_bits
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.errors import UserError
from capsnet.layers.capsules import compute_initial_stddev
from capsnet.layers.preprocessing import MAX_ZCA_VALUES
from capsnet.layers.window import Pair
from capsnet.models.base import CapsuleModel
from capsnet.models.decoders import build_decoder, get_paper_initializers
from capsnet.models.sizing import get_kernel_size, to_spatial_size
from capsnet.utils.shapes import format_shape

type Activations = dict[str, Tensor]


def create_preprocessed_input(config: Config, info: DatasetInfo) -> tuple[Tensor, Tensor]:
    """Return the model's raw input [B, H, W, C], and the same after `Preprocessing` and `crop`."""
    value_count = math.prod(info.image_shape)
    if config.zca and value_count > MAX_ZCA_VALUES:
        raise UserError(
            f"--zca takes images of up to {MAX_ZCA_VALUES:,} values, and "
            f"{format_shape(info.image_shape)} has {value_count:,}. "
            "Lower --image_size, or use --standardize."
        )
    pixels = keras.Input(info.image_shape, name="pixels")
    preprocessing = layers.Preprocessing(
        config.pixel_range == "signed",
        config.standardize,
        config.zca_epsilon if config.zca else None,
        info.value_range,
        dtype="float32",
        name="preprocessing",
    )
    x = preprocessing(pixels)
    if any(margins := info.get_crop_margins(config.crop)):
        x = keras.layers.Cropping2D(margins, dtype="float32", name="crop")(x)
    return pixels, x


def get_kernel_options(config: Config, name: str) -> dict[str, Any]:
    """Return the `name` and `kernel_quantizer` arguments of a convolution or capsule layer."""
    bits = parse_layer_bits(config.layer_bits).get(name, config.bits)
    return {"name": name, "kernel_quantizer": layers.Quantizer(bits) if bits else None}


def get_capsule_options(config: Config, name: str) -> dict[str, Any]:
    """Return `get_kernel_options` with dtype float32, which routing's reductions need."""
    return get_kernel_options(config, name) | {"dtype": "float32"}


def create_routing(config: Config, use_bias: bool = False, **options: Any) -> layers.Routing:
    """Return a new `config.routing` for one capsule layer, with its settings and `options`."""
    bits = config.activation_bits
    quantizer = layers.Quantizer(bits, signed=False) if bits else None
    algorithm = layers.ROUTINGS[config.routing]
    options |= {"dtype": "float32", "name": "routing"}
    options |= {name: getattr(config, name) for name in algorithm.options}
    return algorithm(config.iter_routing, use_bias, quantizer, **options)


def get_primary_normalization(config: Config) -> str:
    """Return the `normalization` argument of a primary capsule layer."""
    if config.primary_norm == "auto":
        return layers.ROUTINGS[config.routing].child_normalization
    return config.primary_norm


def quantize_activations(
    config: Config, x: Tensor, signed: bool = True, axes: tuple[int, ...] | None = None
) -> Tensor:
    """Return `x` through `QuantizeActivations` at `config.activation_bits`, if that is set."""
    if not config.activation_bits:
        return x
    quantizer = layers.Quantizer(config.activation_bits, signed)
    return layers.QuantizeActivations(quantizer, axes, dtype="float32")(x)


def apply_strided_stem(
    config: Config, info: DatasetInfo, x: Tensor, stage_count: int, prefix: str = "stem"
) -> Tensor:
    """Downsample `x` with `stage_count` stride-2 convolutions, named `<prefix>1` and so on."""
    strides = to_spatial_size(info, 2)
    for stage in range(1, stage_count + 1):
        filters = max(min(16, config.filters), config.filters >> (stage_count - stage))
        size = get_kernel_size(info, 5 if stage == 1 else 3)
        name = f"{prefix}{stage}"
        x = apply_conv_relu(config, x, name, filters, size, strides=strides, padding="same")
    return x


def apply_conv_relu(
    config: Config, x: Tensor, name: str, filters: int, kernel_size: int | Pair, **options: Any
) -> Tensor:
    """Apply a convolution with ReLU. `options` are further arguments of `Convolution`."""
    options |= get_kernel_options(config, name)
    if config.initializer == "paper":
        options |= get_paper_initializers(0.05)
    x = layers.Convolution(filters, kernel_size, activation="relu", **options)(x)
    return quantize_activations(config, x, signed=False)


def apply_conv_norm_relu(
    config: Config,
    info: DatasetInfo,
    x: Tensor,
    name: str,
    filters: int,
    kernel_size: int = 3,
    stride: int = 1,
    is_pooled: bool = False,
) -> Tensor:
    """Apply a padded convolution, 2x2 max pooling if `is_pooled`, batch normalization and ReLU.

    For a signal, the kernel and the pooling are 1-D.
    """
    x = layers.Convolution(
        filters,
        get_kernel_size(info, kernel_size),
        to_spatial_size(info, stride),
        "same",
        use_bias=False,
        **get_kernel_options(config, name),
    )(x)
    if is_pooled:  # before the normalization, which then has a quarter of the work
        pool_size = to_spatial_size(info, 2)
        x = keras.layers.MaxPooling2D(pool_size, padding="same", name=f"{name}_pool")(x)
    x = layers.BatchNormalization(name=f"{name}_norm")(x)
    return quantize_activations(config, keras.layers.ReLU(name=f"{name}_relu")(x), signed=False)


def round_to_capsules(config: Config, channels: int) -> int:
    """Round `channels` up to a multiple of `config.primary_dim`."""
    return math.ceil(channels / config.primary_dim) * config.primary_dim


def apply_global_capsules(config: Config, x: Tensor, start_as_average: bool = False) -> Tensor:
    """Return primary capsules [B, channels / primary_dim, primary_dim] for the feature maps `x`.

    With `start_as_average`, they start as global average pooling. That suits pretrained features,
    and signals, whose events seldom have fixed positions.
    """
    if x.shape[-1] % config.primary_dim:
        raise UserError(
            f"--primary_dim ({config.primary_dim}) must divide the {x.shape[-1]} feature channels."
        )
    layer = layers.GlobalCapsules(
        config.primary_dim,
        initializers.Constant(1 / (x.shape[1] * x.shape[2])) if start_as_average else None,
        get_primary_normalization(config),
        **get_capsule_options(config, "primary_capsules"),
    )
    return quantize_activations(config, layer(x))


def get_class_capsule_count(config: Config, info: DatasetInfo) -> int:
    """Return the number of classes, or `config.latent_capsules` for unlabeled data."""
    return len(info.class_names) or config.latent_capsules


def apply_class_capsules(config: Config, info: DatasetInfo, primary_BID: Tensor) -> Activations:
    """Route the capsules `primary_BID` to the class capsules, and return the named activations."""
    routing = create_routing(config, config.routing_bias)
    if routing.has_exclusive_parents and info.is_multilabel:
        raise UserError(
            f"The scores of --routing {config.routing} sum to 1, so it cannot predict several "
            "labels per example. Use another --routing."
        )
    parents = get_class_capsule_count(config, info)
    stddev = config.stddev or compute_initial_stddev(
        primary_BID.shape[1], parents, config.class_dim
    )
    is_paper = config.initializer == "paper"
    initializer_class = initializers.TruncatedNormal if is_paper else initializers.RandomNormal
    compute_dtype = keras.config.dtype_policy().compute_dtype
    layer = layers.ClassCapsules(
        parents,
        config.class_dim,
        routing,
        kernel_initializer=initializer_class(stddev=stddev),
        return_couplings=True,
        vote_dtype=None if compute_dtype == "float32" else compute_dtype,
        **get_capsule_options(config, "class_capsules"),
    )
    return collect_activations(config, primary_BID, *layer(primary_BID))


def collect_activations(
    config: Config, primary_capsules: Tensor, class_capsules: Tensor, couplings: Tensor
) -> Activations:
    """Return the named activations of a capsule model, with the lengths as `scores`."""
    # Each capsule has its own scale, because a shared one would cause ties among the scores.
    class_capsules = quantize_activations(config, class_capsules, axes=(2,))
    return {
        "primary_capsules": primary_capsules,
        "couplings": couplings,
        "class_capsules": class_capsules,
        "scores": layers.Length(dtype="float32", name="scores")(class_capsules),
    }


def build_capsule_model(
    config: Config, info: DatasetInfo, pixels: Tensor, activations: Activations
) -> CapsuleModel:
    """Return the whole model: an encoder from `pixels` to `activations`, and its decoder.

    Args:
        config: The run's settings.
        info: The data that the model is for.
        pixels: The raw input, from `create_preprocessed_input`.
        activations: `scores` [B, J], and either `class_capsules` [B, J, E] or `features` [B, F].
            `logits`, `primary_capsules` and `couplings` are optional.
    """
    options = {"mask_with_y": False}
    if "class_capsules" in activations:
        _, capsule_count, dim = activations["class_capsules"].shape
        has_fixed_parts = info.labels_per_image > 1 and not info.is_multilabel
        options = {
            "mask_with_y": config.mask_with_y,
            "decode_separately": has_fixed_parts and config.decode_separately,
            "class_independent": config.decoder == "class_independent",
        }
        takes_one_capsule = options["class_independent"] or not config.mask_with_y
        input_size = dim if takes_one_capsule and info.class_names else dim * capsule_count
    else:
        input_size = activations["features"].shape[1]
    encoder = keras.Model(pixels, activations, name="encoder")
    decoder = build_decoder(config, info, input_size)
    return CapsuleModel(encoder, decoder, info, **options, name=config.model)
