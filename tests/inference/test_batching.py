import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import Config
from capsnet.backend.kernels import FORCE_ACCELERATOR_VARIABLE
from capsnet.data.info import DatasetInfo
from capsnet.inference import batching
from capsnet.inference.batching import BatchedFunction, select_batch_size
from capsnet.inference.saved_run import build_zeroed_model

pytestmark = pytest.mark.both_backends


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv(FORCE_ACCELERATOR_VARIABLE, "1")


def create_adder(variables=(), batch_size=64, max_pending_batches=2):
    def add_inputs(x, y):
        return {"sum": x + y + sum(variables)}

    return BatchedFunction(add_inputs, variables, batch_size, max_pending_batches)


def run_adder(adder, count):
    values = np.arange(count, dtype="float32")
    return np.concatenate([batch["sum"] for batch in adder(values, 10 * values)])


@pytest.mark.parametrize("is_accelerator", ["0", "1"])
def test_outputs_keep_their_order_and_omit_the_padding(monkeypatch, is_accelerator):
    monkeypatch.setenv(FORCE_ACCELERATOR_VARIABLE, is_accelerator)
    adder = create_adder()
    for count in (300, 64, 1, 0):
        assert_array_equal(run_adder(adder, count), 11 * np.arange(count))


def test_an_accelerator_compiles_at_most_two_batch_sizes(accelerator):
    adder = create_adder()
    for count in [1, 3, 17, 40, 65, 200] * 5:
        run_adder(adder, count)
    assert adder.compiled_batch_sizes == {16, 64}


def test_a_cpu_compiles_a_short_batch_only_if_it_recurs():
    adder = create_adder()
    run_adder(adder, 69)
    assert adder.compiled_batch_sizes == {64}
    run_adder(adder, 5)
    assert adder.compiled_batch_sizes == {5, 64}


def test_a_cpu_compiles_a_bounded_number_of_batch_sizes(monkeypatch):
    monkeypatch.setattr(batching, "compile_function", lambda *_: lambda x, y: {"sum": x})
    adder = create_adder()
    for count in [*range(1, 65)] * 100:
        run_adder(adder, count)
    assert len(adder.compiled_batch_sizes) <= 16 + 7


def test_an_accelerator_runs_a_bounded_number_of_batches_ahead(accelerator, monkeypatch):
    dispatched = []
    monkeypatch.setattr(
        batching, "compile_function", lambda *_: lambda x, y: dispatched.append(x) or {"sum": x}
    )
    next(create_adder()(np.zeros(640), np.zeros(640)))
    assert len(dispatched) == 3


def test_each_call_reads_the_current_variables(accelerator):
    offset = keras.Variable(0.0)
    adder = create_adder([offset])
    run_adder(adder, 2)
    offset.assign(5.0)
    assert_array_equal(run_adder(adder, 2), [5, 16])


@pytest.mark.parametrize(
    ("image_shape", "class_count", "training_batch_size", "expected"),
    [
        ((28, 28, 1), 10, 128, 1024),
        ((28, 28, 1), 10, 4, 32),
        ((28, 28, 1), 500, 128, 128),
        ((224, 224, 3), 10, 64, 64),
    ],
)
def test_an_accelerator_gets_larger_batches_only_where_memory_allows(
    monkeypatch, image_shape, class_count, training_batch_size, expected
):
    info = DatasetInfo(image_shape, tuple(map(str, range(class_count))))
    model = build_zeroed_model(Config(preset="debug", primary_types=8), info)
    assert select_batch_size(model, training_batch_size) == training_batch_size
    monkeypatch.setenv(FORCE_ACCELERATOR_VARIABLE, "1")
    assert select_batch_size(model, training_batch_size) == expected
