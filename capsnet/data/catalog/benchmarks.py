"""The benchmarks of the capsule papers."""

import dataclasses
import string
from collections.abc import Sequence

from capsnet.data.formats import norb
from capsnet.data.spec import DatasetSpec, Download, create_downloads


def _create_idx_downloads(base_urls: str, *sha256: str) -> list[Download]:
    names = [
        f"{split}-{role}-ubyte.gz"
        for split in ("train", "t10k")
        for role in ("images-idx3", "labels-idx1")
    ]
    return create_downloads(
        base_urls, {n: f"sha256:{s}" for n, s in zip(names, sha256, strict=True)}
    )


def _create_cifar_downloads(classes: int, binary_sha256: str, python_sha256: str) -> list[Download]:
    """The authors' binary archive, with Keras's mirror of the Python archive as its fallback."""
    (binary,) = create_downloads(
        _TORONTO, {f"cifar-{classes}-binary.tar.gz": f"sha256:{binary_sha256}"}
    )
    (mirror,) = create_downloads(
        _KERAS, {f"cifar-{classes}-python.tar.gz": f"sha256:{python_sha256}"}
    )
    return [dataclasses.replace(binary, fallback=mirror)]


def _create_emnist_spec(subset: str, names: Sequence[str]) -> DatasetSpec:
    downloads = create_downloads(
        "https://biometrics.nist.gov/cs_links/EMNIST/",
        {"gzip.zip": "sha256:fb9bb67e33772a9cc0b895e4ecf36d2cf35be8b709693c3564cea2a019fcda8e"},
    )
    files = [f"emnist-{subset}-{split}-images*" for split in ("train", "test")]
    description = f"Handwritten characters ({subset}), 28x28"
    return DatasetSpec(description, list(names), downloads, directory="emnist", files=files)


_FLIP = {"flip": True}
_DIGITS = list(string.digits)
_CHARACTERS = string.digits + string.ascii_uppercase
_CLOTHES = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
CIFAR10_CLASSES = [
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
]
_MNIST_SIZES = {"train": 60_000, "test": 10_000}
_CIFAR_SIZES = {"train": 50_000, "test": 10_000}
_KERAS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
_TORONTO = "https://www.cs.toronto.edu/~kriz/"
_NORB_TRAIN = "smallnorb-5x46789x9x18x6x2x96x96-training"
_NORB_TEST = "smallnorb-5x01235x9x18x6x2x96x96-testing"
_NORB_HOME = "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/"
_NORB_FILES = create_downloads(
    _NORB_HOME,
    {
        f"{_NORB_TRAIN}-dat.mat.gz": "sha256:"
        "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
        f"{_NORB_TRAIN}-cat.mat.gz": "sha256:"
        "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
        f"{_NORB_TEST}-dat.mat.gz": "sha256:"
        "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
        f"{_NORB_TEST}-cat.mat.gz": "sha256:"
        "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
        f"{_NORB_TRAIN}-info.mat.gz": "sha256:"
        "de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32",
        f"{_NORB_TEST}-info.mat.gz": "sha256:"
        "16adf314226327ee006d1a44db8cfef52773c06c829951d5653a9f6f310248a2",
    },
)
_GTSRB_FILES = create_downloads(
    "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/",
    {
        "GTSRB-Training_fixed.zip": "md5:513f3c79a4c5141765e10e952eaa2478",  # 26,640 images
        "GTSRB_Final_Training_Images.zip": "md5:f33fd80ac59bff73c82d25ab499e03a3",
        "GTSRB_Final_Test_Images.zip": "md5:c7e4e6327067d32654124b0fe9e82185",
        "GTSRB_Final_Test_GT.zip": "md5:fe31e9c9270bbcd7b84b7f21a9d9d9e5",
    },
)
_AFFNIST_FILES = create_downloads(
    "https://www.cs.toronto.edu/~tijmen/affNIST/32x/",
    {"transformed/training_batches.zip": None, "transformed/test.mat.zip": None},
)
_NORB_DEFAULTS = {"image_size": 48, "standardize": True, "crop": 32 / 48, "shift": 0}


def _create_novel_view_spec(angle: str) -> DatasetSpec:
    return DatasetSpec(
        f"smallNORB, tested at {angle}s that training never shows",
        norb.CLASSES,
        _NORB_FILES,
        directory="smallnorb",
        novel_angle=angle,
        needs_all_downloads=True,
        defaults=_NORB_DEFAULTS,
    )


