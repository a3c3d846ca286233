from pathlib import Path

import pytest

from capsnet.cli.flags import expand_flagfiles, parse_flags
from capsnet.cli.program import COMMANDS
from tests.support.processes import start_python, wait_for_exit


def parse_config(*argv):
    return parse_flags(COMMANDS["train"], expand_flagfiles(argv))[0]


def test_all_of_naturomics_flags_are_accepted():
    values = {
        "m_plus": 0.8, "m_minus": 0.2, "lambda_val": 0.4, "batch_size": 64, "epoch": 3,
        "iter_routing": 2, "mask_with_y": False, "stddev": 0.02, "regularization_scale": 0.1,
        "dataset": "fashion-mnist", "logdir": "logs", "results": "out", "num_threads": 2,
        "train_sum_freq": 5, "val_sum_freq": 0, "save_freq": 1, "num_gpu": 2,
        "batch_size_per_gpu": 32, "thread_per_gpu": 1,
    }  # fmt: skip
    argv = [f"--{name}={value}" for name, value in values.items()]
    assert parse_config("--is_training=True", *argv).user_overrides == values


def test_a_flagfile_is_read_and_later_flags_win():
    Path("flags.txt").write_text("# a comment\n--epoch=7\n--seed=3\n--noflip\n")
    config = parse_config("--flagfile=flags.txt", "--seed", "4")
    assert (config.epoch, config.seed, config.flip) == (7, 4, False)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--batch_size 0", "--batch_size must be at least 1, not 0"),
        ("--batch_size ten", "--batch_size must be an integer, not 'ten'"),
        ("--learning_rate nan", "--learning_rate must be a finite number"),
        ("--bits 0", "--bits must be from 1"),
        ("--m_plus 0.05", "--m_minus (0.1) must be below --m_plus"),
        ("--image_size big", "--image_size must be a side or HEIGHTxWIDTH"),
        ("--class_weight 1,-2", "--class_weight must be auto"),
        ("--schedule steep", "one of linear"),
        ("--backend torch", "one of tensorflow, jax"),
        ("--preset papr", "Did you mean 'paper'"),
        ("--flip=maybe", "--flip=maybe"),
        ("--is_training False", "--flag=False"),
        ("--epoch", "--epoch"),
        ("--flagfile=absent.txt", "absent.txt"),
        ("--plugin absent.py", "absent.py is neither"),
        ("trian", "Did you mean 'train'"),
        ("--model resnet", "Unknown --model 'resnet'"),
        ("--routing random", "Unknown --routing 'random'"),
        ("--dataset fashon-mnist", "Did you mean 'fashion-mnist'"),
        ("--dataset photos/cats", "photos/cats does not exist"),
        ("data --epoch 3", "`data` does not take it"),
        ("--epochs 3", "Did you mean '--epoch'"),
        ("--batch-size 3", "Did you mean '--batch_size'"),
        ("--lr 0.1", "Did you mean '--learning_rate'"),
        ("--num_routing 2", "Did you mean '--iter_routing'"),
        ("--resume", "Repeat the same command"),
        ("--class_balance 1", "`train --help` lists the flags"),
    ],
)
def test_a_usage_error_is_one_line_and_writes_nothing(cli, args, message):
    outcome = cli(*args.split())
    outcome.assert_refused(message)
    assert outcome.errors.count("\n") == 1
    assert not list(Path().iterdir())


def test_help_lists_the_flags_of_its_command(cli):
    assert "\nLoss:\n  --loss" in cli("--help").output
    assert "--checkpoint" in cli("eval", "--help").output
    assert "--m_plus" not in cli("eval", "--help").output


def test_help_imports_no_framework():
    script = "import sys, capsnet.cli as c; c.main(['--help']); assert 'keras' not in sys.modules"
    wait_for_exit(start_python(f"{script}; assert 'tensorflow' not in sys.modules"))
