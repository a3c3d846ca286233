"""What can go wrong while a run trains. Set CAPSNET_KILLS for a longer trial of SIGKILL."""

import json
import os
import pickle
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet.backend.kernels import FORCE_ACCELERATOR_VARIABLE
from capsnet.runs.checkpoints import is_valid_checkpoint, open_checkpoint
from capsnet.runs.directory import RunDirectory
from capsnet.training import logger, step, trainer
from tests.support.processes import (
    make_debug_args,
    read_checkpoint_arrays,
    read_csv_rows,
    read_directory,
    start_cli,
    wait_for_exit,
    wait_until,
)

KILL_COUNT = int(os.environ.get("CAPSNET_KILLS", 1))
CURVES = ("loss", "train_acc", "val_acc", "test_acc")


def assert_same_run(one, other):
    for checkpoint in ("latest", "best"):
        actual, expected = (
            read_checkpoint_arrays(Path(run, f"checkpoints/{checkpoint}.npz"))
            for run in (one, other)
        )
        assert actual.keys() == expected.keys()
        for name, values in actual.items():
            assert_array_equal(values, expected[name], name)
    for name in CURVES:
        assert read_csv_rows(Path(one, f"results/{name}.csv")) == read_csv_rows(
            Path(other, f"results/{name}.csv")
        )


def read_step(checkpoint):
    with open_checkpoint(Path(checkpoint)) as (_, state):
        return state["step"]


def get_modification_time(path):
    try:
        return Path(path).stat().st_mtime_ns
    except FileNotFoundError:
        return None


def test_a_killed_run_ends_with_the_same_bits_as_an_unbroken_one(shapes):
    args = make_debug_args(shapes, "--steps", 60 * KILL_COUNT, "--val_sum_freq", 20)
    # Real thread pools, and weights large enough for every fused kernel.
    args += ("--filters", 64, "--primary_types", 32, "--primary_dim", 16, "--erasing", 0.3)
    threads = {"TF_NUM_INTRAOP_THREADS": "2", "TF_NUM_INTEROP_THREADS": "2"}
    unbroken = start_cli(*args, "--run", "unbroken", **threads)

    generator, directory = random.Random(0), Path("logdir/r/checkpoints")
    # Each kill closely follows a write of one of these, so that many land inside it.
    triggers = [
        directory / n for n in (".partial-previous.npz", ".partial-latest.npz", "latest.npz")
    ]
    triggers += [directory.parent / "results/val_acc.csv", directory.parent / "config.json"]
    for index in range(KILL_COUNT):
        process = start_cli(*args, "--run", "r", **threads)
        trigger = generator.choice(triggers) if index else triggers[0]
        unchanged = (None, get_modification_time(trigger))
        wait_until(lambda t=trigger, u=unchanged: get_modification_time(t) not in u, process)
        time.sleep(0 if trigger.name.startswith(".") else generator.uniform(0, 0.3))
        process.kill()
        wait_for_exit(process, -signal.SIGKILL)
    assert "resuming at" in wait_for_exit(start_cli(*args, "--run", "r", **threads))
    wait_for_exit(unbroken)
    assert_same_run("logdir/r", "logdir/unbroken")
    assert not list(directory.glob(".partial*"))


def test_a_live_run_is_locked_can_be_evaluated_and_saves_on_sigterm(cli, shapes):
    process = start_cli(*make_debug_args(shapes, "--run", "r", "--steps", 999_999))
    try:
        wait_until(Path("logdir/r/checkpoints/latest.npz").exists, process)
        cli("--run", "r").assert_refused("Another process is training")
        assert cli("eval", "--run", "r", "--json").json["examples"] == 37
        assert not Path("logdir/r/results/test_acc.csv").exists()
    finally:
        process.terminate()
    *earlier, last = wait_for_exit(process, 130).splitlines()
    saved_step = read_step("logdir/r/checkpoints/latest.npz")
    assert last == f"Saved at step {saved_step:,}. The same command resumes."
    assert Path("logdir/r/model.keras").exists()
    assert not any(
        "tensorflow/" in line or line.startswith(("W0", "I0", "WARNING")) for line in earlier
    )


def test_a_checkpoint_is_also_written_on_a_timer(cli, copy, monkeypatch):
    monkeypatch.setattr(trainer, "_MAX_UNSAVED_SECONDS", 0)
    assert cli("--run", "copy", "--steps", 63).status == 0
    assert read_step(copy / "checkpoints/previous.npz") == 62


def test_a_full_disk_is_named_and_leaves_the_checkpoints_valid(copy):
    before = read_checkpoint_arrays(copy / "checkpoints/latest.npz")
    size = (copy / "checkpoints/latest.npz").stat().st_size - 1
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"
    assert "File too large" in wait_for_exit(
        start_cli("--run", "copy", "--steps", 61, before=limit), 1
    )
    assert all(map(is_valid_checkpoint, (copy / "checkpoints").iterdir()))
    for name, values in read_checkpoint_arrays(copy / "checkpoints/latest.npz").items():
        assert_array_equal(values, before[name])


