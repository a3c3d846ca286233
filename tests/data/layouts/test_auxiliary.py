import numpy as np
import pytest

from capsnet import UserError
from tests.support.reading import list_examples, read_path
from tests.support.writers import create_noise, write_class_directories, write_image


def write_mask(path):
    write_image(path, 255 * np.eye(8, dtype=np.uint8))


@pytest.mark.parametrize(
    "template",
    [
        "{c}/{n}_mask.png",
        "{c}/{n}_mask_1.png",
        "{c}/thumb_{n}.png",
        "{c}/masks/{n}.png",
        "masks/{c}/{n}.png",
        "{c}/thumbnails/{n}.png",
    ],
)
def test_masks_and_thumbnails_are_skipped_and_counted(template, caplog):
    caplog.set_level("INFO", "capsnet")
    write_class_directories("set", ["cat", "dog"], each=2)
    expected = list_examples(read_path("set"))
    for name in ("cat", "dog"):
        for number in range(2):
            write_mask("set/" + template.format(c=name, n=number))
    assert list_examples(read_path("set")) == expected and "Skipped 4 " in caplog.text


@pytest.mark.parametrize(
    "names", [("image", "label"), ("images", "masks"), ("imagesTr", "labelsTr")]
)
def test_a_segmentation_dataset_is_refused(names):
    write_class_directories("set", names)
    with pytest.raises(UserError, match="segmentation masks"):
        read_path("set")
    assert len(read_path("set", label_column="none").splits["train"]) == 3


@pytest.mark.parametrize(
    "names", [("mask", "no_mask"), ("with_mask", "without_mask"), ("bottle", "label")]
)
def test_a_class_may_be_named_like_a_mask(names):
    for name in names:
        write_image(f"set/{name}/0.png", create_noise(8, 8))
    assert read_path("set").class_names == names
