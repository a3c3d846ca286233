"""NumPy's `.npz` files, and sets of `.npy` files such as x_train.npy and y_train.npy."""

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.files import DatasetFile
from capsnet.data.io.npy import load_numpy_file
from capsnet.data.layouts.named_arrays import read_named_arrays
from capsnet.data.raw import RawDataset


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the `.npz` and `.npy` files."""
    return [file for file in files if file.name.endswith((".npz", ".npy"))]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read `files` as named arrays."""
    return read_named_arrays(files, load_numpy_file, options)
