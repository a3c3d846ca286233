"""Grad-CAM against its formula, and where its maps are placed."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import Config, UserError, layers, models
from capsnet.data.info import DatasetInfo
from capsnet.evaluation.gradcam import compute_gradcam, find_gradcam_target
from capsnet.inference.predictor import Predictor
from capsnet.visualization.previews import render_heatmaps
from tests.support.tiny_models import build_linear_head_model
from tests.support.writers import create_noise


@pytest.mark.both_backends
@pytest.mark.parametrize("shape", [(5, 6, 2), (1, 20, 1)])
def test_maps_of_a_nested_backbone_match_the_formula(shape):
    keras.utils.set_random_seed(0)
    convolution = keras.layers.Conv2D(4, 1, activation="tanh")
    predictor = Predictor(build_linear_head_model(shape, keras.Sequential([convolution])))
    images, classes = create_noise(3, *shape), np.array([2, 0, 1])
    features = np.tanh(images / 255 @ convolution.get_weights()[0][0, 0])
    head = predictor.model.encoder.get_layer("logits").get_weights()[0]
    weights = head.reshape(-1, 4, 3).mean(0).T[classes]
    expected = np.einsum("bhwc,bc->bhw", features, weights).clip(0)
    assert expected.any()
    expected /= expected.max((1, 2), keepdims=True).clip(1e-12)
    heatmaps = compute_gradcam(predictor, images, classes)
    assert_allclose(heatmaps, expected, atol=1e-4)
    assert "call" not in vars(convolution)
    info = DatasetInfo(shape, (), is_signal=shape[0] == 1)
    assert render_heatmaps(images, heatmaps, info).shape[::3] == (3, 3)


def test_an_unpadded_map_is_placed_at_the_centers_of_its_windows():
    backbone = keras.Sequential(
        [keras.layers.Cropping2D(((0, 1), (2, 0))), layers.Convolution(2, 5)]
    )
    target = find_gradcam_target(build_linear_head_model((12, 12, 1), backbone))
    assert target.extent.tolist() == [[2, 9], [4, 10]]


def test_a_model_without_a_feature_map_is_refused():
    with pytest.raises(UserError, match="needs a feature map"):
        find_gradcam_target(build_linear_head_model((4, 4, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["capsnet", "compact"])
def test_built_in_models_have_a_gradient_at_their_target(name):
    keras.utils.set_random_seed(0)
    info = DatasetInfo((16, 16, 1), ("a", "b", "c"))
    predictor = Predictor(models.build_model(Config(model=name, preset="debug"), info))
    heatmaps = compute_gradcam(predictor, create_noise(4, 16, 16, 1), np.arange(4) % 3)
    assert heatmaps.shape == (4, 16, 16) and heatmaps.min() >= 0 and heatmaps.max() == 1
