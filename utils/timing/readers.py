"""The `data` command on each format, at one size and at ten times that, with an empty cache."""

import io
import pickle
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import scipy.io
from PIL import Image

from utils.format_writers import encode_cifar, encode_idx, encode_norb, write_tfrecord
from utils.timing import common

type Writer = Callable[[Path, np.ndarray, np.ndarray], object]


def _iter_jpeg_files(images: np.ndarray, labels: np.ndarray) -> Iterator[tuple[str, bytes]]:
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(file := io.BytesIO(), "JPEG")
        yield f"{label}/{index}.jpg", file.getvalue()


def _write_jpeg_files(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    for name, contents in _iter_jpeg_files(images, labels):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(contents)


def _write_zip(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    with zipfile.ZipFile(directory / "train.zip", "w") as archive:
        for name, contents in _iter_jpeg_files(images, labels):
            archive.writestr(name, contents)


def _write_idx(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    (directory / "train-images-idx3-ubyte").write_bytes(encode_idx(images))
    (directory / "train-labels-idx1-ubyte").write_bytes(encode_idx(labels.astype(np.uint8)))


def _write_npz(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    np.savez(directory / "train.npz", X=images, y=labels)


def _write_pickle(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    (directory / "train.pkl").write_bytes(pickle.dumps({"X": images, "y": labels}))


def _write_cifar(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    (directory / "data_batch_1.bin").write_bytes(encode_cifar(images, labels))


def _write_matlab(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    scipy.io.savemat(directory / "train.mat", {"X": np.moveaxis(images, 0, 3), "y": labels})


def _write_norb(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    (directory / "training-dat.mat").write_bytes(encode_norb(images))
    (directory / "training-cat.mat").write_bytes(encode_norb(labels.astype(np.int32)))


def _write_stl10(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    images.tofile(directory / "train_X.bin")
    (labels + 1).astype(np.uint8).tofile(directory / "train_y.bin")


def _write_usps(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    row_format = " ".join(["%d", *(f"{index}:%.3f" for index in range(1, 257))])
    np.savetxt(directory / "usps", np.column_stack([labels + 1, images / 127.5 - 1]), row_format)


def _write_csv(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    np.savetxt(directory / "train.csv", np.column_stack([labels, images]), "%d", ",")


def _write_tfrecords(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    pairs = zip(images, labels, strict=True)
    records = ({"image_raw": image.tobytes(), "label": label} for image, label in pairs)
    write_tfrecord(directory / "train.tfrecords", records)


#: By format: the smaller image count, an image's shape as stored, and the writer.
FORMATS: dict[str, tuple[int, tuple[int, ...], Writer]] = {
    "IDX": (60_000, (28, 28), _write_idx),
    "npz": (60_000, (28, 28), _write_npz),
    "Pickle": (60_000, (28, 28), _write_pickle),
    "CIFAR": (50_000, (32, 32, 3), _write_cifar),
    "SVHN": (50_000, (32, 32, 3), _write_matlab),
    "smallNORB": (10_000, (2, 96, 96), _write_norb),
    "STL-10": (5_000, (3, 96, 96), _write_stl10),
    "USPS": (7_000, (256,), _write_usps),
    "Pixel CSV": (10_000, (784,), _write_csv),
    "TFRecords": (20_000, (28, 28), _write_tfrecords),
    "JPEG directory": (10_000, (32, 32, 3), _write_jpeg_files),
    "Zip of JPEG files": (10_000, (32, 32, 3), _write_zip),
}


def _write_dataset(name: str, count: int, directory: Path) -> None:
    _, shape, write = FORMATS[name]
    directory.mkdir()
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    write(directory, images, np.arange(count) % 5)


def _measure_formats() -> Iterator[list[object]]:
    for name, (count, _, _) in FORMATS.items():
        cells = []
        for size in (count, 10 * count):
            with tempfile.TemporaryDirectory() as directory:
                # In another process, as a command's peak memory starts at that of its parent.
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(_write_dataset, name, size, Path(directory, "set")).result()
                command = [*common.MAIN, "data", "--dataset", "./set", "--cache_dir", "cache"]
                seconds, peak_gigabytes, _ = common.measure_command(command, Path(directory))
            cells += [f"{seconds:.1f}", f"{peak_gigabytes:.2f}"]
        yield [name, f"{count:,}", *cells]


def main(turns: int) -> None:
    headers = ["Format", "Images", "Seconds", "Peak GB", "Ten times: seconds", "Peak GB"]
    common.print_table(headers, _measure_formats())
