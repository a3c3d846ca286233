import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import Config, UserError
from capsnet.data import DatasetInfo, Split
from capsnet.training.class_weights import compute_class_weights
from capsnet.training.validator import resolve_monitor

INFO = DatasetInfo((1, 1, 1), ("a", "b", "c"))


def create_split(*counts):
    labels = np.repeat(range(3), counts)[:, None]
    return Split(np.zeros((len(labels), 1, 1, 1), np.uint8), labels, 3)


def test_balanced_weights_are_inverse_to_frequency_with_a_mean_of_one():
    weights = compute_class_weights("balanced", create_split(10, 20, 30), INFO)
    assert_allclose(weights, 60 / (3 * np.array([10, 20, 30])))


def test_auto_weights_only_imbalanced_data():
    assert compute_class_weights("auto", create_split(10, 12, 19), INFO) is None
    assert compute_class_weights("auto", create_split(10, 12, 0), INFO) is None
    weights = compute_class_weights("auto", create_split(1, 1000, 500), INFO)
    assert_allclose(weights / weights[1], [50, 1, 2])


def test_multilabel_weights_compare_positives_with_negatives():
    labels = np.array([[0, 1], [1, -1], [-1, -1], [1, 2], [-1, -1]])
    info = DatasetInfo((1, 1, 1), INFO.class_names, 2, is_multilabel=True)
    weights = compute_class_weights("auto", Split(np.zeros((5, 1, 1, 1)), labels, 3), info)
    assert_allclose(weights, [4, 2 / 3, 4])


def test_explicit_weights_must_match_the_classes():
    assert_allclose(compute_class_weights("3,1,2", create_split(1, 1, 1), INFO), [3, 1, 2])
    with pytest.raises(UserError, match="2 weights, but the dataset has 3 classes"):
        compute_class_weights("3,1", create_split(1, 1, 1), INFO)


def test_the_default_monitor_does_not_reward_ignoring_a_rare_class():
    assert resolve_monitor(Config(monitor="auto"), create_split(10, 10, 10), INFO) == "accuracy"
    assert resolve_monitor(Config(monitor="auto"), create_split(10, 10, 90), INFO) == "loss"
    unweighted = Config(class_weight="none")
    assert resolve_monitor(unweighted, create_split(10, 10, 90), INFO) == "balanced_accuracy"
    assert resolve_monitor(Config(monitor="val_loss"), create_split(10, 10, 90), INFO) == "loss"
    with pytest.raises(UserError, match="Unknown --monitor 'precision'"):
        resolve_monitor(Config(monitor="precision"), create_split(1, 1, 1), INFO)
