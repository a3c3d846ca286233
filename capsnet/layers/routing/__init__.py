"""Routing algorithms, by the name that `--routing` takes."""

from capsnet.layers.routing.attention import AttentionRouting
from capsnet.layers.routing.base import Routing
from capsnet.layers.routing.dynamic import DynamicRouting
from capsnet.layers.routing.em import EMRouting
from capsnet.layers.routing.inverted import InvertedRouting
from capsnet.layers.routing.self_routing import SelfRouting
from capsnet.layers.routing.uniform import UniformRouting
from capsnet.layers.routing.variational import VariationalBayesRouting

ROUTINGS: dict[str, type[Routing]] = {
    "dynamic": DynamicRouting,
    "uniform": UniformRouting,
    "em": EMRouting,
    "attention": AttentionRouting,
    "inverted": InvertedRouting,
    "self": SelfRouting,
    "vb": VariationalBayesRouting,
}
