"""Extract the bundled fashion-mnist-mini from Debian's dataset-fashion-mnist.

python -m utils.make_mini
"""

import gzip
from pathlib import Path

import numpy as np

import capsnet
from capsnet.config.options.data import DataOptions
from utils.format_writers import encode_idx

SOURCE_DIRECTORY = "/usr/share/datasets/fashion-mnist"
OUTPUT_DIRECTORY = Path(capsnet.__file__).parent / "data" / "fashion-mnist-mini"
IMAGES_PER_CLASS = {"train": 300, "test": 50}


def main() -> None:
    dataset = capsnet.data.read_dataset(DataOptions(dataset=SOURCE_DIRECTORY))
    for split, count in IMAGES_PER_CLASS.items():
        images, labels = dataset.splits[split].arrays()
        assert labels is not None
        by_class = [np.flatnonzero(labels == label)[:count] for label in np.unique(labels)]
        indices = np.sort(np.concatenate(by_class))
        prefix = "t10k" if split == "test" else split
        arrays = {"images-idx3": images[indices, ..., 0], "labels-idx1": labels[indices]}
        for name, array in arrays.items():
            contents = gzip.compress(encode_idx(array.astype(np.uint8)), mtime=0)
            (OUTPUT_DIRECTORY / f"{prefix}-{name}-ubyte.gz").write_bytes(contents)


if __name__ == "__main__":
    main()
