import numpy as np
import pytest

from capsnet import Config, UserError, data
from capsnet.data.catalog import DATASETS
from capsnet.data.registry import register_dataset
from capsnet.runs.resolution import resolve_dataset_defaults
from tests.support.reading import get_sizes, read_path
from tests.support.writers import create_noise


@pytest.fixture(autouse=True)
def restore_catalog():
    yield
    DATASETS.pop("toy", None)


def test_a_registered_dataset_has_its_arrays_names_groups_and_defaults():
    images, labels = create_noise(40, 6, 6), np.arange(40) // 20
    splits = {"train": (images, labels, np.arange(40) // 4), "val": (255 - images[:2], [1, 0])}
    register_dataset("toy", lambda: splits, ["low", "high"], {"image_size": 4, "flip": True})
    dataset = data.load("Toy")
    assert (dataset.class_names, dataset.info.image_shape) == (("low", "high"), (4, 4, 1))
    assert get_sizes(dataset) == {"train": 32, "valid": 2, "test": 8}
    assert resolve_dataset_defaults(Config(dataset="toy")).flip


@pytest.mark.parametrize(("name", "message"), [("MNIST", "built-in"), ("a/b", "only letters")])
def test_an_unusable_name_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        register_dataset(name, dict)


@pytest.mark.parametrize(
    ("loaded", "message"), [([1], "must return"), ({"dev2": ()}, "the split 'dev2'")]
)
def test_an_invalid_loader_result_is_refused(loaded, message):
    register_dataset("toy", lambda: loaded)
    with pytest.raises(UserError, match=message):
        read_path("toy")
