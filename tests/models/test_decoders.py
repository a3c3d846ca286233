import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from tests.models.common import (
    build_model,
    count_parameters,
    create_info,
    perturb_weights,
    trace_model,
)
from tests.support import reference
from tests.support.gradients import create_normal


def test_the_class_independent_decoder_matches_numpy():
    model = build_model(create_info((10, 7, 2), 3), preset="debug", decoder="class_independent")
    weights, capsules = perturb_weights(model), create_normal(2, 3, 16)
    x = reference.apply_dense(capsules[[0, 1], [2, 0]], weights, "decoder_1").clip(0)
    x = reference.apply_batch_norm(x.reshape(2, 3, 2, 16), weights, "decoder_norm")
    for name, stride in (
        ("decoder_2", 1),
        ("decoder_3", 2),
        ("decoder_4", 2),
        ("decoder_pixels", 1),
    ):
        x = reference.apply_transposed_convolution(x, weights[f"{name}/kernel"], stride)
        x += weights[f"{name}/bias"]
    assert_allclose(model.decode(capsules, np.array([[2], [0]])), expit(x)[:, :10, :7], atol=1e-4)


@pytest.mark.parametrize("name", ["capsnet", "matrix", "cnn"])
def test_any_model_takes_the_class_independent_decoder(name):
    decoder = trace_model(model=name, decoder="class_independent").decoder
    assert decoder.output_shape == (None, 28, 28, 1) and decoder.get_layer("decoder_norm")
    assert name == "cnn" or decoder.input_shape == (None, 16)


def test_the_paper_initializer_applies_to_the_decoder():
    decoder = build_model(preset="paper,debug").decoder
    for layer in decoder.layers[:3]:
        kernel = layer.kernel.numpy()
        assert np.abs(kernel).max() <= 0.2 and kernel.std() == pytest.approx(0.088, 0.1)
        assert_allclose(layer.bias.numpy(), 0.1)


def test_many_bands_get_a_low_rank_output_unless_the_masked_decoder_is_requested():
    info = create_info((11, 11, 200), 16)
    assert count_parameters(trace_model(info).decoder) < 2e6
    assert count_parameters(trace_model(info, decoder="masked").decoder) > 2e7
