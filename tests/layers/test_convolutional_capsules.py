import functools

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import layers
from tests.support import reference
from tests.support.gradients import assert_matches_reference, create_normal


@pytest.mark.parametrize("strides", [1, 2])
def test_without_routing_it_matches_numpy(strides):
    assert_matches_reference(
        layers.ConvolutionalCapsules(3, 5, strides=strides),
        create_normal(2, 5, 4, 4, 2),
        lambda x, kernel: [reference.apply_convolutional_capsules(x, kernel, 5, strides)],
    )


@pytest.mark.parametrize("name", layers.ROUTINGS)
def test_every_routing_matches_numpy_separately_for_each_example_and_position(name):
    def compute_expected(x, kernel, bias, **weights):
        route_votes = functools.partial(
            getattr(reference, f"route_{name}"), iterations=2, bias=bias[:, 0], **weights
        )
        return [reference.apply_convolutional_capsules(x, kernel, 5, 2, route_votes)]

    routing = layers.ROUTINGS[name](2, use_bias=True)
    layer = layers.ConvolutionalCapsules(3, 5, strides=2, routing=routing)
    assert_matches_reference(layer, create_normal(2, 5, 4, 4, 2), compute_expected)


@pytest.mark.parametrize("name", [None, *layers.ROUTINGS])
def test_a_symbolic_call_gives_the_same_result_from_built_in_layers(name):
    layer = layers.ConvolutionalCapsules(3, 5, strides=2, routing=name and layers.ROUTINGS[name](2))
    x, inputs = create_normal(2, 5, 4, 4, 2), keras.Input((5, 4, 4, 2))
    expected = layer(x)
    traced = keras.Model(inputs, layer.call(inputs))
    assert "capsnet>" not in traced.to_json()
    assert_allclose(traced(x), expected, atol=1e-4)


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("side", [2, 6])
def test_lengths_neither_vanish_nor_saturate_in_a_deep_stack(is_routed, side):
    keras.utils.set_random_seed(0)
    x = layers.squash(create_normal(2, side, side, 8, 8))
    for _ in range(10):
        x = layers.ConvolutionalCapsules(8, routing=layers.DynamicRouting() if is_routed else None)(
            x
        )
    assert 0.3 < np.mean(layers.length(x)) < 0.95
