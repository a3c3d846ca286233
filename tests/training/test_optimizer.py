import keras
import numpy as np
import pytest
from keras import ops
from numpy.testing import assert_allclose
from scipy import fft

from capsnet import Config
from capsnet.data import DatasetInfo
from capsnet.training import muon, optimizer
from capsnet.training.optimizer import Optimizer, ParameterOptions, get_parameter_options
from capsnet.training.tracing import trace_model

pytestmark = pytest.mark.both_backends


def optimize_weights(starts, gradient_steps, options, rate=0.1, weight_decay=0.0):
    weights = {
        str(index): keras.Variable(start, dtype="float32") for index, start in enumerate(starts)
    }
    instance = Optimizer(weights, dict.fromkeys(weights, options), beta_2=0.99)
    for step, gradients in enumerate(gradient_steps):
        scalars = instance.get_scalars(step, rate, weight_decay)
        instance.apply_gradients([ops.convert_to_tensor(g, "float32") for g in gradients], scalars)
    return [weight.numpy() for weight in weights.values()]


def orthogonalize_gradient(gradient):
    u, s, vt = np.linalg.svd(gradient.reshape(-1, gradient.shape[-1]), full_matrices=False)
    s /= np.linalg.norm(s)
    for _ in range(4):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return 0.2 * np.sqrt(max(len(u), gradient.shape[-1])) * ((u * s) @ vt).reshape(gradient.shape)


@pytest.mark.parametrize("min_fused_size", [0, 99])
def test_adam_matches_numpy(monkeypatch, min_fused_size):
    monkeypatch.setattr(optimizer, "_MIN_FUSED_SIZE", min_fused_size)
    gradients = np.array([[0.5, -1.0], [0.1, 3.0], [-2.0, 0.2]])
    w, m, v = np.array([1.0, -2.0]), 0, 0
    (actual,) = optimize_weights([w], gradients[:, None], ParameterOptions())
    for t, g in enumerate(gradients, 1):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g**2
        w = w - 0.1 * (m / (1 - 0.9**t)) / np.sqrt(v / (1 - 0.99**t))
    assert_allclose(actual, w, rtol=1e-5)


@pytest.mark.parametrize("is_accelerator", [False, True])
def test_muon_decays_then_steps_along_the_orthogonalized_gradient(monkeypatch, is_accelerator):
    monkeypatch.setattr(muon, "uses_accelerator", lambda: is_accelerator)
    random = np.random.default_rng(0)
    shapes = [(3, 3, 4, 8), (3, 3, 1, 16), (3, 3, 2, 8)]
    starts, gradients = ([random.normal(size=shape) for shape in shapes] for _ in range(2))
    options = ParameterOptions(use_muon=True, decay_factor=1)
    results = optimize_weights(starts, [gradients], options, weight_decay=0.5)
    for start, gradient, actual in zip(starts, gradients, results, strict=True):
        assert_allclose(actual, 0.95 * start - 0.1 * orthogonalize_gradient(gradient), atol=1e-4)


@pytest.mark.parametrize("min_fused_size", [0, 10**6])
@pytest.mark.parametrize(
    ("size", "counts"), [((9, 9), (4, 4)), ((1, 9), (1, 4)), ((5, 3), (3, 2)), ((1, 1), (1, 1))]
)
def test_low_pass_muon_matches_numpy(monkeypatch, min_fused_size, size, counts):
    monkeypatch.setattr(optimizer, "_MIN_FUSED_SIZE", min_fused_size)
    w, *gradients = np.random.default_rng(0).normal(size=(3, *size, 3, 4))
    options = ParameterOptions(2, use_muon=True, decay_factor=1, low_pass=True)
    (actual,) = optimize_weights([w], [[g] for g in gradients], options, weight_decay=0.5)
    rows, columns = np.indices(counts)
    gains = np.exp(-(np.pi**2) * ((rows / size[0]) ** 2 + (columns / size[1]) ** 2) / 2)
    gains, m = gains[..., None, None], 0
    for g in gradients:
        g = gains * fft.dctn(g, axes=(0, 1), norm="ortho")[: counts[0], : counts[1]]
        m = 0.9 * m + g
        step = fft.idctn(
            gains * orthogonalize_gradient(g + 0.9 * m), s=size, axes=(0, 1), norm="ortho"
        )
        w = 0.95 * w - 0.2 * step
    assert_allclose(actual, w, atol=1e-4)


def test_gradient_centralization_removes_most_of_the_spatial_mean():
    gradient = np.reshape([1.0, 3.0], (2, 1, 1, 1))
    (actual,) = optimize_weights([0 * gradient], [[gradient]], ParameterOptions(3, centralize=True))
    assert_allclose(actual.ravel(), [0.3, -0.3], rtol=1e-5)  # the signs of 1 - 1.8 and 3 - 1.8


def test_the_balanced_optimizer_scales_rates_by_fan_in():
    config = Config(optimizer="balanced")
    model = trace_model(config, DatasetInfo((28, 28, 1), tuple("0123456789"))).model
    options = get_parameter_options(model, config)
    assert options["conv1/kernel"] == ParameterOptions(16, centralize=True, decay_factor=1)
    assert options["primary_capsules/kernel"] == ParameterOptions(1, True, decay_factor=1)
    assert options["class_capsules/kernel"] == ParameterOptions(15)
    adam = get_parameter_options(model, Config(preset="paper")).values()
    assert {each[:3] for each in adam} == {(1, False, False)}


def test_the_default_optimizer_of_capsnet_uses_muon_for_the_primary_capsules_only():
    model = trace_model(Config(), DatasetInfo((28, 28, 1), tuple("0123456789"))).model
    options = get_parameter_options(model, Config())
    assert [name for name in options if options[name].use_muon] == ["primary_capsules/kernel"]
    assert options["primary_capsules/kernel"].low_pass
    assert options["conv1/kernel"].rate_factor == pytest.approx(3.2)


@pytest.mark.parametrize("settings", [{"optimizer": "balanced"}, {"preset": "paper"}])
def test_another_optimizer_does_not_inherit_the_weight_decay_of_the_model(settings):
    assert Config().weight_decay > 0
    assert Config(**settings).weight_decay == 0
