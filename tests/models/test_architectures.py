import numpy as np
import pytest
from keras import ops
from numpy.testing import assert_allclose

from capsnet import Config, UserError, models
from capsnet.data import DatasetInfo
from capsnet.evaluation.gradcam import find_gradcam_target
from capsnet.runs.resolution import resolve_dataset_defaults
from tests.models.common import (
    build_model,
    count_parameters,
    create_info,
    perturb_weights,
    trace_model,
)
from tests.support import reference, writers
from tests.support.gradients import compute_gradients


def test_the_parameter_counts_are_the_papers():
    assert count_parameters(trace_model()) == 8_215_568
    assert count_parameters(trace_model().encoder) == 6_804_224
    assert count_parameters(trace_model(preset="paper")) == 8_215_568 + 160
    assert count_parameters(trace_model(model="efficient").encoder) == 161_824
    assert count_parameters(trace_model(model="deepcaps")) == 8_500_337
    assert count_parameters(trace_model(create_info((64, 64, 3)), model="deepcaps")) == 13_426_995
    for settings, expected in (({"model": "matrix"}, 68_000), ({"preset": "matrix_full"}, 310_000)):
        encoder = trace_model(create_info((32, 32, 1), 5), **settings).encoder
        assert count_parameters(encoder) == pytest.approx(expected, 0.03)


@pytest.mark.parametrize("class_count", [2, 10, 1000])
def test_the_cnn_baseline_has_as_many_parameters_as_compact(class_count):
    info = create_info(class_count=class_count)
    compact, cnn = (trace_model(info, model=name).encoder for name in ("compact", "cnn"))
    assert count_parameters(cnn) == pytest.approx(count_parameters(compact), 0.01)


@pytest.mark.parametrize("side", [12, 20, 28, 64, 224])
def test_matrix_class_capsules_have_children_at_several_positions(side):
    encoder = trace_model(create_info((side, side, 1)), model="matrix").encoder
    assert 2 <= encoder.get_layer("class_capsules").input.shape[1] <= 7


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "batch_size"), [("", 10), ("paper", 2)])
def test_capsnet_and_its_gradients_match_numpy(preset, batch_size):
    model = build_model(preset=preset, filters=32, primary_types=4, decoder_units=16)
    pixels, labels = writers.create_noise(batch_size, 28, 28, 1), np.arange(batch_size)
    weights = model.get_named_weights()
    values = {key: weight.numpy().astype(float) for key, weight in weights.items()}

    def compute_loss(pixels):
        activations = model.encode(pixels)
        parts = model.decode_parts(activations, labels[:, None])
        return ops.sum(activations["scores"] ** 2) + ops.sum(parts**2), activations["scores"], parts

    def compute_expected(**changes):
        outputs = reference.run_capsnet(values | changes, pixels, labels, 1 / 4 if preset else 1)
        return sum((output**2).sum() for output in outputs), *outputs

    outputs, (_, *gradients) = compute_gradients(compute_loss, pixels, list(weights.values()))
    for output, expected in zip(outputs, compute_expected(), strict=True):
        assert_allclose(output.reshape(expected.shape), expected, 1e-4, 1e-4)
    random = np.random.default_rng(0)
    for (key, value), gradient in zip(values.items(), gradients, strict=True):
        # Half along the gradient and half random, so that an error of either kind shows.
        direction = gradient / gradient.std() + random.normal(size=value.shape)
        expected = reference.compute_derivative(
            lambda w, key=key: compute_expected(**{key: w})[0], value, direction, 1e-8
        )
        assert_allclose(np.vdot(gradient, direction), expected, rtol=5e-3, err_msg=key)


