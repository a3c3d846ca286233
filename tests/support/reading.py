"""Reading a dataset, and inspecting what it holds."""

import numpy as np
from numpy.testing import assert_array_equal

from capsnet import Config, data
from capsnet.config.options.data import DataOptions
from capsnet.data.info import normalize_values


def create_options(path, **settings):
    return Config(dataset=path, **settings).select(DataOptions)


def read_path(path, **settings):
    return data.read_dataset(create_options(path, **settings))


def assert_split_equal(split, images, labels):
    actual_images, actual_labels = split.arrays()
    assert actual_images.dtype == np.uint8
    assert_array_equal(actual_images, np.reshape(images, actual_images.shape))
    assert_array_equal(actual_labels, labels)


def list_examples(dataset, split="train"):
    """Return each image's class name and first pixel."""
    images, labels = dataset.splits[split].arrays()
    return [(dataset.class_names[y], int(x[0, 0, 0])) for x, y in zip(images, labels, strict=True)]


def get_sizes(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


def get_ids(dataset):
    return {name: set(split.ids) for name, split in dataset.splits.items()}


def get_model_input(dataset, split="train"):
    """Return the images from 0 to 1, as a model sees them."""
    return normalize_values(dataset.splits[split].arrays()[0], dataset.info.value_range).clip(0, 1)
