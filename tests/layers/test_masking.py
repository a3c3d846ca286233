import numpy as np
from numpy.testing import assert_allclose

from capsnet import layers
from tests.support.gradients import create_normal


def test_the_mask_keeps_only_the_labels_capsule():
    capsules = create_normal(1, 10, 16)
    masked = np.asarray(layers.mask(capsules, np.eye(10)[[3]]))[0]
    assert masked.shape == (160,)
    assert_allclose(masked[48:64], capsules[0, 3])
    assert not masked[:48].any() and not masked[64:].any()


def test_selection_gives_only_the_labels_values():
    capsules = create_normal(1, 10, 16)
    assert_allclose(layers.select_capsules(capsules, np.eye(10)[[3]]), capsules[:, 3])
