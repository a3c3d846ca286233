"""Small generated datasets."""

import gzip
from pathlib import Path

import numpy as np
from PIL import Image

from utils.format_writers import encode_idx


def create_noise(count, *shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def create_easy_images(count, classes=4, side=12, channels=1, seed=0):
    """Each class is a coarse pattern of its own, plus a little noise."""
    coarse = np.random.default_rng(99).integers(0, 2, (classes, 4, 4, channels)) * 200
    cell = np.arange(side) * 4 // side
    labels = np.arange(count) % classes
    images = (
        coarse[labels][:, cell][:, :, cell]
        + create_noise(count, side, side, channels, seed=seed) // 8
    )
    return images.astype(np.uint8), labels


def write_easy_npz(path, train=200, test=37, **options):
    x_train, y_train = create_easy_images(train, **options)
    x_test, y_test = create_easy_images(test, seed=1, **options)
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return Path(path)


def write_bytes(path, data):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def write_idx_pair(directory, prefix, images, labels, separator="-", compressed=False, suffix=""):
    for name, array in ((f"images{separator}idx3", images), (f"labels{separator}idx1", labels)):
        data = encode_idx(np.asarray(array, np.uint8))
        write_bytes(
            Path(directory) / f"{prefix}-{name}-ubyte{suffix}",
            gzip.compress(data) if compressed else data,
        )


def write_idx_dataset(directory, train=30, test=10, **options):
    write_idx_pair(
        directory, "train", create_noise(train, 28, 28), np.arange(train) % 10, **options
    )
    write_idx_pair(
        directory, "t10k", create_noise(test, 28, 28, seed=1), np.arange(test) % 10, **options
    )


def write_image(path, image, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(image, Image.Image):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    image.save(path, **options)
    return path


def write_class_directories(root, names, each=3, side=8, suffix=".png"):
    """Every pixel of an image is 10 times its class's index in `names`, plus its number."""
    for label, name in enumerate(names):
        for number in range(each):
            image = np.full((side, side, 3), 10 * label + number, np.uint8)
            write_image(Path(root) / name / f"{number}{suffix}", image)
