import numpy as np
import pytest

from capsnet.data import Split
from capsnet.data.info import DatasetInfo
from capsnet.errors import ExportVerificationError
from capsnet.exporters.verification import measure_scorer, verify_export

INFO = DatasetInfo((1, 1, 3), tuple("abc"))
LABELS = np.arange(100, dtype="int32")[:, None] % 3
SPLIT = Split(np.eye(3, dtype="float32")[LABELS].reshape(-1, 1, 1, 3), LABELS, 3)


def compute_scores(images):
    return images.reshape(-1, 3).copy()


def verify_scorer(scorer, has_quantized_activations):
    expected, actual = (measure_scorer(f, SPLIT, INFO, 100, "") for f in (compute_scores, scorer))
    verify_export(expected, actual, INFO, has_quantized_activations)


def create_faulty_scorer(wrong_count):
    def compute_faulty_scores(images):
        scores = compute_scores(images)
        scores[:wrong_count] = np.roll(scores[:wrong_count], 1, axis=1)
        return scores

    return compute_faulty_scores


@pytest.mark.parametrize("batch_size", [1, 16, 100])
def test_a_float_export_must_agree_at_every_batch_size(batch_size):
    with pytest.raises(ExportVerificationError, match=r"differ .* by up to 0\.001"):
        verify_scorer(lambda x: compute_scores(x) + 0.001 * (len(x) == batch_size), False)


@pytest.mark.parametrize("has_quantized_activations", [False, True])
def test_nan_scores_fail(has_quantized_activations):
    with pytest.raises(ExportVerificationError, match="nan"):
        verify_scorer(lambda x: compute_scores(x) * np.nan, has_quantized_activations)


def test_a_small_accuracy_drop_from_quantization_is_a_warning(caplog):
    verify_scorer(create_faulty_scorer(1), True)
    assert "1.00 points less accurate" in caplog.text


def test_a_large_accuracy_drop_from_quantization_fails():
    with pytest.raises(ExportVerificationError, match="3 of 100 examples differently"):
        verify_scorer(create_faulty_scorer(3), True)
