"""IDX, the format of MNIST, Fashion-MNIST, KMNIST, EMNIST and QMNIST."""

import re
import string

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io import binary
from capsnet.data.io.files import DatasetFile, open_decompressed
from capsnet.data.raw import RawArrays, RawDataset
from capsnet.errors import UserError
from capsnet.utils.parse_errors import wrap_parse_errors
from capsnet.utils.text import format_truncated_list

_NAME = re.compile(
    r"(?P<prefix>(?P<set>.*?)(train|t10k|test|valid|val|)[-_.]?)(?P<role>images|labels)"
    r"[-_.]idx\d[-_.](ubyte|int)(\.gz)?"
)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the image and label files."""
    return [file for file in files if "idx" in file.name and _get_name_field(file, "role")]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read the image files in `files`, each with the label file beside it."""
    images = [file for file in files if _get_name_field(file, "role") == "images"]
    if not images:
        raise UserError(f"There are labels but no images: {format_truncated_list(files)}.")
    depth = min(len(file.parts) for file in images)
    images = [file for file in images if len(file.parts) == depth]
    datasets = {_get_dataset_key(file): file for file in images}
    if len(datasets) > 1:
        raise UserError(
            f"There are several datasets here: {format_truncated_list(datasets.values())}. "
            "Give the path of one, or a pattern such as 'DIRECTORY/emnist-letters-*'."
        )

    by_split: dict[str, DatasetFile] = {}
    for file in images:  # a file may be present both compressed and not
        by_split.setdefault(file.split or "train", file)
    splits = {split: _read_split(file) for split, file in by_split.items()}
    for file in files:
        if _get_dataset_key(file) in datasets and (file.split or "train") not in by_split:
            raise UserError(f"The images that go with {file} are missing.")
    return RawDataset(splits, _read_class_names(images[0]), validates_on_tail=True)


def _get_name_field(file: DatasetFile, field: str) -> str | None:
    match = _NAME.fullmatch(file.name)
    return match[field] if match else None


def _get_dataset_key(file: DatasetFile) -> tuple[tuple[str, ...], str | None]:
    return file.parts[:-1], _get_name_field(file, "set")


def _read_split(file: DatasetFile) -> RawArrays:
    images = _read_array(file)
    if images.ndim not in (3, 4):
        raise UserError(f"{file} does not hold images: its shape is {images.shape}.")
    stem = f"{_get_name_field(file, 'prefix')}labels"
    label_file = (
        file.find_sibling(f"{stem}-idx1-ubyte")
        or file.find_sibling(f"{stem}-idx2-int")  # QMNIST's
        or file.find_sibling(f"{stem}-idx1-int")
        or file.require_sibling(file.parts[-1].replace("images", "labels").replace("idx3", "idx1"))
    )
    labels = _read_array(label_file)
    if labels.ndim > 2 or len(labels) != len(images):
        raise UserError(
            f"{file} has {len(images):,} images, but {label_file} does not hold as many labels: "
            f"its shape is {labels.shape}."
        )
    if labels.ndim == 2:  # QMNIST follows the class with the writer's metadata
        labels = labels[:, 0]
    if file.name.startswith("emnist"):
        images = images.swapaxes(1, 2)
    labels = labels.astype(int) - 1 if _is_emnist_letters(file) else labels
    return RawArrays(file, images, labels, layout="nhw" if images.ndim == 3 else None)


def _read_array(file: DatasetFile) -> np.ndarray:
    with open_decompressed(file, "an IDX file") as stream:
        (magic,) = binary.read_integers(stream, ">u4", 1)
        dtype_code, axis_count = divmod(magic, 256)
        if dtype_code not in _DTYPES or not 1 <= axis_count <= 4:
            raise ValueError("its magic number is wrong")
        shape = binary.read_integers(stream, ">u4", axis_count)
        return binary.read_array(stream, file, _DTYPES[dtype_code], shape)


def _is_emnist_letters(file: DatasetFile) -> bool:
    return file.name.startswith("emnist-letters")


def _read_class_names(file: DatasetFile) -> list[str] | None:
    if _is_emnist_letters(file):
        return list(string.ascii_lowercase)
    if lines := binary.read_sibling_lines(file, f"{_get_name_field(file, 'set')}mapping.txt"):
        with wrap_parse_errors(f"The mapping file beside {file}", "EMNIST's"):
            return [chr(int(line.split()[-1])) for line in lines]
    return None
