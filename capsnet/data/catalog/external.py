"""Datasets that capsnet does not download: pickles, and those of TensorFlow Datasets."""

import string
from collections.abc import Sequence
from typing import Any

from capsnet.data.catalog.benchmarks import CIFAR10_CLASSES
from capsnet.data.spec import DatasetSpec

_FLIP = {"flip": True}
_DIGITS = list(string.digits)
_SIGNS = list(map(str, range(43)))
_NINE_OBJECTS = [name for name in CIFAR10_CLASSES if name != "frog"]


def _create_pickle_spec(
    description: str, names: Sequence[str] | None, *files: str, **fields: Any
) -> DatasetSpec:
    return DatasetSpec(description, names, files=files or ["*.pkl"], **fields)


def _create_tfds_spec(description: str, name: str, side: int) -> DatasetSpec:
    return DatasetSpec(
        description, tfds=name, defaults={"image_size": side, "resize": "crop", **_FLIP}
    )


DOMAIN_ADAPTATION_DATASETS = {
    "cifar9": _create_pickle_spec(
        "CIFAR-10 classes shared with STL-10",
        _NINE_OBJECTS,
        "cifar9_train0_1.pkl",
        "cifar9_test0_1.pkl",
        defaults=_FLIP,
    ),
    "stl9": _create_pickle_spec(
        "STL-10 classes shared with CIFAR-10",
        _NINE_OBJECTS,
        "stl9_train_skidown0_1.pkl",
        "stl9_test_skidown0_1.pkl",
        defaults=_FLIP,
    ),
    "mnist32": _create_pickle_spec("MNIST at 32x32", _DIGITS, "train32.pkl", "test32.pkl"),
    "mnist28": _create_pickle_spec(
        "MNIST at 28x28", _DIGITS, "train_mnist_28.pkl", "test_mnist_28.pkl"
    ),
    "mnist-m": _create_pickle_spec(
        "Digits on photographs, 32x32", _DIGITS, "m_train32.pkl", "m_test32.pkl"
    ),
    "mnist-m28": _create_pickle_spec(
        "Digits on photographs, 28x28", _DIGITS, "train_mnist_m_28.pkl", "test_mnist_m_28.pkl"
    ),
    "usps32": _create_pickle_spec(
        "USPS at 32x32, bicubic", _DIGITS, "train_usps32_bicubic.pkl", "test_usps32_bicubic.pkl"
    ),
    "usps32-bilinear": _create_pickle_spec(
        "USPS at 32x32, bilinear",
        _DIGITS,
        "train_usps32_bilinear_01.pkl",
        "test_usps32_bilinear_01.pkl",
    ),
    "gtsrb32": _create_pickle_spec(
        "Traffic signs, 32x32", _SIGNS, "train_gtrsb32_pil.pkl", train_sample_size=31_367
    ),
    "synsign": _create_pickle_spec("Synthetic traffic signs", _SIGNS, "train_synsign32_pil.pkl"),
    "syndigit": _create_pickle_spec("Synthetic digits", _DIGITS),
    "office31": _create_pickle_spec(
        "Office objects; one pickle per domain", list(map(str, range(31))), defaults=_FLIP
    ),
}

TFDS_DATASETS = {
    # CelebA is 218x178, so its central square drops 20 rows above and below.
    "celeba": _create_tfds_spec("Faces, no labels, 32x32", "celeb_a", 32),
    "celebahq128": _create_tfds_spec(
        "Faces, no labels, 128x128; needs manually prepared files", "celeb_a_hq/128", 128
    ),
    "celebahq256": _create_tfds_spec(
        "Faces, no labels, 256x256; needs manually prepared files", "celeb_a_hq/256", 256
    ),
    "lsun_church64": _create_tfds_spec("Churches, no labels, 64x64", "lsun/church_outdoor", 64),
    "lsun_church128": _create_tfds_spec("Churches, no labels, 128x128", "lsun/church_outdoor", 128),
    "lsun_bedroom64": _create_tfds_spec("Bedrooms, no labels, 64x64", "lsun/bedroom", 64),
    "lsun_bedroom128": _create_tfds_spec("Bedrooms, no labels, 128x128", "lsun/bedroom", 128),
}
