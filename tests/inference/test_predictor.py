import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from capsnet.data.info import DatasetInfo
from capsnet.inference.predictor import Predictor
from tests.exporters.helpers import compute_scores, create_inputs, create_source

pytestmark = pytest.mark.both_backends

INFO = DatasetInfo((9, 9, 1), tuple("abc"), value_range=(-1.0, 1.0), dtype="float32")


@pytest.fixture(scope="module")
def predictor():
    return Predictor(create_source(INFO, routing="uniform", standardize=True).model, batch_size=4)


def test_values_keep_their_precision(predictor):
    # The whole contrast is under one 8-bit level, and standardization restores it.
    images = 0.003 * create_inputs(INFO, 4)
    expected = compute_scores(predictor.model, images)
    assert np.ptp(expected, axis=0).max() > 1e-4
    assert_allclose(predictor.predict(images), expected, atol=1e-6)


def test_predictions_follow_the_current_weights(predictor):
    images = create_inputs(INFO, 4)
    before = predictor.predict(images)
    kernel = predictor.model.get_kernel_layers()[-1].kernel
    kernel.assign(2 * kernel)
    assert (predictor.predict(images) > before).all()


def test_apply_function_batches_further_arrays_with_the_images(predictor):
    def add_offsets(model, images, offsets):
        return {"sum": images[:, 0, 0, 0] + offsets}

    images, offsets = create_inputs(INFO, 11), np.arange(11, dtype="float32")
    outputs = predictor.apply_function(add_offsets, images, offsets)
    assert_array_equal(outputs["sum"], images[:, 0, 0, 0] + offsets)
