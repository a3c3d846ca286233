"""Short runs against recorded losses. A change to those numbers needs a stated reason."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import capsnet
from tests.conftest import ROOT
from tests.support import writers
from tests.support.processes import read_csv_rows

CASES = json.loads((ROOT / "tests/stored/golden_losses.json").read_text())


@pytest.mark.parametrize("model", CASES)
def test_a_short_run_gives_the_recorded_losses(model):
    arrays = {}
    for seed, (split, count) in enumerate({"train": 96, "val": 8, "test": 8}.items()):
        images, labels = writers.create_easy_images(count, side=24, seed=seed)
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
    np.savez("golden.npz", **arrays)
    config = capsnet.Config.from_dict(CASES[model]["settings"])
    capsnet.train(config.replace(dataset="golden.npz", run="r"))
    losses = [loss for _, loss in read_csv_rows("logdir/r/results/loss.csv")[1]]
    assert_allclose(losses, CASES[model]["losses"], rtol=2e-3)
