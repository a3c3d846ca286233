"""Layer tables and the geometry of feature maps, against counts by hand."""

import functools

import keras
import pytest

from capsnet import Config, models
from capsnet.data.info import DatasetInfo
from capsnet.evaluation.complexity import compute_layer_costs
from capsnet.evaluation.layer_calls import find_child_grid, trace_layer_calls
from tests.support.tiny_models import build_linear_head_model


@functools.cache
def trace_encoder(name, side):
    info = DatasetInfo((side, side, 1), tuple("0123456789"))
    with keras.StatelessScope(initialize_variables=False):
        return trace_layer_calls(models.build_model(Config(model=name), info).encoder)


@pytest.mark.slow
def test_the_papers_capsnet_has_its_published_parameters_and_their_flops():
    costs = {cost.name: cost[3:] for cost in compute_layer_costs(trace_encoder("capsnet", 28))}
    assert costs["conv1"] == (20_992, 2 * 19 * 19 * 81 * 256)  # the unread border is cropped
    assert costs["primary_capsules"] == (5_308_672, 2 * 6 * 6 * 81 * 256 * 256)
    assert costs["class_capsules"] == (1_474_560, 2 * 1152 * 10 * 16 * (8 + 3 + 2))


@pytest.mark.both_backends
def test_a_nested_backbone_is_counted_layer_by_layer():
    backbone = keras.Sequential(
        [
            keras.layers.Conv2D(4, 3, name="conv"),
            keras.layers.BatchNormalization(name="norm", trainable=False),
            keras.layers.DepthwiseConv2D(3, use_bias=False, name="depthwise"),
        ]
    )
    calls = trace_layer_calls(build_linear_head_model((8, 8, 2), backbone).encoder)
    assert {cost.name: cost[3:] for cost in compute_layer_costs(calls)} == {
        "conv": (76, 2 * 36 * 72),
        "norm": (8, 0),
        "depthwise": (36, 2 * 16 * 36),
        "logits": (195, 2 * 64 * 3),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "side", "expected"),
    [
        ("capsnet", 28, ((6, 6), [7.5, 19.5])),  # centered on the pixels 8, 10 … 18
        ("matrix", 32, ((5, 5), [5.5, 25.5])),  # on the pixels 7, 11 … 23
        ("compact", 28, None),
    ],
)
def test_child_capsules_are_placed_at_their_receptive_fields(name, side, expected):
    grid = find_child_grid(trace_encoder(name, side), (side, side))
    assert (grid and (grid[0], grid[1][0].tolist())) == expected
