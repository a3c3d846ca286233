from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import Config
from capsnet.backend.engine import create_engine
from capsnet.data import DatasetInfo, Split
from capsnet.training.inputs import TrainingInputs
from capsnet.training.schedule import Schedule
from tests.support.writers import create_noise

pytestmark = pytest.mark.both_backends

SPLIT = Split(create_noise(50, 8, 8, 1), np.arange(50, dtype="int32")[:, None], 50)
INFO = DatasetInfo((8, 8, 1), tuple(map(str, range(50))))
CONFIG = Config(batch_size=16, flip=True, rotation=10, shift=2, erasing=0.5)
SCHEDULE = Schedule(9, 7, 1, 4, 100)


def create_inputs(config=CONFIG, **engine_attributes):
    engine = create_engine(config)
    vars(engine).update(engine_attributes)
    return TrainingInputs(SPLIT, INFO, config, SCHEDULE, engine)


def list_calls(inputs, first_step=0):
    return list(inputs.iterate_calls(first_step, lambda step: {"step": step}))


def test_a_resumed_run_gets_the_same_batches():
    unbroken = list_calls(create_inputs())
    resumed = list_calls(create_inputs(CONFIG.replace(num_threads=1)), first_step=5)
    for (expected, _), (actual, _) in zip(unbroken[5:], resumed, strict=True):
        for name, values in expected.examples.items():
            assert_array_equal(actual.examples[name], values)


def test_the_workers_shards_make_up_the_batch():
    shards = [create_inputs(group=SimpleNamespace(size=2, rank=rank)) for rank in (0, 1)]
    for name, expected in create_inputs().load_examples(3).items():
        assert_array_equal(
            np.concatenate([each.load_examples(3)[name] for each in shards]), expected
        )


def test_the_last_steps_are_not_augmented():
    inputs = create_inputs()
    assert [inputs.load_examples(step)["shift"].any() for step in (6, 7)] == [True, False]


def test_fused_calls_end_at_validations_and_index_the_resident_data():
    inputs = create_inputs(fuses_steps=True)
    calls = list_calls(inputs, first_step=1)
    steps = [np.asarray(each.scalars["step"])[:count].tolist() for each, count in calls]
    assert steps == [[1, 2, 3], [4, 5, 6, 7], [8]]
    images = np.asarray(inputs.constants["images"])[np.asarray(calls[0][0].examples["indices"])[0]]
    assert_array_equal(images, create_inputs().load_examples(1)["parts"][:, 0])


def test_data_that_does_not_fit_on_the_device_is_sent_in_batches():
    inputs = create_inputs(fuses_steps=True, get_device_memory=lambda: 1000)
    assert not inputs.constants and list_calls(inputs)[0][0].examples["parts"].shape[:2] == (4, 16)