BENCHMARKS: dict[str, DatasetSpec] = {
    "mnist": DatasetSpec(
        "Handwritten digits, 28x28",
        _DIGITS,
        _create_idx_downloads(
            "https://storage.googleapis.com/cvdf-datasets/mnist/ "
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
        search_paths=["{keras}/datasets/mnist.npz"],
        sizes=_MNIST_SIZES,
        defaults={"rotation": 10.0, "zoom": 0.12},
    ),
    "fashion-mnist": DatasetSpec(
        "Clothes, 28x28",
        _CLOTHES,
        _create_idx_downloads(
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/ "
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        search_paths=["{keras}/datasets/fashion-mnist", "/usr/share/datasets/fashion-mnist"],
        sizes=_MNIST_SIZES,
        defaults=_FLIP | {"shift": 1},
    ),
    "fashion-mnist-mini": DatasetSpec(
        "A small sample of Fashion-MNIST, for quick tests",
        _CLOTHES,
        search_paths=["{package}/data/fashion-mnist-mini"],
        defaults=_FLIP,
    ),
    "kmnist": DatasetSpec(
        "Cursive Japanese characters, 28x28",
        ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"],
        _create_idx_downloads(
            "http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
            "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
            "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
            "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
            "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
        ),
        sizes=_MNIST_SIZES,
    ),
    "emnist": _create_emnist_spec("balanced", _CHARACTERS + "abdefghnqrt"),
    "emnist-letters": _create_emnist_spec("letters", string.ascii_lowercase),
    "emnist-digits": _create_emnist_spec("digits", string.digits),
    "emnist-byclass": _create_emnist_spec("byclass", _CHARACTERS + string.ascii_lowercase),
    "cifar10": DatasetSpec(
        "Objects, 32x32x3",
        CIFAR10_CLASSES,
        _create_cifar_downloads(
            10,
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
        ),
        search_paths=[
            "{keras}/datasets/cifar-10-batches-py-target",
            "{keras}/datasets/cifar-10-batches-py",
        ],
        sizes=_CIFAR_SIZES,
        defaults=_FLIP,
    ),
    "cifar100": DatasetSpec(
        "Objects of 100 classes, 32x32x3",
        None,
        _create_cifar_downloads(
            100,
            "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
            "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
        ),
        search_paths=[
            "{keras}/datasets/cifar-100-python-target",
            "{keras}/datasets/cifar-100-python",
        ],
        sizes=_CIFAR_SIZES,
        defaults=_FLIP,
    ),
    "svhn": DatasetSpec(
        "House numbers, 32x32x3",
        _DIGITS,
        create_downloads(
            "http://ufldl.stanford.edu/housenumbers/",
            {
                "train_32x32.mat": "sha256:"
                "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
                "test_32x32.mat": "sha256:"
                "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
            },
        ),
        files=["train_32x32.mat", "test_32x32.mat"],
    ),
    "smallnorb": DatasetSpec(
        "Toys from two cameras, resized to 48x48x2",
        norb.CLASSES,
        _NORB_FILES,
        defaults=_NORB_DEFAULTS,
    ),
    "smallnorb-azimuth": _create_novel_view_spec("azimuth"),
    "smallnorb-elevation": _create_novel_view_spec("elevation"),
    "usps": DatasetSpec(
        "Handwritten digits, 16x16",
        _DIGITS,
        create_downloads(
            "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/",
            {
                "usps.bz2": "md5:ec16c51db3855ca6c91edd34d0e9b197",
                "usps.t.bz2": "md5:8ea070ee2aca1ac39742fdd1ef5ed118",
            },
        ),
    ),
    "gtsrb": DatasetSpec(
        "Traffic signs, resized to 32x32x3",
        None,
        _GTSRB_FILES[1:],
        sizes={"train": 39_209, "test": 12_630},
        needs_all_downloads=True,
        legacy_downloads=[_GTSRB_FILES[0], *_GTSRB_FILES[2:]],
        defaults={"image_size": 32},
    ),
    "affnist": DatasetSpec("Digits under affine transforms, 40x40", _DIGITS, _AFFNIST_FILES),
    "affnist-test": DatasetSpec(
        "affNIST's test split alone",
        _DIGITS,
        _AFFNIST_FILES[1:],
        search_paths=["{data}/affnist"],
        files=["test.mat"],
        splits=["test"],
    ),
    "multimnist": DatasetSpec("Two overlapping digits, 36x36", derived_from="overlapped:mnist"),
    "mnist-affnist": DatasetSpec(
        "Shifted digits at 40x40, tested on affNIST",
        derived_from="padded:mnist",
        tested_on="affnist-test",
    ),
    "mnist-generated-affine": DatasetSpec(
        "Shifted digits at 40x40, tested on generated affine ones",
        derived_from="generated-affine:mnist",
    ),
}
