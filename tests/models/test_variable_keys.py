import keras
import numpy as np
from numpy.testing import assert_allclose

from capsnet import Config, layers, models
from capsnet.models.variable_keys import name_weights
from tests.models.common import create_info, trace_model
from tests.support import writers


class UnnamedWeights(keras.Layer):
    def build(self, input_shape):
        self.scale, self.offset = (self.add_weight((), "random_normal") for _ in range(2))

    def call(self, x):
        return x * self.scale + self.offset


def build_nested_model():
    config, info = Config(preset="debug"), create_info((6, 6, 1), 3)
    pixels, x = models.create_preprocessed_input(config, info)
    shared = keras.layers.Dense(8)
    inner = keras.Sequential([layers.Convolution(8, 3), keras.layers.Dropout(0.5), shared])
    x = keras.Sequential([layers.Convolution(8, 1), UnnamedWeights(), inner])(x)
    x = keras.layers.Dropout(0.5)(keras.layers.Dense(8, name="decoder_1")(shared(x)))
    activations = models.apply_class_capsules(config, info, layers.GlobalCapsules(4)(x))
    return models.build_capsule_model(config, info, pixels, activations)


def test_nested_and_unnamed_weights_have_unique_keys_whatever_was_built_before():
    first, second = build_nested_model(), build_nested_model()
    source, target = first.get_named_weights(), second.get_named_weights()
    assert list(source) == list(target) and len(source) == len(first.weights)
    assert "sequential/sequential/convolution/kernel" in source
    for key, weight in target.items():
        weight.assign(source[key])
    pixels = writers.create_noise(2, 6, 6, 1)
    assert_allclose(second(pixels), first(pixels), atol=1e-6)


def test_kernel_layers_include_nested_ones():
    assert list(build_nested_model().get_named_kernel_layers()) == [
        "sequential/convolution/kernel",
        "sequential/sequential/convolution/kernel",
        "global_capsules/kernel",
        "class_capsules/kernel",
    ]


def test_restoring_the_seed_states_repeats_dropout():
    model, pixels = build_nested_model(), writers.create_noise(2, 6, 6, 1)
    states = model.get_named_seed_states()
    saved = {key: state.numpy() for key, state in states.items()}
    expected = model(pixels, training=True)
    assert len(states) == 2 and not np.allclose(model(pixels, training=True), expected)
    for key, state in states.items():
        state.assign(saved[key])
    assert_allclose(model(pixels, training=True), expected)


def test_the_weights_of_a_routing_are_keyed_by_its_capsule_layer():
    keys = trace_model(routing="em", zca=True).get_named_weights()
    assert {"class_capsules/beta_a", "primary_capsules/bias", "preprocessing/mean"} <= set(keys)


def test_an_explicit_name_never_collides_with_a_renumbered_one():
    siblings = [
        keras.layers.Dense(1),
        keras.layers.Dense(1),
        layers.Convolution(1, 1, name="dense"),
    ]
    for layer in siblings:
        layer.build((1, 1, 1, 1))
    assert len(name_weights(siblings)) == 6
