"""Pickles of dictionaries such as `{"X": images, "y": labels}`."""

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.files import DatasetFile
from capsnet.data.io.safe_pickle import load_pickled_dict
from capsnet.data.layouts.named_arrays import read_named_arrays
from capsnet.data.raw import RawDataset

_SUFFIXES = (".pkl", ".pickle", ".p", ".pkl.gz", ".pickle.gz")


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the pickles."""
    return [file for file in files if file.name.endswith(_SUFFIXES)]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read `files` as named arrays, without running code from them."""
    return read_named_arrays(files, load_pickled_dict, options)
