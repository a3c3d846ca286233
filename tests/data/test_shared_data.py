import pytest

from tests.conftest import ROOT
from tests.support.reading import get_sizes, read_path

SHARED = ROOT.parent / "shared/data"
pytestmark = pytest.mark.skipif(not SHARED.exists(), reason="The shared data is absent.")

# The path, the split, its count, shape and mean, and its first labels.
CASES = [
    ("formats/cifar10-bin", "train", 10, [32, 32, 3], 127.452, "8 7 3 9 9 6 6 8 4 2"),
    ("formats/cifar100-bin", "test", 2, [32, 32, 3], 127.820, "40 3"),
    ("formats/cifar10-python", "test", 4, [32, 32, 3], 144.789, "2 5 6 7"),
    ("formats/csv/mnist_train_100.csv", "train", 100, [28, 28, 1], 32.282, "5 0 4 1 9 2 1 3 1 4"),
    ("formats/csv/mnist_test_10.csv", "test", 10, [28, 28, 1], 29.542, "7 2 1 0 4 1 4 9 5 9"),
    ("formats/emnist/emnist-mnist-test-*", "test", 10, [28, 28, 1], 126.757, "1 1 0 0 0 0 1 1 1 1"),
    ("formats/gtsrb", "train", 420, [32, 32, 3], 96.696, "0 0 0 0 0 0 0 0 0 0"),
    ("formats/smallnorb", "test", 5, [96, 96, 2], 127.804, "1 2 4 0 3"),
    ("formats/stl10", "test", 1, [96, 96, 3], 127.290, "8"),
    ("formats/svhn", "train", 3, [32, 32, 3], 127.814, "9 6 8"),
    ("formats/tfrecord-capsnet/train_2*", "train", 4, [28, 28, 1], 35.108, "5 5 5 5"),
    ("formats/tfrecord-capsnet/trainduo*", "train", 6, [96, 96, 2], 198.776, "0 1 2 3 4 0"),
    ("formats/tfrecord-encoded", "train", 1, [32, 32, 3], 108.386, "3"),
    ("formats/usps", "test", 299, [16, 16, 1], 70.858, "9 6 3 6 6 0 0 0 6 9"),
]


@pytest.mark.parametrize(("path", "split", "count", "shape", "mean", "labels"), CASES)
def test_other_peoples_files_give_their_known_values(cli, path, split, count, shape, mean, labels):
    summary = cli("data", "--dataset", SHARED / path, "--json").json
    actual = summary["splits"][split]
    assert (summary["image_shape"], actual["examples"]) == (shape, count)
    assert actual["first_labels"] == list(map(int, labels.split()))
    assert actual["mean_pixel"] == pytest.approx(mean, abs=0.01)


@pytest.mark.parametrize(
    ("path", "shape", "class_count", "sizes"),
    [
        ("indian-pines", (11, 11, 200), 16, {"train": 10_249}),
        ("ucr/GunPoint", (1, 150, 1), 2, {"train": 50, "test": 150}),
        ("ucr/GunPoint/GunPoint_TRAIN.tsv", (1, 150, 1), 2, {"train": 50}),
        ("ucr/BasicMotions", (1, 100, 6), 4, {"train": 40, "test": 40}),
    ],
)
def test_scenes_and_signals_have_their_known_sizes(path, shape, class_count, sizes):
    dataset = read_path(SHARED / path)
    assert (dataset.info.image_shape, len(dataset.class_names), get_sizes(dataset)) == (
        shape,
        class_count,
        sizes,
    )
