"""HDF5 files, whose datasets are named arrays such as x_train or train/images."""

from typing import Any

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.files import DatasetFile
from capsnet.data.io.memory import check_fits_memory
from capsnet.data.layouts.named_arrays import read_named_arrays
from capsnet.data.raw import RawDataset
from capsnet.errors import UserError
from capsnet.utils.parse_errors import wrap_parse_errors


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the HDF5 files."""
    return [file for file in files if file.name.endswith((".h5", ".hdf5", ".hdf"))]


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read `files` as named arrays."""
    return read_named_arrays(files, load_hdf5_file, options)


def load_hdf5_file(file: DatasetFile) -> dict[str, np.ndarray]:
    """Return each dataset in `file` by its path. MATLAB's strings are decoded."""
    import h5py  # slow to import

    datasets: dict[str, Any] = {}

    def visit_node(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape is not None and not name.startswith("#"):
            datasets[name] = node

    def read_dataset(node: Any) -> np.ndarray:
        if node.external or node.is_virtual:
            raise UserError(f"{file} keeps '{node.name}' in other files. Save it as one file.")
        if h5py.check_ref_dtype(node.dtype):  # a MATLAB cell array
            cells = [read_dataset(opened[reference]) for reference in node[()].ravel()]
            return np.array([cell.item() if cell.size == 1 else cell.T for cell in cells]).T
        if node.attrs.get("MATLAB_class") == b"char":  # UTF-16 code units, a string per column
            return np.array(["".join(map(chr, codes)) for codes in node[()].T.tolist()])
        return np.asarray(node[()])

    with wrap_parse_errors(file, "an HDF5 file"), h5py.File(file.path, "r") as opened:
        try:
            opened.visititems(visit_node)  # which follows no link to another file
            check_fits_memory(file, sum(node.nbytes for node in datasets.values()))
            return {name: read_dataset(node) for name, node in datasets.items()}
        except (KeyError, RuntimeError, TypeError, AttributeError) as error:
            raise ValueError(error) from error
