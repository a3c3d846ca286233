import numpy as np
import pytest
from PIL import Image

from tests.support.writers import create_noise, write_class_directories, write_image


def test_json_describes_the_stored_splits(cli):
    write_class_directories("set/train", ["cat", "dog"], each=2)
    write_class_directories("set/test", ["cat"], each=3)
    assert cli("data", "--dataset", "set", "--json").json == {
        "image_shape": [8, 8, 3],
        "training_shape": [8, 8, 3],
        "classes": ["cat", "dog"],
        "splits": {
            "train": {
                "examples": 4,
                "first_labels": [0, 0, 1, 1],
                "mean_pixel": 5.5,
                "class_counts": [2, 2],
            },
            "test": {
                "examples": 3,
                "first_labels": [0, 0, 0],
                "mean_pixel": 1.0,
                "class_counts": [3, 0],
            },
        },
        "duplicates_across_splits": 2,
        "dtype": "uint8",
        "value_range": [0, 255],
    }


def test_class_names_stay_text_and_each_has_a_row_of_samples(cli):
    write_class_directories("set", ["[red]cat\x1b[2J", "dog"], each=2)
    assert "[red]cat\\x1b[2J, dog" in cli("data", "--dataset", "set").output
    assert Image.open("logdir/samples/set.png").height == 2 * 64


@pytest.mark.parametrize("shape", [(100, 3), (5, 5, 20)])
def test_signals_and_many_bands_have_a_preview(cli, shape):
    np.savez("set.npz", x=np.random.default_rng(0).normal(size=(40, *shape)), y=np.arange(40) % 2)
    output = cli("data", "--dataset", "set.npz", "--folds", 4).output
    assert ["(all)", "28", "2", "10"] in map(str.split, output.splitlines())
    assert np.asarray(Image.open("logdir/samples/set.png"))[:, -64:].std() > 10


def test_only_an_earlier_sample_grid_is_replaced(cli):
    write_class_directories("set", ["cat", "dog"])
    path = write_image("logdir/samples/set.png", create_noise(4, 4))
    contents = path.read_bytes()
    for _ in range(2):
        assert "set-2.png" in cli("data", "--dataset", "set").output
    cli("data", "--dataset", "set", "--output", path).assert_refused("exists")
    assert path.read_bytes() == contents


def test_without_a_dataset_the_catalog_is_listed(cli):
    listed = cli("data", "--json").json
    assert (listed["lsun_bedroom128"]["from"], listed["pathmnist"]["from"]) == ("tfds", "download")
