"""Several devices, several processes and the accelerator path all give one device's numbers."""

import json
import shutil
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import capsnet
from capsnet import Config
from capsnet.backend.kernels import FORCE_ACCELERATOR_VARIABLE
from tests.support.processes import (
    make_debug_args,
    read_checkpoint_arrays,
    read_csv_rows,
    start_cli,
    start_python,
    wait_for_exit,
    wait_until,
)

SMALL = {"preset": "debug", "precision": "float32", "learning_rate": 5e-4, "train_sum_freq": 1}
# It has batch normalization, Muon and every kind of augmentation.
COMPACT = SMALL | {"model": "compact", "filters": 4, "depth": 1, "routing": "uniform", "steps": 7}
COMPACT |= {"flip": True, "rotation": 10, "erasing": 0.5, "val_sum_freq": 4}


def assert_same_learning(run, other, shapes):
    for name in ("loss", "val_loss"):
        actual, expected = (read_csv_rows(Path(r, f"results/{name}.csv"))[1] for r in (run, other))
        assert_allclose(actual, expected, rtol=2e-4)
    images = np.load(shapes)["x_test"]
    assert_allclose(
        capsnet.load(run).predict(images), capsnet.load(other).predict(images), atol=1e-4
    )


def start_workers(*args):
    """Start two workers on loopback, each with its own --logdir."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    tasks = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
    return [
        start_cli(*args, "--run", "r", "--logdir", logdir, TF_CONFIG=json.dumps(task))
        for logdir, task in zip(("chief", "other"), tasks, strict=True)
    ]


@pytest.fixture(scope="module")
def single_device_run(tmp_path_factory, shapes):
    run = tmp_path_factory.mktemp("single") / "run"
    capsnet.train(Config(dataset=shapes, run=run, **COMPACT))
    return run


@pytest.mark.both_backends
def test_the_accelerator_path_matches_the_cpu_path(single_device_run, shapes, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv(FORCE_ACCELERATOR_VARIABLE, "1")
        capsnet.train(Config(dataset=shapes, run="fused", **COMPACT))
    assert_same_learning("logdir/fused", single_device_run, shapes)


def test_two_devices_match_one_and_train_other_models_in_float16(single_device_run, shapes):
    script = f"""
import capsnet, tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
config = capsnet.Config(dataset={str(shapes)!r}, **{COMPACT}, run="two")
capsnet.train(config, tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))

from capsnet.training import optimizer
optimizer._MIN_FUSED_SIZE = 9000
config = capsnet.Config(dataset=config.dataset, **{SMALL}, steps=2, val_sum_freq=0, run="half")
config = config.replace(precision="float16", accumulate=2, routing="uniform")
assert capsnet.train(config, tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))["steps"] == 2
"""
    wait_for_exit(start_python(script))
    assert_same_learning("logdir/two", single_device_run, shapes)


def test_two_workers_match_one_and_resume_after_one_is_lost(cli, shapes):
    args = make_debug_args(shapes, "--steps", 30, "--val_sum_freq", 10, "--erasing", 0.5)
    args += ("--routing", "uniform", "--optimizer", "adam", "--learning_rate", 5e-4)
    chief, other = start_workers(*args)
    wait_until(Path("chief/r/checkpoints/latest.npz").exists, chief)
    other.kill()
    wait_for_exit(other, -signal.SIGKILL)
    assert "Another worker has stopped" in wait_for_exit(chief, 1)

    outputs = [wait_for_exit(worker) for worker in start_workers(*args)]
    assert all("2 devices" in output and "resuming at" in output for output in outputs)
    assert not Path("other").exists()
    expected, actual = cli(*args, "--run", "one").json, json.loads(outputs[0].splitlines()[-1])
    for key in ("test_examples", "test_auc", "test_macro_f1", "test_reconstruction_error"):
        assert actual[key] == pytest.approx(expected[key], rel=1e-3)
    assert_same_learning("chief/r", "logdir/one", shapes)


def test_jax_on_two_devices_without_tensorflow_resumes_a_tensorflow_run(
    single_device_run, cli, shapes
):
    for name in ("jax", "tensorflow"):
        shutil.copytree(single_device_run, f"logdir/{name}")
    process = start_cli(
        *("--run", "jax", "--steps", 10),
        before="import sys; sys.modules['tensorflow'] = None",
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
        KERAS_BACKEND="jax",
    )
    assert cli("--run", "tensorflow", "--steps", 10).status == 0
    assert "2 devices" in wait_for_exit(process)
    assert_same_learning("logdir/jax", "logdir/tensorflow", shapes)
    actual, expected = (
        read_checkpoint_arrays(f"logdir/{name}/checkpoints/latest.npz")
        for name in ("jax", "tensorflow")
    )
    assert actual.keys() == expected.keys()
    assert cli("--run", "jax", "--steps", 11, "--json").json["backend"] == "tensorflow"
