"""The format readers. A new one is a module with the functions of `Format`, listed in `FORMATS`."""

from typing import Protocol

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.formats import (
    cifar,
    hdf5,
    idx,
    image_directory,
    matlab,
    norb,
    numpy_files,
    parquet,
    pickled,
    pixel_csv,
    stl10,
    tfrecords,
    ucr,
    usps,
)
from capsnet.data.io.files import DatasetFile
from capsnet.data.raw import RawDataset


class Format(Protocol):
    """A module that reads one format."""

    def select_files(self, files: list[DatasetFile]) -> list[DatasetFile]:
        """Return those of a dataset's `files` that are in this format."""

    def read_files(self, files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
        """Read the `files` that `select_files` returned."""


#: The first format that selects a file reads the dataset.
FORMATS: dict[str, Format] = {
    "IDX": idx,
    "CIFAR": cifar,
    "smallNORB": norb,
    "STL-10": stl10,
    "USPS": usps,
    "TFRecords": tfrecords,
    "image files": image_directory,
    "MATLAB": matlab,
    "NumPy": numpy_files,
    "pickle": pickled,
    "parquet": parquet,
    "UCR .ts": ucr,
    "CSV rows": pixel_csv,
    "HDF5": hdf5,
}
