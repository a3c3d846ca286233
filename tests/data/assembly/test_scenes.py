import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from capsnet import UserError, data
from tests.support.reading import get_sizes, read_path

CUBE = np.random.default_rng(0).integers(900, 9000, (60, 50, 7), np.uint16)
LABEL_MAP = np.repeat([[1, 0, 2, 5, 5]], 10, axis=1).repeat(60, axis=0).astype(np.uint8)


@pytest.fixture
def scene():
    np.save("field_corrected.npy", CUBE)
    np.save("field_gt.npy", LABEL_MAP)
    return "."


def get_centers(split):
    return np.array([example_id.split(":") for example_id in split.ids], int)


@pytest.mark.parametrize("path", [".", "field_corrected.npy", "field.mat"])
def test_each_labeled_pixel_is_the_center_of_a_patch(scene, path):
    if path.endswith(".mat"):
        scipy.io.savemat("field.mat", {"field": CUBE.transpose(2, 0, 1)})
        scipy.io.savemat("field_gt.mat", {"field_gt": LABEL_MAP})
    dataset = read_path(path, patch_size=5)
    split = dataset.splits["train"]
    assert dataset.class_names == ("1", "2", "5") and len(split) == 2400
    patches, labels = split.subset(np.array([split.ids.index("10:21")])).arrays()
    assert_array_equal(patches[0], CUBE[8:13, 19:24])
    assert labels.tolist() == [1]


def test_patches_of_different_splits_share_no_pixel_by_default(scene):
    dataset = data.load(scene, patch_size=5)
    train, valid, test = (get_centers(split) for split in dataset.splits.values())
    for first, second in ((train, valid), (train, test), (valid, test)):
        assert np.abs(first[:, None] - second).max(axis=2).min() >= 5
    assert (dataset.splits["test"].count_classes() >= [120, 120, 240]).all()
    assert (
        dataset.protocol == "spatially disjoint patches" and dataset.default_settings["shift"] == 0
    )


def test_the_random_protocol_uses_15_percent_and_is_labeled(scene):
    dataset = data.load(scene, patch_split="random")
    assert get_sizes(dataset) == {"train": 324, "valid": 36, "test": 2040}
    assert "overlap training patches" in dataset.protocol


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patch_size": 4}, "must be odd"),
        ({"patch_size": 45}, "too small"),
        ({"folds": 3}, "no spatially disjoint folds"),
        ({"image_size": 9}, "--patch_size"),
    ],
)
def test_options_that_do_not_suit_a_scene_are_refused(scene, settings, message):
    with pytest.raises(UserError, match=message):
        data.load(scene, **settings)