@pytest.mark.slow
def test_deepcaps_matches_numpy():
    settings = {"filters": 6, "primary_types": 3, "primary_dim": 4}
    model = build_model(create_info((20, 36, 1), 3), model="deepcaps", **settings)
    weights, pixels = perturb_weights(model), writers.create_noise(2, 20, 36, 1)

    def apply_layer(x, name, dim, strides=1, route_votes=None):
        kernel = weights[f"{name}/kernel"]
        return reference.apply_convolutional_capsules(x, kernel, dim, strides, route_votes)

    def route_votes(u, votes):
        return reference.route_dynamic(u, votes, 3, weights["cell4_skip/bias"][:, 0])

    x = reference.apply_convolution(pixels / 255, weights["conv1/kernel"], 1, "same")
    x = reference.apply_batch_norm((x + weights["conv1/bias"]).clip(0), weights, "conv1_norm")
    cells = [x[..., None]]
    for index, dim in enumerate([2, 4, 4, 4], 1):
        x = apply_layer(cells[-1], f"cell{index}_down", dim, 2)
        skip = apply_layer(x, f"cell{index}_skip", dim, 1, route_votes if index == 4 else None)
        branch = apply_layer(apply_layer(x, f"cell{index}_1", dim), f"cell{index}_2", dim)
        cells.append(branch + skip)
    children = np.concatenate([cells[4].reshape(2, -1, 4), cells[3].reshape(2, -1, 4)], 1)
    expected = reference.apply_class_capsules(children, weights)
    assert_allclose(model.encode(pixels)["class_capsules"], expected, atol=1e-3)


def test_capsules_start_equally_long_for_any_class_count():
    images, _ = writers.create_easy_images(4, side=28)
    lengths = [
        np.mean(build_model(create_info(class_count=n), filters=32, primary_types=8)(images))
        for n in (2, 26, 200)
    ]
    assert min(lengths) > 0.001 and max(lengths) < 2 * min(lengths)


def test_many_em_classes_start_below_the_negative_margin():
    model = build_model(create_info((12, 12, 1), 100), preset="debug", routing="em")
    assert np.max(model(writers.create_noise(2, 12, 12, 1))) < Config().m_minus


def test_matrix_limits_its_cost_scale_except_in_a_stored_run():
    for config, expected in (
        (Config(model="matrix"), 10),
        (Config.from_dict({"model": "matrix"}), 0),
    ):
        routing = trace_model(**config.to_dict()).encoder.get_layer("class_capsules").routing
        assert routing.max_cost_parents == expected


@pytest.mark.parametrize("name", ["compact", "cnn"])
def test_a_stack_gives_named_and_quantized_convolutions(name):
    model = trace_model(model=name, filters=10, stack="1k5-0.5p-r-2.5s-r", bits=4)
    convolutions = model.get_kernel_layers()[:-2]
    assert {layer.name: tuple(layer.kernel.shape) for layer in convolutions} == {
        "conv1": (5, 5, 1, 10),
        "conv2": (3, 3, 10, 5),
        "conv3_1": (3, 3, 5, 5),
        "conv3_2": (3, 3, 5, 5),
        "conv4": (3, 3, 5, 32),  # rounded up to whole capsules
        "conv5_1": (3, 3, 32, 32),
        "conv5_2": (3, 3, 32, 32),
    }
    assert model.encoder.get_layer("conv5_sum").output.shape == (None, 7, 7, 32)
    assert all(layer.kernel_quantizer.bits == 4 for layer in convolutions)


@pytest.mark.parametrize("stack", ["", "r,1", "0", "2x", "1ps", "1k4", "999", "1," * 100 + "1"])
def test_an_invalid_stack_is_rejected(stack):
    with pytest.raises(UserError, match="--stack must be"):
        Config(model="compact", stack=stack)


@pytest.mark.parametrize("dataset", ["smallnorb", "smallnorb-azimuth", "smallnorb-elevation"])
def test_smallnorb_is_cropped_from_48_to_32(dataset):
    config = resolve_dataset_defaults(Config(dataset=dataset, preset="debug"))
    model = models.build_model(config, DatasetInfo((48, 48, 2), ("a", "b")))
    assert config.image_size == "48x48"
    assert model.encoder.get_layer("crop").output.shape == (None, 32, 32, 2)
    assert find_gradcam_target(model).extent.tolist() == [[12, 35], [12, 35]]
