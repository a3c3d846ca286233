import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from capsnet import UserError, data
from capsnet.data.io import memory
from tests.support.reading import assert_split_equal, get_ids, get_model_input, read_path
from tests.support.writers import create_noise, write_bytes


def create_pixel_rows(count=12):
    images = np.pad(create_noise(count, 4, 4), ((0, 0), (1, 1), (1, 1)))
    labels = np.arange(count) % 3
    return (
        images,
        labels,
        [[str(v) for v in (y, *x.ravel())] for x, y in zip(images, labels, strict=True)],
    )


def join_rows(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


HEADER = ["label", *(f"pixel{n}" for n in range(36))]


CSV_FORMS = {
    "plain": join_rows,
    "kaggle": lambda rows: join_rows([HEADER, *rows]),
    "label last": lambda rows: join_rows([[*row[1:], row[0]] for row in rows]),
    "header last": lambda rows: join_rows([[*r[1:], r[0].upper()] for r in [HEADER, *rows]]),
    "semicolons": lambda rows: "sep=;\r\n" + join_rows(rows, ";", "\r\n"),
    "tabs": lambda rows: join_rows(rows, "\t", "\r"),
    "spaces": lambda rows: join_rows(rows, " "),
    "padded": lambda rows: join_rows(rows, ", "),
    "quoted": lambda rows: join_rows([[f'"{cell}"' for cell in row] for row in [HEADER, *rows]]),
    "title": lambda rows: "My digits, 2026" + "," * 35 + "\n\n" + join_rows([HEADER, *rows]),
    "empty rows": lambda rows: join_rows([*rows[:3], [""] * 37, [], *rows[3:], []]),
    "empty columns": lambda rows: join_rows([["", *row, "", ""] for row in [HEADER, *rows]]),
    "extra column": lambda rows: join_rows([[*HEADER, "note"], *([*row, "ok"] for row in rows)]),
    "pandas": lambda rows: join_rows(
        [["", *map(str, range(37))], *([str(n), *row] for n, row in enumerate(rows))]
    ),
    "decimal commas": lambda rows: join_rows(
        [[row[0], *(f"{int(v) / 255:.4f}".replace(".", ",") for v in row[1:])] for row in rows], ";"
    ),
    "savetxt": lambda rows: join_rows([[f"{int(v):.18e}" for v in row] for row in rows]),
}


@pytest.mark.parametrize("form", CSV_FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_pixel_csv_is_read_as_people_save_it(form, encoding):
    images, labels, rows = create_pixel_rows()
    write_bytes("set.CSV", CSV_FORMS[form](rows).encode(encoding))
    dataset = read_path("set.CSV")
    assert_allclose(get_model_input(dataset)[..., 0], images / 255, atol=1e-4)
    assert_array_equal(dataset.splits["train"].arrays()[1], labels)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["1"] * 30, "line 4 of set.csv has 30 values"),
        (["1"] * 38, "line 4 of set.csv has 38 values"),
        (["1", "0", "dark", *["0"] * 34], "Column 3 in line 4 of set.csv is 'dark'"),
        (["", *["0"] * 36], "line 4 of set.csv has no label"),
        (["NA", *["0"] * 36], "line 4 of set.csv has no label"),
        (["Total", *["0"] * 36], "line 4 of set.csv has the label 'Total'"),
    ],
)
def test_a_bad_csv_row_is_named(row, message):
    rows = create_pixel_rows()[2]
    write_bytes("set.csv", join_rows([HEADER, *rows[:2], row, *rows[2:]]).encode())
    with pytest.raises(UserError, match=message):
        read_path("set.csv")


def test_an_empty_csv_file_is_called_empty():
    with pytest.raises(UserError, match=r"set\.csv is empty"):
        read_path(str(write_bytes("set.csv", b"")))


def test_an_ambiguous_label_column_is_refused():
    values = create_noise(40, 37)
    write_bytes("set.csv", join_rows(values.astype(str)).encode())
    with pytest.raises(UserError, match="--label_column"):
        read_path("set.csv")
    images, _ = read_path("set.csv", label_column="last").splits["train"].arrays()
    assert_allclose(images.reshape(40, -1), values[:, :-1])


def test_kaggles_unlabeled_test_file_is_not_a_test_split():
    rows = create_pixel_rows(30)[2]
    write_bytes("set/train.csv", join_rows([HEADER, *rows]).encode())
    write_bytes("set/test.csv", join_rows([["ImageId", *HEADER[1:]], *rows]).encode())
    write_bytes("set/sample_submission.csv", b"ImageId,Label\n1,0\n")
    assert sorted(data.load("set").splits["test"].arrays()[1]) == [0, 1, 2]


def test_pixels_may_be_in_one_cell_with_a_usage_column():
    images, usages = (
        create_noise(6, 48, 48),
        ["Training"] * 3 + ["PublicTest"] * 2 + ["PrivateTest"],
    )
    rows = [[str(i % 3), " ".join(map(str, images[i].ravel())), usages[i]] for i in range(6)]
    write_bytes("set.csv", join_rows([["emotion", "pixels", "Usage"], *rows]).encode())
    dataset = read_path("set.csv")
    assert get_ids(dataset) == {"train": {"0", "1", "2"}, "valid": {"3", "4"}, "test": {"5"}}
    assert dataset.info.image_shape == (48, 48, 1)
    assert_split_equal(dataset.splits["valid"], images[3:5], [0, 1])


def test_one_hot_columns_name_the_classes():
    images, labels, rows = create_pixel_rows()
    rows = [[*map(str, np.eye(3, dtype=int)[int(row[0])]), *row[1:]] for row in rows]
    write_bytes("set.csv", join_rows([["nut", "bolt", "washer", *HEADER[1:]], *rows]).encode())
    dataset = read_path("set.csv")
    assert dataset.class_names == ("nut", "bolt", "washer")
    assert_split_equal(dataset.splits["train"], images, labels)


@pytest.mark.parametrize("length", [187, 63])
def test_a_row_of_samples_may_end_in_its_label(length):
    signals = np.random.default_rng(0).normal(size=(12, length))
    np.savetxt("set.csv", np.column_stack([signals, np.arange(12) % 2]), delimiter=",")
    info = read_path("set.csv").info
    assert (info.image_shape, info.class_names) == ((1, length, 1), ("0", "1"))


def test_a_14_gb_file_is_refused_before_it_is_read(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 32 * 10**9)
    write_bytes("set.csv", join_rows(create_pixel_rows()[2]).encode())
    os.truncate("set.csv", 14 * 10**9)  # which allocates nothing
    with pytest.raises(UserError, match=r"set\.csv needs 56.0 GB"):
        read_path("set.csv")


def test_an_empty_label_column_does_not_make_an_autoencoder():
    rows = [["", *row[1:]] for row in create_pixel_rows()[2]]
    with pytest.raises(UserError, match=r"class column .* is empty"):
        read_path(write_bytes("set.csv", join_rows([HEADER, *rows]).encode()))
