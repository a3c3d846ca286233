"""Parsing `--vary`, and the runs that a sweep plans."""

from pathlib import Path

import pytest

from capsnet import Config
from capsnet.experiments.grid import parse_grid, plan_runs


def test_values_are_parsed_by_the_type_of_their_setting():
    grid = parse_grid(["iter_routing=1, 3", "--bits=2,float", "flip=True"])
    assert grid == {"iter_routing": [1, 3], "bits": [2, None], "flip": [True]}
    quoted = parse_grid(['layer_bits="conv1=8,class_capsules=4",none'])
    assert quoted == {"layer_bits": ["conv1=8,class_capsules=4", None]}
    assert parse_grid(["group_column=none,patient"]) == {"group_column": ["none", "patient"]}


def test_the_plan_is_every_combination_for_each_seed_and_fold():
    plan = plan_runs(Config(dataset="fashion-mnist", seed=5, folds=3), {"bits": [2, None]}, 2)
    assert [(run["seed"], run["fold"], run.get("bits")) for run in plan] == [
        (seed, fold, bits) for seed in (5, 6) for fold in range(3) for bits in (2, None)
    ]


def test_an_explicit_fold_is_the_only_one():
    plan = plan_runs(Config(dataset="fashion-mnist", folds=3, fold=0), {}, 2)
    assert [run["fold"] for run in plan] == [0, 0]


def test_lengths_get_their_own_runs():
    config = Config(dataset="fashion-mnist", preset="fast")
    short, long = (Config(**settings) for settings in plan_runs(config, {"epoch": [1, 2]}, 1))
    assert (short.run, short.steps, long.epoch) == ("fashion-mnist-compact-fast-epoch=1", None, 2)


def test_a_varied_preset_replaces_the_shared_one():
    (settings,) = plan_runs(
        Config(dataset="fashion-mnist", preset="fast"), {"preset": ["debug"]}, 1
    )
    assert Config(**settings).model == "capsnet"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "needs --vary"),
        ("--vary bits", "NAME=A,B"),
        ("--vary bitz=1", "Did you mean 'bits'"),
        ("--vary bits=2,99", "--bits must be"),
        ("--vary bits=2 --run r", "only --logdir"),
        ("--vary num_threads=1,2", "--num_threads does not"),
        ("--vary folds=2,3", "one value per sweep"),
        ("--seeds 99999999", "up to 10,000"),
        ("--seeds 2 --plot plot.doc", ".png"),
        ("--seeds 2 --metric nonsense", "Unknown --metric"),
    ],
)
def test_an_invalid_sweep_is_refused_before_anything_runs(cli, shapes, args, message):
    cli("sweep", "--dataset", shapes, *args.split()).assert_refused(message)
    assert not Path("logdir").exists()
