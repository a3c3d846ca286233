import io
import os

import numpy as np
import pytest
from PIL import Image

from capsnet import UserError, data
from tests.support.reading import assert_split_equal, get_ids, read_path
from tests.support.writers import create_noise
from utils.format_writers import write_tfrecord


def encode_png(image):
    Image.fromarray(image).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


RECORDS = {
    "raw": lambda x, y: {"image_raw": x.tobytes(), "label": y, "height": 6, "width": 7, "depth": 3},
    "raw without depth": lambda x, y: {
        "image_raw": x.tobytes(),
        "label": y,
        "height": 6,
        "width": 7,
    },
    "png": lambda x, y: {"id": b"x", "image": encode_png(x), "label": y},
    "slim": lambda x, y: {"image/encoded": encode_png(x), "image/class/label": y},
}


@pytest.mark.parametrize("kind", RECORDS)
@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_shards_are_concatenated_and_must_be_complete(kind, compression):
    images = create_noise(5, 6, 7, 3)
    records = list(map(RECORDS[kind], images, range(5), strict=True))
    write_tfrecord("set/train-00000-of-00002", records[:2], compression)
    write_tfrecord("set/train-00001-of-00002", records[2:4], compression)
    write_tfrecord("set/valid.tfrecords", records[4:], compression)
    assert_split_equal(read_path("set").splits["valid"], images[4:], [4])
    for path in ("set", "set/train-00001-of-00002"):
        assert_split_equal(read_path(path).splits["train"], images[:4], range(4))
    os.remove("set/train-00000-of-00002")
    with pytest.raises(UserError, match="one of 2 shards"):
        read_path("set")


def test_multimnist_and_norb_records_are_read():
    image, pair = create_noise(1, 36, 36), create_noise(1, 2, 9, 9)
    digits = {"merged_raw": image.tobytes(), "image_raw_1": bytes(1296), "label_1": 5, "label_2": 0}
    write_tfrecord("multitrain_4shifted_mnist.tfrecords", [digits])
    assert_split_equal(
        read_path("multitrain_4shifted_mnist.tfrecords").splits["train"], image, [[5, 0]]
    )
    toy = {
        "image_raw": pair.tobytes(),
        "label": 1,
        "height": 9,
        "width": 9,
        "depth": 2,
        "meta": [0] * 4,
    }
    write_tfrecord("norb.tfrecords", [toy])
    assert_split_equal(read_path("norb.tfrecords").splits["train"], pair.transpose(0, 2, 3, 1), [1])


def test_the_stored_size_takes_precedence_over_record_shape():
    bare = {"image_raw": create_noise(40, 40).tobytes(), "label": 1}
    write_tfrecord("sized.tfrecords", [bare | {"height": 40, "width": 40}])
    assert read_path("sized.tfrecords", record_shape="28x28").info.image_shape == (
        40,
        40,
        1,
    )
    write_tfrecord("bare.tfrecords", [bare])
    with pytest.raises(UserError, match=r"bare\.tfrecords .*40x40x1, but 28x28x1"):
        read_path("bare.tfrecords", record_shape="28x28")
    assert read_path("bare.tfrecords", record_shape="20x40x2").info.image_shape == (
        20,
        40,
        2,
    )


def test_a_truncated_tfrecord_is_refused():
    path = write_tfrecord("set.tfrecords", [{"image_raw": bytes(64), "label": 1}] * 300)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"set\.tfrecords is truncated"):
        read_path(path)


def write_records(path, count, **columns):
    images = create_noise(count, 6, 6)
    rows = [{key: values[index] for key, values in columns.items()} for index in range(count)]
    return write_tfrecord(
        path, [row | {"image_raw": x.tobytes()} for row, x in zip(rows, images, strict=True)]
    )


@pytest.mark.parametrize(
    ("key", "values"), [("labels", [1, 0]), ("class_idx", [1, 0]), ("label", [[0, 1], [1, 0]])]
)
def test_other_label_keys_and_one_hot_labels_are_read(key, values):
    dataset = read_path(write_records("set.tfrecords", 2, **{key: values}))
    assert dataset.splits["train"].arrays()[1].tolist() == [1, 0]


def test_a_key_that_may_be_the_label_is_named():
    path = write_records("set.tfrecords", 2, diagnosis=[1, 0], height=[6, 6])
    with pytest.raises(UserError, match="is the class: diagnosis"):
        read_path(path)
    assert read_path(path, label_column="diagnosis").class_names == ("0", "1")


def test_the_shifts_of_one_digit_share_a_split():
    path = write_records("train_1shifted_mnist.tfrecords", 180, label=np.arange(180) // 90)
    digits = [{int(i) // 9 for i in ids} for ids in get_ids(data.load(path)).values()]
    assert list(map(len, digits)) == [16, 2, 2]
