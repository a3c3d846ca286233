"""Keras 3 layers for capsule networks. They work in any model and take plain arguments."""

from capsnet.layers.adaptation import ResizeAndNormalize
from capsnet.layers.capsules import ClassCapsules, GlobalCapsules, PrimaryCapsules
from capsnet.layers.common import read_weight, serializable
from capsnet.layers.convolution import Convolution
from capsnet.layers.convolutional_capsules import ConvolutionalCapsules
from capsnet.layers.initializers import LocalizedFilters
from capsnet.layers.kernel_layer import KernelLayer
from capsnet.layers.masking import mask, mask_top_k, select_capsules
from capsnet.layers.matrix import AsMatrixCapsules, MatrixCapsules, MatrixClassCapsules
from capsnet.layers.normalization import BatchNormalization
from capsnet.layers.preprocessing import Preprocessing
from capsnet.layers.quantizers import QuantizeActivations, Quantizer, quantize
from capsnet.layers.routing import ROUTINGS
from capsnet.layers.routing.attention import AttentionRouting
from capsnet.layers.routing.base import Routing
from capsnet.layers.routing.dynamic import DynamicRouting
from capsnet.layers.routing.em import EMRouting
from capsnet.layers.routing.inverted import InvertedRouting
from capsnet.layers.routing.self_routing import SelfRouting
from capsnet.layers.routing.uniform import UniformRouting
from capsnet.layers.routing.variational import VariationalBayesRouting
from capsnet.layers.routing.votes import Votes
from capsnet.layers.vectors import Length, exponential_squash, length, squash

__all__ = [
    "ROUTINGS",
    "AsMatrixCapsules",
    "AttentionRouting",
    "BatchNormalization",
    "ClassCapsules",
    "Convolution",
    "ConvolutionalCapsules",
    "DynamicRouting",
    "EMRouting",
    "GlobalCapsules",
    "InvertedRouting",
    "KernelLayer",
    "Length",
    "LocalizedFilters",
    "MatrixCapsules",
    "MatrixClassCapsules",
    "Preprocessing",
    "PrimaryCapsules",
    "QuantizeActivations",
    "Quantizer",
    "ResizeAndNormalize",
    "Routing",
    "SelfRouting",
    "UniformRouting",
    "VariationalBayesRouting",
    "Votes",
    "exponential_squash",
    "length",
    "mask",
    "mask_top_k",
    "quantize",
    "read_weight",
    "select_capsules",
    "serializable",
    "squash",
]
