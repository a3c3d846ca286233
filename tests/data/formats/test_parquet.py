import io
import json
import sys

import pytest
from PIL import Image

from capsnet import UserError
from tests.support.reading import assert_split_equal, get_sizes, list_examples, read_path
from tests.support.writers import create_noise, write_bytes, write_class_directories

pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

IMAGES = create_noise(4, 6, 7, 3)


def write_parquet(path, metadata=None, **columns):
    files = []
    for image in IMAGES:
        Image.fromarray(image).save(stream := io.BytesIO(), "PNG")
        files.append({"bytes": stream.getvalue(), "path": None})
    table = pyarrow.table({"image": files, **columns}, metadata=metadata)
    parquet.write_table(table, write_bytes(path, b""))


def test_hugging_face_shards_give_splits_and_class_names():
    features = {"label": {"names": ["b", "a"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    write_parquet("set/data/train-00000-of-00001.parquet", metadata, label=[0, 1, 1, 0])
    write_parquet("set/data/test-00000-of-00001.parquet", metadata, label=[-1] * 4)
    dataset = read_path("set")
    assert dataset.class_names == ("b", "a") and list(dataset.splits) == [
        "train",
        "unlabelled test",
    ]
    assert_split_equal(dataset.splits["train"], IMAGES, [0, 1, 1, 0])


def test_columns_give_the_split_and_lists_of_labels():
    write_parquet(
        "set.parquet", labels=[["a"], ["a", "b"], [], ["b"]], split=["train"] * 3 + ["test"]
    )
    dataset = read_path("set.parquet")
    assert dataset.is_multilabel and get_sizes(dataset) == {"train": 3, "test": 1}
    assert dataset.splits["train"].arrays(one_hot=True)[1].tolist() == [[1, 0], [1, 1], [0, 0]]


def test_a_column_that_may_be_the_label_is_named():
    write_parquet("set.parquet", id=range(4), diagnosis=[0, 1, 0, 1])
    with pytest.raises(UserError, match="is the class: diagnosis"):
        read_path("set.parquet")
    assert read_path("set.parquet", label_column="diagnosis").class_names == ("0", "1")


def test_a_parquet_file_without_images_is_a_manifest():
    write_class_directories("set", ["images"], each=2)
    parquet.write_table(
        pyarrow.table({"file": ["0.png", "1.png"], "label": ["b", "a"]}), "set/meta.parquet"
    )
    assert list_examples(read_path("set")) == [("b", 0), ("a", 1)]


def test_a_missing_library_is_named(monkeypatch):
    write_parquet("set.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UserError, match=r"pip install '\.\[parquet\]'"):
        read_path("set.parquet")
