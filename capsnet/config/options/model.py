"""Settings that decide a model's architecture and weights."""

from dataclasses import dataclass

from capsnet.config.bit_widths import MAX_BITS
from capsnet.config.fields import define_field
from capsnet.config.stack import normalize_stack
from capsnet.utils.shapes import MAX_SIDE


@dataclass(frozen=True, kw_only=True)
class PreprocessingOptions:
    """The options of the model's first layers."""

    pixel_range: str = define_field(
        "unit",
        "Preprocessing",
        "Input scaling: unit is 0 to 1, signed is -1 to 1.",
        choices=("unit", "signed"),
    )
    standardize: bool = define_field(
        False, "Preprocessing", "Per-image standardization to mean 0 and variance 1."
    )
    zca: bool = define_field(False, "Preprocessing", "ZCA whitening, fitted on the training split.")
    zca_epsilon: float = define_field(
        0.1, "Preprocessing", "ZCA regularizer, added to each eigenvalue.", min_value=1e-8
    )
    crop: float = define_field(
        1.0,
        "Preprocessing",
        "Random crop in training, center crop otherwise: the fraction of each side that the model "
        "reads. 2/3 for smallNORB.",
        min_value=0.25,
        max_value=1,
        legacy_value=1.0,
    )


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The architecture and its initialization."""

    model: str = define_field(
        "capsnet",
        "Model",
        "Architecture: capsnet, compact, efficient, matrix, deepcaps or cnn.",
    )
    routing: str = define_field(
        "dynamic",
        "Model",
        "Routing algorithm: dynamic, uniform, em, attention, inverted, self or vb.",
    )
    iter_routing: int = define_field(
        3,
        "Model",
        "Routing iterations.",
        min_value=1,
        max_value=100,
        aliases=("num_routing", "routings", "routing_iterations"),
    )
    routing_bias: bool = define_field(False, "Model", "Add a learned bias to each class capsule.")
    leaky: bool = define_field(
        False, "Model", "Leaky dynamic routing: a child may couple to no parent."
    )
    stop_gradient: bool = define_field(
        False, "Model", "In dynamic routing, backpropagate through the last iteration only."
    )
    variance_floor: float = define_field(
        0.3, "Model", "In EM routing, a constant added to each variance.", min_value=1e-9
    )
    filters: int = define_field(256, "Model", "Channels of the first convolution.", min_value=1)
    depth: int = define_field(
        2, "Model", "Convolutions per stage of compact or cnn.", min_value=1, max_value=50
    )
    hidden_types: int = define_field(
        16, "Model", "Capsule types in the two hidden layers of matrix.", min_value=1
    )
    primary_types: int = define_field(32, "Model", "Primary capsules per position.", min_value=1)
    primary_dim: int = define_field(
        8, "Model", "Dimension of a primary capsule.", min_value=1, max_value=256
    )
    class_dim: int = define_field(
        16, "Model", "Dimension of a class capsule.", min_value=1, max_value=1024
    )
    latent_capsules: int = define_field(
        10, "Model", "Output capsules of an autoencoder, for unlabeled data.", min_value=1
    )
    decoder_units: int = define_field(
        512, "Model", "Units in the decoder's first layer.", min_value=1
    )
    mask_with_y: bool = define_field(
        True,
        "Model",
        "Train the decoder on the label's capsule. If false, on the longest capsule alone.",
    )
    decode_separately: bool = define_field(
        False, "Model", "Reconstruct each label of an image separately. On for overlapped datasets."
    )
    initializer: str = define_field(
        "scaled",
        "Model",
        "Weight initialization: scaled to each layer's fan-in; the same with localized filters "
        "in capsnet's 9x9 convolution; or as in the paper's code.",
        choices=("scaled", "localized", "paper"),
    )
    stddev: float | None = define_field(
        None,
        "Model",
        "Standard deviation of the initial routing weights. Default: scaled to the class count.",
        min_value=1e-9,
    )
    stack: str | None = define_field(
        None,
        "Model",
        "Convolution stack of compact or cnn, as in 1,2p,r,4p,r: widths in multiples of --filters, "
        "p for max pooling, s for stride 2, r for a residual block.",
        normalize=normalize_stack,
        legacy_value=None,
    )
    primary_norm: str = define_field(
        "auto",
        "Model",
        "Primary capsule normalization. auto is layer_norm for inverted routing, otherwise squash.",
        choices=("auto", "squash", "layer_norm"),
        legacy_value="squash",
    )
    decoder: str = define_field(
        "auto",
        "Model",
        "Reconstruction decoder: the paper's masked one, or DeepCaps' class-independent "
        "convolutional one. auto is masked, with a low-rank output for over 32 bands.",
        choices=("auto", "masked", "class_independent"),
        legacy_value="masked",
    )
    backbone: str | None = define_field(
        None,
        "Model",
        "Pretrained feature extractor for capsnet, compact or cnn: a timm ResNet-18, -34 or -50 as "
        "a Hugging Face id (timm/resnet18.a1_in1k) or a directory, or a plugin's.",
        legacy_value=None,
    )
    freeze_backbone: bool = define_field(
        False, "Model", "Freeze the backbone's weights and batch statistics: train only the head."
    )
    freeze_backbone_norm: bool = define_field(
        True,
        "Model",
        "Frozen batch normalization: fine-tune the backbone's kernels, but keep its pretrained "
        "statistics, scales and offsets.",
        legacy_value=False,
    )
    backbone_size: int = define_field(
        224,
        "Model",
        "Backbone input size: the model resizes images to this side, keeping their aspect ratio.",
        min_value=8,
        max_value=MAX_SIDE,
    )
    backbone_stages: int = define_field(
        4, "Model", "Truncate a ResNet backbone after this stage.", min_value=1, max_value=4
    )
    backbone_architecture: str | None = define_field(
        None, "Model", "Backbone architecture, as in resnet18. Default: from its config.json."
    )
    em_cost_classes: int = define_field(
        10,
        "Model",
        "In matrix, the most classes that EM costs scale with; more saturate. 0 is no limit.",
        min_value=0,
        legacy_value=0,
    )


@dataclass(frozen=True, kw_only=True)
class QuantizationOptions:
    """Bit widths, for quantization-aware training or post-training quantization."""

    bits: int | None = define_field(
        None,
        "Quantization",
        "Weight bit width of convolution and routing kernels.",
        min_value=1,
        max_value=MAX_BITS,
    )
    layer_bits: str | None = define_field(
        None, "Quantization", "Per-layer bit widths, as in conv1=8,class_capsules=float."
    )
    activation_bits: int | None = define_field(
        None,
        "Quantization",
        "Activation bit width of feature maps, capsules and couplings.",
        min_value=1,
        max_value=MAX_BITS,
    )
