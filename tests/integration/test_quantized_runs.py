import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import capsnet
from tests.support import writers
from tests.support.processes import (
    make_debug_args,
    read_checkpoint_arrays,
    read_csv_rows,
    read_directory,
)


def count_distinct_values(layer):
    inputs_last = tuple(range(-len(layer.input_axes), 0))
    kernel = np.moveaxis(layer.kernel.numpy(), layer.input_axes, inputs_last)
    channels = kernel.reshape(-1, np.prod(kernel.shape[inputs_last[0] :]))
    return max(len(np.unique(channel)) for channel in channels)


@pytest.mark.parametrize(("model", "bits"), [("capsnet", 1), ("compact", 4)])
def test_a_quantized_model_learns_predicts_and_exports(cli, shapes, model, bits):
    args = make_debug_args(shapes, "--model", model, "--bits", bits, "--run", "r")
    assert cli(*args).json["test_accuracy"] > 0.9
    assert capsnet.export("r", "packed", "r.capsnet")["largest_score_difference"] < 1e-5
    image_path = writers.write_image("a.png", np.load(shapes)["x_test"][2])
    assert cli("predict", image_path, "--run", "r.capsnet", "--json").json["label"] == 2

    saved, loaded = keras.saving.load_model("logdir/r/model.keras"), capsnet.load("r").model
    assert saved.get_kernel_layers()
    for layer, same in zip(saved.get_kernel_layers(), loaded.get_kernel_layers(), strict=True):
        assert_allclose(layer.kernel, same.kernel, rtol=1e-5)
        assert 1 < count_distinct_values(layer) <= 2**bits
        assert bits > 1 or layer.kernel.numpy().all()
    tags = set(EventAccumulator("logdir/r").Reload().Tags()["tensors"])
    assert {f"quantized/conv1/{name}" for name in ("kernel", "clipped_share", "zero_share")} <= tags


def test_widths_by_layer(cli, trained):
    model = capsnet.load(trained, bits=2, layer_bits="conv1=float, class_capsules=3").model
    first, second, third = map(count_distinct_values, model.get_kernel_layers())
    assert first > 8 and (second, third) == (3, 7)
    cli("eval", "--run", trained, "--layer_bits", "conv9=2").assert_refused("Did you mean 'conv1'")
    cli("--layer_bits", "conv1=99").assert_refused("--layer_bits must be like")


def test_activation_bits_reach_feature_maps_capsules_and_couplings(cli, shapes):
    assert (
        cli(*make_debug_args(shapes, "--activation_bits", 3, "--run", "r")).json["test_accuracy"]
        > 0.9
    )
    model = capsnet.load("r").model
    image = np.load(shapes)["x_test"][:1]
    seen = model.encode(image)
    features = keras.Model(model.encoder.input, model.encoder.get_layer("primary_capsules").input)
    for values in (
        features(image),
        seen["primary_capsules"],
        seen["couplings"][0, -1],
        seen["class_capsules"][0, 0],
    ):
        assert 1 < len(np.unique(values)) <= 8


def test_eval_quantizes_a_float_run_and_leaves_it_alone(cli, trained):
    before = read_directory(trained)
    assert cli("eval", "--run", trained, "--bits", 8, "--json").json["accuracy"] > 0.9
    assert read_directory(trained) == before


def test_eval_compares_widths(cli, trained):
    shutil.copytree(trained, "logdir/r")
    table = cli("eval", "--run", "r", "--bits", "1,2,8", "--json").json
    assert [row["bits"] for row in table] == [32, 1, 2, 8]
    assert table[1]["bytes"] < table[2]["bytes"] < table[3]["bytes"] < table[0]["bytes"] / 3.5
    assert table[1]["accuracy"] == cli("eval", "--run", "r", "--bits", 1, "--json").json["accuracy"]
    assert Image.open("logdir/r/results/quantization.png").width > 500
    cli("eval", "--run", "r", "--bits", "2,many").assert_refused("--bits must be bit widths")


def test_init_from_continues_with_the_same_model_and_data(cli, trained):
    metrics = cli("--init_from", trained, "--bits", 8, "--steps", 2, "--run", "r", "--json").json
    assert metrics["test_examples"] == 37
    assert read_csv_rows("logdir/r/results/val_acc.csv")[1][0][1] > 0.9
    cli("eval", "--run", "r", "--bits", 4).assert_refused("--bits is 8, not 4")


def test_init_from_keeps_the_features_for_other_classes(cli, trained):
    writers.write_easy_npz("six.npz", classes=6)
    args = ("--dataset", "six.npz", "--init_from", trained, "--steps", 1, "--learning_rate", 0)
    assert "Newly initialized: class_capsules, decoder_1." in cli(*args, "--run", "r").output
    old, new = (
        read_checkpoint_arrays(trained / "checkpoints/best.npz"),
        read_checkpoint_arrays("logdir/r/checkpoints/best.npz"),
    )
    assert_allclose(new["primary_capsules/kernel"], old["primary_capsules/kernel"])
    assert len(new["class_capsules/kernel"]) == 6
    cli(*args, "--filters", 5, "--run", "s").assert_refused("No classifier layer")
    assert not Path("logdir/s").exists()
