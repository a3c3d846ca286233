import sys

import keras
import numpy as np
import pytest

from capsnet import Config, UserError
from capsnet.backend import devices, startup
from capsnet.backend.functions import compile_function
from capsnet.backend.kernels import is_tensorflow

pytestmark = pytest.mark.both_backends


@pytest.fixture
def without_gpus(monkeypatch):
    monkeypatch.setattr(devices, "list_gpus", lambda options: [])


@pytest.mark.parametrize(
    ("has_driver", "num_gpu", "expected"),
    [(False, 2, "--num_gpu is 2, but there is no GPU"), (True, None, "CUDA libraries")],
)
def test_falling_back_to_the_cpu_is_explained(
    without_gpus, monkeypatch, has_driver, num_gpu, expected
):
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: has_driver)
    assert expected in devices.explain_unused_gpus(Config(num_gpu=num_gpu))


def test_choosing_the_cpu_needs_no_explanation(without_gpus, monkeypatch):
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    assert devices.explain_unused_gpus(Config(num_gpu=0)) is None


def test_a_failed_allocation_becomes_a_usage_error():
    allocate = compile_function(lambda x: keras.ops.tile(x, (1 << 24, 1 << 24)), ())
    with pytest.raises(UserError, match="Lower --batch_size"), startup.wrap_out_of_memory_errors():
        if is_tensorflow():  # whose allocator retries for ten seconds
            raise startup.import_tensorflow().errors.ResourceExhaustedError(None, None, "OOM")
        np.asarray(allocate(np.ones((1, 2), "float32")))


def test_the_backend_cannot_change_once_keras_is_imported():
    other = {"jax": "tensorflow", "tensorflow": "jax"}[startup.get_backend_name()]
    with pytest.raises(UserError, match=f"set KERAS_BACKEND={other}"):
        startup.select_backend(other)


def test_a_feature_that_needs_tensorflow_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(UserError, match="Reading TFRecords needs TensorFlow"):
        startup.import_tensorflow("Reading TFRecords")
