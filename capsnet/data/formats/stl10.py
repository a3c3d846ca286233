"""STL-10's labeled binary files."""

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io import binary
from capsnet.data.io.files import DatasetFile, select_one_per_split
from capsnet.data.raw import RawArrays, RawDataset

CLASSES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select train_X.bin and test_X.bin."""
    return [file for file in files if file.name in ("train_x.bin", "test_x.bin")]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read the column-major images in `files`, each with the label file beside it."""
    splits = {split: _read_split(file) for split, file in select_one_per_split(files).items()}
    return RawDataset(splits, CLASSES)


def _read_split(file: DatasetFile) -> RawArrays:
    images_NCWH = binary.read_records(file, 3 * 96 * 96, "an STL-10 file").reshape(-1, 3, 96, 96)
    label_file = file.require_sibling(file.name.replace("_x", "_y"))
    labels = binary.read_records(label_file, 1, "an STL-10 file").astype(int) - 1
    return RawArrays(file, images_NCWH.transpose(0, 3, 2, 1), labels)
