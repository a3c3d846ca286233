import json
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from capsnet import UserError, data
from tests.support.reading import get_ids, list_examples, read_path
from tests.support.writers import create_noise, write_bytes, write_class_directories, write_image

MANIFESTS = {
    "plain": "a.png,cat\nb.png,dog\nc.png,cat\n",
    "header": "file,label\na.png,cat\nb.png,dog\nc.png,cat\n",
    "any headers": "Tier;Datei\r\nCAT;a.png\r\n;\r\ndog;b.png\r\nCat ;c.png\r\n",
    "no suffix": "id\tbreed\tweight\na\tcat\t3\nb\tdog\t9\nc\tcat\t4\n",
    "windows paths": "Pets\n\nfile,class\nimages\\A.PNG,cat\nC:\\x\\images\\b.png,dog\nc.png,cat",
    "one-hot": "filename, cat, dog\na.png, 1, 0\nb.png, 0, 1\nc.png, 1, 0\n",
    "no-break spaces": "file,label\na.png,cat\xa0\nb.png,\xa0dog\nc.png,\u200bcat\n",
    "line break in a cell": 'file,label,note\na.png,cat,"one\ntwo"\nb.png,dog,x\nc.png,cat,y\n',
    "pandas": ",name,kind\n0,a.png,cat\n1,b.png,dog\n2,c.png,cat\n",
}


def write_flat_directory(table):
    for value, name in enumerate("abc"):
        write_image(f"set/images/{name}.png", np.full((8, 8), value, np.uint8))
    write_bytes("set/labels.csv", table.encode("utf-8-sig"))


@pytest.mark.parametrize("form", MANIFESTS)
@pytest.mark.parametrize("path", ["set", "set/labels.csv"])
def test_a_manifest_labels_a_write_flat_directory(form, path):
    write_flat_directory(MANIFESTS[form])
    dataset = read_path(path)
    assert [name.lower() for name in dataset.class_names] == ["cat", "dog"]
    assert dataset.splits["train"].arrays()[1].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("f,label\na.png,x\nb.png,y\nc.png,x\nd.png,y\n", "line 5 .* 'd.png', which is not here"),
        ("f,label\nq.png,x\nr.png,y\n", "line 2 .* 'q.png'"),
        ("f,label\na.png,x\nb.png,\nc.png,y\n", "line 3 .* no label"),
        ("f,label\na.png,x\nb.png,NA\nc.png,y\n", "line 3 .* b.png no label: 'NA'"),
        ("f,label\na.png,0\nb.png,-1\nc.png,1\n", "line 3 .* b.png no label: '-1'"),
        ("f,label\na.png,x\nb.png,y\na.png,y\n", "line 4 .* but it was 'x'"),
        ("f,color,size\na.png,x,1\nb.png,y,2\n", "color, size. Name it with --label_column"),
    ],
)
def test_a_invalid_manifest_is_refused_with_its_line(table, message):
    write_flat_directory(table)
    with pytest.raises(UserError, match=message):
        read_path("set")


def test_a_split_column_and_label_column_are_applied():
    write_flat_directory("f,color,size,split\na.png,x,s,train\nb.png,y,m,Train\nc.png,x,m,test\n")
    dataset = read_path("set", label_column="Size")
    assert (list_examples(dataset), list_examples(dataset, "test")) == (
        [("s", 0), ("m", 1)],
        [("m", 2)],
    )