def test_a_directory_that_cannot_be_created_is_named(cli, shapes):
    Path("file").touch()
    cli(*make_debug_args(shapes, "--logdir", "file/runs")).assert_refused("file/runs")


@pytest.mark.parametrize("corruption", ["truncated", "bit flip", "missing"])
def test_a_corrupt_latest_checkpoint_is_passed_over(copy, corruption, caplog):
    latest = copy / "checkpoints/latest.npz"
    contents = bytearray(latest.read_bytes())
    contents[len(contents) // 2] ^= 1
    latest.write_bytes(contents[:5000] if corruption == "truncated" else contents)
    if corruption == "missing":
        latest.unlink()
    assert RunDirectory(copy).find_checkpoint("latest").name == "previous.npz"
    assert "previous checkpoint is used" in caplog.text


def test_resuming_from_the_previous_checkpoint_gives_the_same_run(cli, copy, trained):
    (copy / "checkpoints/latest.npz").write_bytes(b"corrupt")
    assert "resuming at 51" in cli("--run", "copy", "--json").errors
    assert_same_run(copy, trained)
    assert is_valid_checkpoint(copy / "checkpoints/previous.npz")


def test_a_corrupt_best_checkpoint_is_refused_for_use_and_replaced_by_training(cli, copy):
    best, model = copy / "checkpoints/best.npz", (copy / "model.keras").read_bytes()
    best.write_bytes(best.read_bytes()[:5000])
    cli("eval", "--run", "copy").assert_refused("best.npz is corrupt")
    assert "best.npz is corrupt" in cli("--run", "copy", "--json").errors
    assert is_valid_checkpoint(best)
    assert next(copy.glob("model-step-*.keras")).read_bytes() == model
    assert [step for step, _ in read_csv_rows(copy / "results/val_acc.csv")[1]] == [0, 50, 60]


def test_a_newer_format_is_refused(cli, copy):
    record = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(record | {"format_version": 99}))
    for command in ("train", "eval", "report"):
        cli(command, "--run", "copy").assert_refused("format version is 99")


@pytest.mark.both_backends
@pytest.mark.parametrize("force_accelerator", ["0", "1"])
def test_divergence_stops_the_run_before_it_is_saved(cli, copy, monkeypatch, force_accelerator):
    monkeypatch.setenv(FORCE_ACCELERATOR_VARIABLE, force_accelerator)
    monkeypatch.setattr(step, "compute_learning_rate", lambda *arguments: np.inf)
    before = read_directory(copy / "checkpoints")
    # One step has a finite loss, so only the check of the variables can catch it.
    cli("--run", "copy", "--steps", 61 + 2 * int(force_accelerator)).assert_refused(
        "diverged at step 61"
    )
    assert read_directory(copy / "checkpoints") == before


def test_a_run_that_never_saved_accepts_other_settings(cli, shapes):
    args = make_debug_args(shapes, "--run", "r", "--routing", "uniform", "--val_sum_freq", 0)
    cli(*args, "--learning_rate", 1e30).assert_refused("diverged", "--learning_rate")
    assert cli("--run", "r", "--learning_rate", 1e-3, "--steps", 2).status == 0


class DirectoryCreator:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_opening_a_run_executes_nothing_from_it(cli, copy):
    tampered = read_checkpoint_arrays(copy / "checkpoints/best.npz") | {
        "conv1/kernel": np.array([DirectoryCreator()])
    }
    np.savez(copy / "checkpoints/best.npz", state=np.frombuffer(b"{}", np.uint8), **tampered)
    cli("eval", "--run", "copy").assert_refused("best.npz is corrupt")
    Path("model.capsnet").write_bytes(pickle.dumps(DirectoryCreator()))
    cli("predict", "--run", "./model.capsnet", "x.png").assert_refused("model.capsnet")
    assert not Path("ran").exists()


def test_a_long_run_writes_a_bounded_number_of_images(cli, shapes, monkeypatch):
    monkeypatch.setattr(logger, "_MAX_DIAGNOSTICS", 3)
    assert (
        cli(*make_debug_args(shapes, "--run", "r", "--steps", 18, "--val_sum_freq", 2)).status == 0
    )
    written = {path.stem for path in Path("logdir/r/results/reconstructions").iterdir()}
    assert written == {"step-0", "step-2", "step-6", "step-12", "step-18"}
    assert len(read_csv_rows("logdir/r/results/val_acc.csv")[1]) == 10
    assert len(os.listdir("logdir/r/checkpoints")) == 3
