import hashlib
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from capsnet import Config, UserError, data
from capsnet.data.catalog import DATASETS
from capsnet.runs.resolution import resolve_dataset_defaults
from tests.conftest import ROOT
from tests.support import writers
from tests.support.reading import get_sizes, read_path
from tests.support.writers import create_noise, write_bytes


def test_the_bundled_sample_is_read_and_flipping_depends_on_the_dataset():
    dataset = read_path("fashion-mnist-mini")
    assert (
        get_sizes(dataset) == {"train": 3000, "test": 500}
        and dataset.class_names[9] == "Ankle boot"
    )
    flips = [
        resolve_dataset_defaults(Config(dataset=n)).flip
        for n in ("fashion-mnist", "mnist", "a.npz")
    ]
    assert flips == [True, False, False]
    assert not resolve_dataset_defaults(Config(dataset="fashion-mnist", preset="paper")).flip


def test_gtsrb_is_read_from_its_final_archives(publish):
    writers.write_class_directories("a/GTSRB/Training", ["00000", "00001"], suffix=".ppm")
    for label in (0, 1):
        rows = "".join(f"{n}.ppm;8;{label}\n" for n in range(3))
        write_bytes(
            f"a/GTSRB/Training/0000{label}/GT-0000{label}.csv",
            f"Filename;Width;ClassId\n{rows}".encode(),
        )
    writers.write_class_directories("b/GTSRB/Final_Test", ["Images"], each=2, suffix=".ppm")
    write_bytes(
        "b/GTSRB/Final_Test/Images/GT-final_test.test.csv",
        b"Filename;Width;Height\n0.ppm;8;8\n1.ppm;8;8\n",
    )
    write_bytes("c/GT-final_test.csv", b"Filename;Width;ClassId\n0.ppm;8;1\n1.ppm;8;0\n")
    for directory, file in zip("abc", DATASETS["gtsrb"].downloads, strict=True):
        shutil.make_archive(f"origin/{Path(file.name).stem}", "zip", directory)
    publish("gtsrb", "origin")
    write_bytes("data/gtsrb/GTSRB-Training_fixed.zip", b"the competition's smaller training set")
    shutil.copy("origin/GTSRB_Final_Test_GT.zip", "data/gtsrb")
    dataset = read_path("gtsrb")
    assert dataset.info.image_shape == (32, 32, 3) and len(dataset.class_names) == 2
    assert dataset.splits["train"].arrays()[1].tolist() == [0, 0, 0, 1, 1, 1]
    assert dataset.splits["test"].arrays()[1].tolist() == [1, 0]


def test_emnist_picks_its_subset_out_of_the_archive(publish):
    for subset, count in (("balanced", 4), ("letters", 3)):
        for split in ("train", "test"):
            writers.write_idx_pair(
                "all/gzip", f"emnist-{subset}-{split}", create_noise(count, 28, 28), [1] * count
            )
    shutil.make_archive("origin/gzip", "zip", "all")
    publish("emnist", "origin")
    assert (get_sizes(read_path("emnist")), len(read_path("emnist").class_names)) == (
        {"train": 4, "test": 4},
        47,
    )
    assert get_sizes(read_path("emnist-letters")) == {"train": 3, "test": 3}


PICKLED = [name for name, spec in DATASETS.items() if spec.files and not spec.downloads]


@pytest.mark.parametrize("name", PICKLED)
def test_a_pickled_dataset_names_its_files_and_reads_them(name):
    spec = DATASETS[name]
    with pytest.raises(UserError, match=f"Put .*pkl in .*data/{name}"):
        read_path(name)
    count = (spec.train_sample_size or 0) + 50
    for file in spec.files:
        contents = {
            "X": create_noise(count, 2, 5, 1) / 255,
            "y": np.arange(count) % len(spec.class_names),
        }
        write_bytes(f"data/{name}/{file.replace('*', 'amazon')}", pickle.dumps(contents))
    dataset = read_path(name)
    assert len(dataset.class_names) == len(spec.class_names)
    has_test = len(spec.files) == 2 or spec.train_sample_size
    assert get_sizes(dataset) == {"train": spec.train_sample_size or 50} | (
        {"test": 50} if has_test else {}
    )


def test_office31_refuses_several_domains():
    for domain in ("amazon", "dslr"):
        write_bytes(
            f"data/office31/{domain}.pkl", pickle.dumps({"X": create_noise(2, 5, 5), "y": [0, 1]})
        )
    with pytest.raises(UserError, match=r"amazon\.pkl, .*dslr\.pkl\. Give the path of one"):
        read_path("office31")
    os.remove("data/office31/dslr.pkl")
    assert get_sizes(read_path("office31")) == {"train": 2}


@pytest.mark.parametrize(("name", "label_shape"), [("breastmnist", (1,)), ("chestmnist", (14,))])
def test_medmnist_is_downloaded_with_its_three_splits(publish, name, label_shape):
    arrays = {}
    for seed, split in enumerate(("train", "val", "test")):
        arrays[f"{split}_images"] = create_noise(9, 28, 28, seed=seed)
        arrays[f"{split}_labels"] = create_noise(9, *label_shape) % 2
    np.savez(write_bytes(f"origin/{name}.npz", b""), **arrays)
    publish(name, "origin")
    dataset = data.load(name)
    assert get_sizes(dataset) == {"train": 9, "valid": 9, "test": 9}
    assert (dataset.class_names[0], dataset.is_multilabel) in [
        ("malignant", False),
        ("atelectasis", True),
    ]


@pytest.mark.parametrize("name", ["breastmnist", "retinamnist"])
def test_the_medmnist_checksum_is_that_of_the_official_file(name):
    if not (path := ROOT.parent / f"shared/data/medmnist/{name}.npz").exists():
        pytest.skip("The shared data is absent.")
    assert (
        DATASETS[name].downloads[0].checksum == f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}"
    )