def test_row_numbers_are_not_file_names_and_ids_may_lose_their_zeros():
    for number in range(6):
        write_image(f"set/{number:03}.png", np.full((8, 8), number, np.uint8))
    rows = [f"{row},{5 - row},{'odd' if (5 - row) % 2 else 'even'}" for row in range(6)]
    write_bytes("set/labels.csv", "\n".join([",id,kind", *rows]).encode())
    assert list_examples(read_path("set")) == [(("even", "odd")[n % 2], n) for n in range(6)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_accents_in_class_names_survive(encoding):
    write_flat_directory("")
    write_bytes("set/labels.csv", "a.png,maçã\nb.png,pêra\nc.png,maçã\n".encode(encoding))
    assert read_path("set").class_names == ("maçã", "pêra")


@pytest.mark.parametrize(
    "table", ["id,label\nx1,cat\nx2,dog\n", "file,label\na.png,\nb.png,\n", "file,cat,dog\n"]
)
def test_labels_that_cannot_be_used_do_not_make_an_autoencoder(table):
    write_flat_directory(table)
    with pytest.raises(UserError, match=r"labels\.csv"):
        read_path("set")


ROWS = [("a.png", "cat"), ("b.png", "dog"), ("c.png", "cat")]
RECORDS = [{"file_name": name, "label": label} for name, label in ROWS]
EXPECTED = [("cat", 0), ("dog", 1), ("cat", 2)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.jsonl", "\n".join(map(json.dumps, RECORDS))),
        ("labels.json", json.dumps(RECORDS)),
        ("labels.json", json.dumps(dict(ROWS))),
        ("labels.json", json.dumps({"cat": ["a.png", "c.png"], "dog": ["b.png"]})),
    ],
)
def test_json_manifests_are_read(name, text):
    write_flat_directory("")
    write_bytes(f"set/{name}", text.encode())
    assert list_examples(read_path("set")) == EXPECTED


def test_a_spreadsheet_with_a_title_is_read():
    write_flat_directory("")
    workbook = openpyxl.Workbook()
    for row in [("My pets",), (), ("Image", "Diagnosis"), *ROWS]:
        workbook.active.append(row)
    workbook.save("set/pets.xlsx")
    assert list_examples(read_path("set")) == EXPECTED


@pytest.mark.parametrize(
    "table",
    ["file,label\na.png,p|q\nb.png,q\nc.png,p\n", "file,p,q\na.png,1,1\nb.png,0,1\nc.png,1,0\n"],
)
def test_an_image_may_have_several_labels(table):
    write_flat_directory(table)
    dataset = read_path("set")
    assert dataset.is_multilabel and dataset.class_names == ("p", "q")
    assert dataset.splits["train"].arrays(one_hot=True)[1].tolist() == [[1, 1], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    "name", ["sheet.xls", "labels/a.txt", "annotations.json", "a.xml", "labels.npy", "x.xlsx"]
)
def test_labels_in_a_file_that_cannot_be_read_do_not_make_an_autoencoder(name):
    write_class_directories("set", ["images"])
    write_bytes(f"set/{name}", b"0 0.5 0.5")
    with pytest.raises(UserError, match=name):
        read_path("set")


def test_a_patient_column_is_used_by_default():
    rows = ["file,diagnosis,Patient ID"]
    for index, image in enumerate(create_noise(60, 8, 8)):
        write_image(f"set/{index}.png", image)
        rows.append(f"{index}.png,{'ab'[index // 30]},P{index // 3}")
    write_bytes("set/labels.csv", "\n".join(rows).encode())

    def count_patients(**settings):
        splits = get_ids(data.load("set", **settings)).values()
        return sum(len({int(Path(i).stem) // 3 for i in ids}) for ids in splits)

    assert count_patients() == 20 < count_patients(group_column="none", label_column="diagnosis")
    with pytest.raises(UserError, match="no group column 'site'"):
        read_path("set", group_column="site", label_column="diagnosis")


def test_an_invalid_cell_of_a_one_hot_column_is_named():
    write_class_directories("set", ["images"], each=12)
    rows = [f"{n}.png,{n % 2}.0e0,{'n/a' if n == 3 else 1 - n % 2}" for n in range(12)]
    write_bytes("set/classes.csv", "\n".join(["file,cat,dog", *rows]).encode())
    with pytest.raises(UserError, match="column dog in line 5"):
        read_path("set")
