import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import UserError
from capsnet.data.info import NO_LABEL
from tests.support.reading import read_path
from tests.support.writers import create_noise


def read_labels(labels, **settings):
    np.savez("set.npz", x=create_noise(len(labels), 5, 5), y=labels)
    return read_path("set.npz", **settings)


@pytest.mark.parametrize("numbers", [(3, 8, 64), (1, 2, 3), (0, 1, 3), (1999, 2020), (-1, 1)])
def test_only_the_numbers_that_occur_are_classes(numbers):
    dataset = read_labels(numbers[::-1] * 2)
    assert dataset.class_names == tuple(map(str, numbers))
    assert dataset.splits["train"].arrays()[1].tolist() == [*range(len(numbers))][::-1] * 2


def test_a_tiny_sample_of_digits_keeps_its_numbers():
    labels = [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    assert read_labels(labels).splits["train"].arrays()[1].tolist() == labels


@pytest.mark.parametrize("names", ['low,"mid, odd",high', ["low", "mid, odd", "high"]])
def test_class_names_name_the_numbers_in_order(names):
    dataset = read_labels([8, 3, 64, 3], class_names=names)
    assert (dataset.class_names, dataset.label_numbers) == (("low", "mid, odd", "high"), (3, 8, 64))


@pytest.mark.parametrize(
    ("labels", "message"), [([0, 1, 2], "2 names, but .* 3 classes"), (["a", "b"], "names already")]
)
def test_class_names_that_do_not_fit_are_refused(labels, message):
    with pytest.raises(UserError, match=message):
        read_labels(labels, class_names="x,y")


def test_multi_hot_rows_give_any_number_of_labels():
    rows = np.array([[0, 0, 0, 0], [1, 0, 1, 0], [0, 1, 0, 0]], np.uint8)
    dataset = read_labels(rows)
    assert dataset.info.is_multilabel and len(dataset.class_names) == 4
    split = dataset.splits["train"]
    assert split.labels.tolist() == [[NO_LABEL, NO_LABEL], [0, 2], [1, NO_LABEL]]
    assert_array_equal(split.arrays(one_hot=True)[1], rows)


def test_two_labels_in_every_row_are_not_multilabel():
    info = read_labels([[1, 1, 0], [0, 1, 1], [1, 0, 1]]).info
    assert (info.labels_per_image, info.is_multilabel) == (2, False)


def test_label_column_none_drops_the_labels():
    assert read_labels([0, 1], label_column="none").class_names == ()
