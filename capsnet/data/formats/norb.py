"""smallNORB. Its files end in `.mat`, but are not MATLAB's."""

import re

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io import binary
from capsnet.data.io.files import DatasetFile, open_decompressed, select_one_per_split
from capsnet.data.raw import RawArrays, RawDataset
from capsnet.errors import UserError
from capsnet.utils import progress

CLASSES = ("animal", "human", "airplane", "truck", "car")
# For each angle: its column in an -info file, and the values that training may see.
_TRAINING_ANGLES = {"elevation": (1, (0, 1, 2)), "azimuth": (2, (30, 32, 34, 0, 2, 4))}
_INSTANCE_COLUMN = 0
_DTYPES = {0x1E3D4C55: "u1", 0x1E3D4C54: "<i4"}


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the -dat files, once each, as one may be present both compressed and not."""
    matches = [file for file in files if file.name.endswith(("-dat.mat", "-dat.mat.gz"))]
    return list({file.path.removesuffix(".gz"): file for file in matches}.values())


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read the stereo pairs as two channels. With the -info files, each toy is a group."""
    splits = {}
    for split, file in select_one_per_split(files).items():
        has_info = file.find_sibling(_get_sibling_name(file, "info")) is not None
        if not has_info and split == "train" and not options.ignores_groups:
            progress.log_warning(
                f"{_get_sibling_name(file, 'info')} is missing, so validation shares its toys "
                "with training, and overestimates the test accuracy."
            )
        splits[split] = _read_split(file, has_info)[0]
    return RawDataset(splits, CLASSES)


def read_novel_views(files: list[DatasetFile], angle: str) -> RawDataset:
    """Train on some values of `angle`, and test the other toys at the others.

    The test toys at the training values are the split "familiar".
    """
    column, values = _TRAINING_ANGLES[angle]
    splits = {}
    for split, file in select_one_per_split(files).items():
        whole, info = _read_split(file, has_info=True)
        assert whole.labels is not None and whole.groups is not None
        is_seen = np.isin(info[:, column], values)
        masks = {"test": ~is_seen, "familiar": is_seen} if split == "test" else {split: is_seen}
        for name, mask in masks.items():
            if not mask.any():
                raise UserError(f"{file} has no image at the {angle}s of the {name} split.")
            arrays = whole.images[mask], whole.labels[mask], whole.groups[mask]
            splits[name] = RawArrays(file, *arrays, ids=np.flatnonzero(mask), layout="nchw")
    return RawDataset(splits, CLASSES)


def _read_split(file: DatasetFile, has_info: bool) -> tuple[RawArrays, np.ndarray]:
    """Return the split in the -dat file `file`, and the rows of its -info file."""
    images = _read_array(file)
    labels = _read_array(file.require_sibling(_get_sibling_name(file, "cat")))
    if not has_info:
        return RawArrays(file, images, labels), np.zeros((0, 4), int)
    info = _read_array(file.require_sibling(_get_sibling_name(file, "info")))
    if not (labels.shape == (len(images),) and info.shape == (len(images), 4)):
        raise UserError(f"The -cat and -info files beside {file} are not for its images.")
    toys = np.char.add(f"{file.split} ", (10 * labels + info[:, _INSTANCE_COLUMN]).astype(str))
    return RawArrays(file, images, labels, toys), info


def _get_sibling_name(file: DatasetFile, kind: str) -> str:
    return re.sub(r"-dat\.mat(\.gz)?$", f"-{kind}.mat", file.name)


def _read_array(file: DatasetFile) -> np.ndarray:
    with open_decompressed(file, "a smallNORB file") as stream:
        magic, axis_count = binary.read_integers(stream, "<u4", 2)
        if magic not in _DTYPES or not 1 <= axis_count <= 4:
            raise ValueError("its magic number is wrong")
        sizes = binary.read_integers(stream, "<u4", max(3, axis_count))  # never fewer than three
        return binary.read_array(stream, file, _DTYPES[magic], sizes[:axis_count])
