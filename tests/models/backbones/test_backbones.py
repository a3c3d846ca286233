import json
import shutil
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import capsnet
from capsnet import Config, UserError, models
from tests.models.common import count_parameters, create_info, trace_model
from tests.support import reference, writers
from tests.support.gradients import compute_gradients

MEAN, STDDEV = np.array([0.5, 0.4, 0.3]), np.array([0.2, 0.25, 0.3])
#: The first two stages of each architecture: block counts, and (kernel size, width factor).
LAYOUTS = {
    "resnet18": ([2, 2], [(3, 1), (3, 1)]),
    "resnet50": ([3, 4], [(1, 1), (3, 1), (1, 4)]),
}


def run_resnet(architecture, x, arrays, stage_count=2):
    """timm's forward pass in float64. It adds random values to `arrays` where they are missing."""
    random = np.random.default_rng(0)

    def apply_conv_norm(x, name, norm, filters, size, stride):
        if f"{name}.weight" not in arrays:
            shape = (filters, x.shape[-1], size, size)
            arrays[f"{name}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
            for key in ("weight", "bias", "running_mean", "running_var"):
                arrays[f"{norm}.{key}"] = random.uniform(0.5, 1, filters)
        kernel = arrays[f"{name}.weight"].transpose(2, 3, 1, 0)
        x = (
            reference.apply_convolution(x, kernel, stride, size // 2)
            - arrays[f"{norm}.running_mean"]
        )
        x /= np.sqrt(arrays[f"{norm}.running_var"] + 1e-5)
        return x * arrays[f"{norm}.weight"] + arrays[f"{norm}.bias"]

    block_counts, convolutions = LAYOUTS[architecture]
    x = apply_conv_norm((x - MEAN) / STDDEV, "conv1", "bn1", 64, 7, 2).clip(0)
    x = np.max([v for _, v in reference.iter_window_offsets(x, (3, 3), 2, 1, fill=-np.inf)], 0)
    strided = 2 if architecture == "resnet50" else 1
    for stage in range(stage_count):
        for block in range(block_counts[stage]):
            name, stride, y = f"layer{stage + 1}.{block}", 2 if stage and not block else 1, x
            for n, (size, factor) in enumerate(convolutions, 1):
                arguments = ((64 << stage) * factor, size, stride if n == strided else 1)
                y = apply_conv_norm(y, f"{name}.conv{n}", f"{name}.bn{n}", *arguments)
                y = y.clip(0) if n < len(convolutions) else y
            if x.shape != y.shape:
                names = (f"{name}.downsample.0", f"{name}.downsample.1")
                x = apply_conv_norm(x, *names, y.shape[-1], 1, stride)
            x = (x + y).clip(0)
    return x


def write_checkpoint(architecture="resnet18"):
    """Write a timm directory named `weights` with two stages. Return its arrays."""
    arrays, directory = {}, Path("weights")
    run_resnet(architecture, np.zeros((1, 16, 16, 3)), arrays)
    directory.mkdir()
    stored = {key: array.astype("float32") for key, array in arrays.items()}
    safetensors.numpy.save_file(stored, directory / "model.safetensors")
    statistics = {"mean": MEAN.tolist(), "std": STDDEV.tolist()}
    config = {"architecture": architecture, "pretrained_cfg": statistics}
    (directory / "config.json").write_text(json.dumps(config))
    return arrays


def build_pretrained_model(channels=3, **settings):
    defaults = {
        "model": "compact",
        "backbone": "weights",
        "backbone_size": 20,
        "backbone_stages": 1,
    }
    config = models.resolve_backbone(Config(**defaults | settings))
    model = models.build_model(config, create_info((20, 20, channels), 3))
    models.load_pretrained_weights(model, config)
    return model, config


def compute_features(model, pixels):
    features = model.encoder.get_layer("head_norm").input
    return keras.Model(model.encoder.input, features)(pixels.astype("float32"))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["resnet18", "resnet50"])
def test_resnet_features_match_numpy(architecture):
    arrays, pixels = write_checkpoint(architecture), writers.create_noise(2, 20, 20, 3)
    model, _ = build_pretrained_model(backbone_stages=2)
    expected = run_resnet(architecture, pixels / 255, arrays)
    assert expected.std() > 0.1
    assert_allclose(compute_features(model, pixels), expected, 1e-3, 1e-3)


@pytest.mark.parametrize("channels", [1, 6])
def test_gray_is_repeated_and_bands_are_averaged_into_colors(channels):
    arrays, pixels = write_checkpoint(), writers.create_noise(2, 20, 20, channels)
    colors = pixels.reshape(2, 20, 20, 3, 2).mean(-1) if channels == 6 else pixels.repeat(3, -1)
    expected = run_resnet("resnet18", colors / 255, arrays, 1)
    assert_allclose(
        compute_features(build_pretrained_model(channels)[0], pixels), expected, 1e-3, 1e-3
    )


@pytest.mark.parametrize(
    ("backbone", "name", "expected"),
    [
        ("timm/resnet18.a1_in1k", "capsnet", 11_176_512),
        ("resnet34", "compact", 21_284_672),
        ("timm/resnet50.tv_in1k", "cnn", 23_508_032),
    ],
)
def test_a_backbone_builds_offline_with_its_published_size(backbone, name, expected):
    model = trace_model(backbone=backbone, model=name, freeze_backbone_norm=False)
    weights = [weight for weight in model.get_backbone_weights() if weight.trainable]
    assert sum(np.prod(weight.shape) for weight in weights) == expected < count_parameters(model)
    assert model.encoder.get_layer("head_norm").input.shape[1:3] == (7, 7)


def test_a_stored_config_rebuilds_the_model_without_the_directory():
    write_checkpoint()
    model, config = build_pretrained_model()
    shutil.rmtree("weights")
    rebuilt = models.build_model(Config.from_dict(config.to_dict()), model.dataset_info)
    for key, weight in rebuilt.get_named_weights().items():
        weight.assign(model.get_named_weights()[key])
    pixels = writers.create_noise(2, 20, 20, 3)
    assert_allclose(rebuilt(pixels), model(pixels), atol=1e-6)


@pytest.mark.slow
def test_a_frozen_backbone_keeps_its_statistics_and_has_only_an_input_gradient():
    write_checkpoint()
    model, _ = build_pretrained_model(freeze_backbone=True, model="cnn")
    backbone, pixels = model.get_backbone_weights(), writers.create_noise(2, 20, 20, 3)
    assert not set(map(id, backbone)) & set(map(id, model.trainable_weights))
    before = [weight.numpy() for weight in backbone]
    _, (gradient,) = compute_gradients(lambda x: model(x, training=True) ** 2, pixels)
    assert gradient.any()
    for weight, value in zip(backbone, before, strict=True):
        assert_array_equal(weight.numpy(), value)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_fine_tuning_keeps_the_pretrained_normalization_unless_asked(is_frozen):
    arrays = write_checkpoint()
    model, _ = build_pretrained_model(**{} if is_frozen else {"freeze_backbone_norm": False})
    model(writers.create_noise(2, 20, 20, 3), training=True)
    weights = model.get_named_weights()
    assert np.allclose(weights["backbone_bn1/moving_mean"], arrays["bn1.running_mean"]) == is_frozen
    assert weights["backbone_conv1/kernel"].trainable and weights["head_norm/gamma"].trainable
    assert weights["backbone_bn1/gamma"].trainable != is_frozen


@pytest.mark.slow
def test_training_computes_no_gradient_inside_a_frozen_backbone():
    import tensorflow as tf

    model = models.build_model(
        Config(
            model="cnn",
            backbone="resnet18",
            backbone_size=20,
            backbone_stages=1,
            freeze_backbone=True,
        ),
        create_info((20, 20, 3), 3),
    )

    @tf.function(autograph=False)
    def compute_weight_gradients(pixels):
        with tf.GradientTape() as tape:
            scores = model(pixels, training=True)
        return tape.gradient(scores, model.encoder.trainable_weights)

    graph = compute_weight_gradients.get_concrete_function(tf.zeros((2, 20, 20, 3))).graph
    # TensorFlow runs only the operations on which an output depends.
    pending, executed = [output.op for output in graph.outputs], set()
    while pending:
        if (operation := pending.pop()) not in executed:
            executed.add(operation)
            pending += [*(tensor.op for tensor in operation.inputs), *operation.control_inputs]
    names = [operation.name for operation in executed if "gradient_tape" in operation.name]
    assert any("/hidden/" in name for name in names)
    assert not any("/backbone_" in name for name in names)


def test_a_hub_id_is_downloaded_and_a_failure_names_it(monkeypatch):
    def download_file(repository, name):
        if repository != "timm/resnet18.a1_in1k":
            raise FileNotFoundError("404 Client Error.")
        return f"weights/{name}"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    arrays = write_checkpoint()
    model, config = build_pretrained_model(backbone="resnet18")
    assert config.backbone_architecture is None
    assert_allclose(model.get_named_weights()["backbone_bn1/beta"], arrays["bn1.bias"], 1e-6)
    with pytest.raises(UserError, match=r"--backbone someone/else is not a directory.*404"):
        build_pretrained_model(backbone="someone/else")


@pytest.mark.parametrize(
    ("file", "contents", "settings", "message"),
    [
        ("config.json", "{", {}, "is not valid JSON"),
        ("config.json", "{}", {}, "is not a timm model"),
        ("config.json", '{"architecture": "vit"}', {}, "the architecture 'vit'"),
        ("config.json", '{"architecture": "resnet50"}', {}, "layer1.0.conv1.weight has the shape"),
        ("model.safetensors", "text", {}, "is not a valid safetensors file"),
        ("model.safetensors", None, {}, "model.safetensors does not exist"),
        ("README.md", "", {"backbone_stages": 3}, r"layer3\.0\..* is missing"),
        ("README.md", "", {"standardize": True}, "its own input normalization"),
        ("README.md", "", {"backbone": "resnet19"}, "Did you mean 'resnet18'"),
    ],
)
def test_an_unusable_backbone_is_rejected(file, contents, settings, message):
    write_checkpoint()
    path = Path("weights", file)
    path.unlink() if contents is None else path.write_text(contents)
    with pytest.raises(UserError, match=message):
        build_pretrained_model(**settings)


@pytest.mark.parametrize("channels", [1, 5])
def test_any_keras_model_can_be_a_backbone(channels, restore_registries):
    def create_model(input_shape, is_pretrained):
        initializer = "ones" if is_pretrained else "zeros"
        convolution = keras.layers.Conv2D(8, 1, kernel_initializer=initializer)
        return keras.Sequential(
            [keras.Input(input_shape), convolution, keras.layers.GlobalAvgPool2D()]
        )

    capsnet.register_backbone("mine", create_model, mean=[0.5] * 3, stddev=[0.25] * 3)
    config = Config(model="compact", backbone="mine", backbone_size=8, freeze_backbone=True)
    model = models.build_model(config, create_info((20, 20, channels), 3))
    models.load_pretrained_weights(model, config)
    model.save("model.keras")
    pixels = np.full((2, 20, 20, channels), 255)
    assert_allclose(compute_features(keras.saving.load_model("model.keras"), pixels), 6, 1e-5)
    assert model.get_backbone_weights()
    assert not any(weight.trainable for weight in model.get_backbone_weights())
