import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import Config, UserError
from capsnet.backend.engine import create_engine
from capsnet.data import DatasetInfo
from capsnet.training import memory
from tests.support import writers
from tests.support.training import create_train_step, run_step

INFO = DatasetInfo((12, 12, 1), tuple("abcd"))
CONFIG = Config(preset="debug", batch_size=8, optimizer="adam", routing="uniform")


def compute_momentum(config, precision="float32", loss_scale=None):
    train_step = create_train_step(config, INFO, precision)
    train_step.loss_scale = loss_scale
    run_step(train_step, *writers.create_easy_images(8))
    slots = train_step.optimizer.slots.items()
    return np.concatenate(
        [x.numpy().ravel() for name, x in slots if "momentum" in name]
    ), train_step


@pytest.fixture(scope="module")
def expected_momentum():
    return compute_momentum(CONFIG)[0]


@pytest.mark.slow
@pytest.mark.both_backends
def test_gradient_accumulation_matches_the_whole_batch(expected_momentum):
    assert_allclose(compute_momentum(CONFIG.replace(accumulate=4))[0], expected_momentum, atol=1e-6)


@pytest.mark.slow
@pytest.mark.both_backends
def test_a_float16_overflow_lowers_the_loss_scale_and_skips_no_step(expected_momentum):
    momentum, train_step = compute_momentum(CONFIG, "float16", loss_scale=2.0**30)
    assert 1 < train_step.loss_scale < 2**30
    assert np.linalg.norm(momentum - expected_momentum) < 0.02 * np.linalg.norm(expected_momentum)


@pytest.mark.slow
def test_the_default_model_leaves_the_zero_length_plateau_with_26_classes():
    info = DatasetInfo((20, 20, 1), tuple(map(str, range(26))))
    train_step = create_train_step(Config(batch_size=26, filters=64), info)
    images, labels = writers.create_easy_images(26, classes=26, side=20)
    metrics = [run_step(train_step, images, labels, step, 50) for step in range(50)][-1]
    assert metrics["margin_loss"] < 0.2 and metrics["accuracy"] > 0.9


def test_a_model_that_cannot_fit_is_rejected_before_it_is_allocated(monkeypatch):
    info, engine = DatasetInfo((227, 227, 3), tuple(map(str, range(196)))), create_engine(Config())
    assert 1e9 < sum(memory.estimate_memory(Config(), info)) < 8e9
    monkeypatch.setattr(memory, "get_available_memory", lambda: 10**9)
    with pytest.raises(UserError, match=r"227x227x3 in 196 classes need about .* --batch_size"):
        memory.check_memory(Config(), info, engine)
    with pytest.raises(UserError, match="--filters"):
        memory.check_memory(Config(filters=10**7), info, engine)  # petabytes, if allocated
