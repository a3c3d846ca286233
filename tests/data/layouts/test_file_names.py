import pytest

from capsnet import UserError, data
from tests.support.reading import get_ids, read_path
from tests.support.writers import create_noise, write_class_directories, write_image


def write_named_images(names):
    for index, name in enumerate(names):
        write_image(f"set/{name}", create_noise(8, 8, seed=index))


@pytest.mark.parametrize(
    "template",
    ["{c}.{n}.jpg", "{c} ({n}).png", "{n}_{c}.png", "train/{c}_{n}.png", "train_{c}{n}.png"],
)
def test_a_word_in_the_name_is_the_class(template):
    write_named_images(template.format(c=("cat", "dog")[n % 2], n=n) for n in range(6))
    dataset = read_path("set")
    split = dataset.splits["train"]
    assert dataset.class_names == ("cat", "dog")
    assert split.arrays()[1].tolist() == ["dog" in name for name in split.ids]


def test_camera_prefixes_are_not_classes():
    write_named_images(f"{prefix}_{n:04}.jpg" for prefix in ("IMG", "DSC") for n in range(3))
    assert read_path("set").class_names == ()


def test_a_number_that_may_be_the_class_is_an_error_that_names_the_flag():
    write_named_images(f"{n % 2}_{n:04}.png" for n in range(6))
    with pytest.raises(UserError, match="--label_pattern"):
        read_path("set")
    assert read_path("set", label_pattern=r"(\d+)_[^/]*$").class_names == ("0", "1")


@pytest.mark.parametrize(
    ("template", "settings"),
    [
        ("{g:05}_{n:05}.ppm", {}),
        ("photo{g}_jpg.rf.{n:032x}.jpg", {}),
        ("Patient_{g}/{n}.png", {}),
        ("s{g}-{n}.png", {"group_pattern": r"s(\d+)-"}),
    ],
)
def test_a_track_original_or_patient_in_the_path_is_a_group(template, settings):
    names = {f"{'ab'[n // 15]}/{template.format(g=n // 3, n=n)}": n // 3 for n in range(30)}
    write_named_images(names)
    groups = [{names[i] for i in ids} for ids in get_ids(data.load("set", **settings)).values()]
    assert list(map(len, groups)) == [6, 2, 2]


def test_a_path_that_the_group_pattern_misses_is_named():
    write_class_directories("set", ["cat", "dog"])
    with pytest.raises(UserError, match=r"--group_pattern .* does not match dog/0\.png"):
        read_path("set", group_pattern=r"cat/(\d)")
