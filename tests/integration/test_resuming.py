"""Which run a command continues, and when it refuses to."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from capsnet.runs.directory import RunDirectory
from capsnet.training.step import TrainStep
from tests.support import writers
from tests.support.processes import make_debug_args, read_csv_rows, read_directory

FAST = ("--val_sum_freq", 0, "--routing", "uniform")


@pytest.mark.both_backends
def test_a_moved_run_resumes_with_its_own_settings_and_records_its_history(cli, copy):
    outcome = cli("--run", "copy", "--steps", 65, "--json")
    assert outcome.json["steps"] == 65 and "resuming at 60" in outcome.errors
    assert [step for step, _ in read_csv_rows(copy / "results/val_acc.csv")[1]] == [0, 50, 60, 65]
    assert json.loads((copy / "config.json").read_text())["history"] == [
        {"step": 0, "steps": 60, "val_sum_freq": 50},
        {"step": 60, "steps": 65, "val_sum_freq": 50},
    ]


def test_a_shorter_length_leaves_a_finished_run_alone(cli, copy):
    before = read_directory(copy / "checkpoints"), (copy / "config.json").read_text()
    assert cli("--run", "copy", "--epoch", 1, "--json").json["steps"] == 60
    assert (read_directory(copy / "checkpoints"), (copy / "config.json").read_text()) == before


def test_an_empty_directory_is_an_error_that_says_where_it_looked(cli, shapes):
    Path("empty").mkdir()
    cli(*make_debug_args(shapes, "--run", "./empty")).assert_refused("empty/config.json")
    cli("eval", "--run", "absent").assert_refused("logdir/absent/config.json")


def test_two_datasets_with_one_name_get_two_runs(cli):
    for directory, class_count in (("a", 2), ("b", 3)):
        Path(directory).mkdir()
        writers.write_easy_npz(f"{directory}/set.npz", classes=class_count, test=class_count)
        assert cli(*make_debug_args(f"{directory}/set.npz", "--steps", 1, *FAST)).status == 0
    assert len(os.listdir("logdir")) == 2
    for directory, expected in (("a", 2), ("b", 3)):
        outcome = cli("eval", *make_debug_args(f"{directory}/set.npz", *FAST))
        assert outcome.json["examples"] == expected


def test_conflicts_are_refused_and_the_run_is_untouched(cli, copy):
    before = read_directory(copy)
    cli("--run", "copy", "--seed", 5).assert_refused("--seed is 0, not 5")
    writers.write_easy_npz("large.npz", side=40)
    cli("--run", "copy", "--dataset", "large.npz").assert_refused("12x12", "40x40")
    writers.write_easy_npz("other.npz", train=201)
    cli("--run", "copy", "--dataset", "other.npz").assert_refused("Cannot resume")
    with RunDirectory(copy).acquire_lock():
        cli("--run", "copy").assert_refused("Another process is training")
    assert read_directory(copy) == before


def test_a_finished_run_without_checkpoints_is_not_overwritten(cli, copy):
    shutil.rmtree(copy / "checkpoints")
    before = read_directory(copy)
    cli("--run", "copy").assert_refused("has results but no checkpoint")
    assert read_directory(copy) == before


def test_an_interrupted_run_can_be_finished_at_the_step_it_reached(cli, copy, monkeypatch):
    run_step = TrainStep.__call__

    def interrupt_step(*arguments):
        signal.raise_signal(signal.SIGINT)
        return run_step(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(TrainStep, "__call__", interrupt_step)
        assert cli("--run", "copy", "--steps", 99).status == 130
    assert not (copy / "results/metrics.json").exists()
    assert cli("--run", "copy", "--steps", 61, "--json").json["steps"] == 61
    assert read_csv_rows(copy / "results/val_acc.csv")[1][-1][0] == 61


def test_num_gpu_is_kept_and_the_fallback_to_the_cpu_is_explained(cli, shapes):
    args = make_debug_args(shapes, "--steps", 1, "--num_gpu", 2, "--batch_size_per_gpu", 4, *FAST)
    assert "--num_gpu is 2, but" in cli(*args).errors
    (name,) = os.listdir("logdir")
    assert name.endswith("batch_size=8") and cli(*args, "--is_training=False").status == 0
    assert "--num_gpu is 2, but" in cli("--run", name, "--json").errors


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--model cnn --routing em", "--routing has no effect on cnn."),
        ("--loss spread --m_plus 0.8", "--m_plus has no effect on the spread loss"),
        ("--depth 3", "--depth has no effect on capsnet"),
        ("--routing em --leaky", "--leaky has no effect on capsnet with em routing"),
        ("--routing uniform --iter_routing 2", "--iter_routing has no effect"),
        ("--preset debug --accumulate 5", "(32) is not divisible by --accumulate (5)"),
        ("--preset debug --class_weight 1,2", "2 weights"),
    ],
)
def test_invalid_settings_leave_no_run(cli, shapes, args, message):
    cli("--dataset", shapes, *args.split()).assert_refused(message)
    assert not list(Path().iterdir())


def test_a_single_class_leaves_no_run(cli):
    np.savez("set.npz", x_train=writers.create_noise(9, 8, 8), y_train=[0] * 9)
    cli(*make_debug_args("set.npz")).assert_refused("only one class")
    assert not Path("logdir").exists()


def test_a_command_does_not_resume_a_run_whose_flag_replaced_another_default(cli, shapes):
    args = make_debug_args(shapes, "--preset", "fast,debug", "--steps", 1)
    assert cli(*args, "--learning_rate", 0.02).status == 0  # the default only on larger data
    assert "already trained" not in cli(*args).errors
    assert "already trained" in cli(*args, "--learning_rate", 0.02).errors
    assert {path.name for path in Path("logdir").iterdir()} == {
        "shapes-compact-fast-debug",
        "shapes-compact-fast-debug-learning_rate=0.02",
    }


def test_an_interrupted_run_is_not_finished_at_a_step_that_it_has_passed(cli, copy):
    (copy / "results/metrics.json").unlink()
    cli("--run", copy, "--steps", 50).assert_refused("interrupted at step 60")


def test_a_finished_run_keeps_the_record_of_its_device(cli, copy):
    path = copy / "results/metrics.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"device": "GPU"}))
    assert cli("--run", copy, "--json").json["device"] == "GPU"


def test_a_resampled_signal_resumes_with_the_same_command(cli):
    np.savez("waves.npz", x=np.random.default_rng(0).normal(size=(40, 50)), y=np.arange(40) % 2)
    args = make_debug_args("waves.npz", "--image_size", 32, "--steps", 1)
    assert cli(*args).status == 0 and "already trained" in cli(*args).errors
