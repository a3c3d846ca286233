import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import UserError
from capsnet.data.catalog import DATASETS
from capsnet.data.images.resizing import resize_image
from tests.support.reading import read_path
from tests.support.writers import create_noise

pytestmark = pytest.mark.slow
tfds = pytest.importorskip("tensorflow_datasets")


@pytest.fixture(autouse=True)
def no_cloud_storage(monkeypatch):
    """Preparing a dataset otherwise looks for its metadata in Google Cloud Storage."""
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


IMAGES = create_noise(6, 9, 7, 3)


class CapsnetToy(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "photo": tfds.features.Image(shape=(None, None, 3)),
            "parity": tfds.features.ClassLabel(names=["odd", "even"]),
            "size": tfds.features.ClassLabel(names=["small"]),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            supervised_keys=("photo", "parity"),
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _split_generators(self, _):
        return {name: self._generate_examples(name) for name in ("train", "validation", "test")}

    def _generate_examples(self, split):
        for key, image in enumerate(IMAGES):
            yield key, {"photo": image, "size": 0, "parity": -1 if split == "test" else key % 2}


def test_the_supervised_keys_give_the_image_and_the_label():
    dataset = read_path("tfds:capsnet_toy", tfds_data_dir="tfds")
    assert dataset.class_names == ("odd", "even")
    assert list(dataset.splits) == ["train", "valid", "unlabelled test"]
    images, labels = dataset.splits["valid"].arrays()
    assert_array_equal(images, IMAGES)
    assert labels.tolist() == [0, 1] * 3


@pytest.mark.parametrize("name", ["celeba", "celebahq128"])
def test_faces_and_rooms_come_square_and_unlabeled(name):
    with tfds.testing.mock_data(num_examples=2):
        dataset = read_path(name, tfds_data_dir="tfds")
    side = 32 if name == "celeba" else int(name.lstrip("abcdefghijklmnopqrstuvwxyz_"))
    images, labels = dataset.splits["train"].arrays()
    assert images.shape == (2, side, side, 3) and labels is None


def test_celeba_loses_20_rows_at_top_and_bottom():
    face = np.full((218, 178, 3), 255, np.uint8)
    face[20:-20] = create_noise(178, 178, 3)
    assert_array_equal(
        resize_image(face, (178, 178, 3), DATASETS["celeba"].defaults["resize"]), face[20:-20]
    )


def test_an_unknown_set_and_a_missing_library_are_explained(monkeypatch):
    with pytest.raises(UserError, match="cannot provide 'no_such_set'"):
        read_path("tfds:no_such_set", tfds_data_dir="tfds")
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(UserError, match=r"pip install '\.\[tfds\]'"):
        read_path("celeba")


@pytest.mark.parametrize(
    ("name", "message"),
    [("lsun_church64", "needs tensorflow_io"), ("celebahq128", "manually prepared files")],
)
def test_a_dataset_that_cannot_be_prepared_is_refused_before_any_download(
    name, message, monkeypatch
):
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", pytest.fail)
    with pytest.raises(UserError, match=message):
        read_path(name, tfds_data_dir="tfds")
