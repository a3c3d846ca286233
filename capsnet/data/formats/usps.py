"""USPS digits in LIBSVM's text form: a label from 1 to 10, then `index:value` pairs."""

import re
import string

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.files import DatasetFile, read_decompressed
from capsnet.data.raw import RawArrays, RawDataset
from capsnet.utils.parse_errors import wrap_parse_errors

_SIDE = 16


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select usps and usps.t, compressed or not."""
    return [file for file in files if re.fullmatch(r"usps(\.t)?(\.bz2|\.gz)?", file.name)]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read `files`, mapping their values from -1..1 to 8 bits."""
    by_split = {"test" if ".t" in file.name else "train": file for file in files}
    return RawDataset(
        {split: _read_split(file) for split, file in by_split.items()}, list(string.digits)
    )


def _read_split(file: DatasetFile) -> RawArrays:
    lines = read_decompressed(file, "a USPS file").splitlines()
    images, labels = [], []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        with wrap_parse_errors(f"Line {number} of {file}", "USPS data"):
            label, *pairs = line.replace(b":", b" ").split()
            indices, values = np.array(pairs, float).reshape(-1, 2).T
            if not np.all((indices >= 1) & (indices <= _SIDE**2)):
                raise ValueError("a pixel index is out of range")
            image = np.zeros(_SIDE**2)  # an omitted pixel is 0, which is mid-gray
            image[indices.astype(int) - 1] = values
            labels.append(int(float(label)) - 1)
        images.append(np.rint((image + 1) * 127.5).clip(0, 255))
    return RawArrays(file, np.array(images, np.uint8).reshape(-1, _SIDE, _SIDE), np.array(labels))
