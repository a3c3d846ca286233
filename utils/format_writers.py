"""Writing the formats that NumPy and Pillow do not write, from their descriptions."""

import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from capsnet.backend.startup import import_tensorflow


def encode_idx(array: np.ndarray) -> bytes:
    """Return the IDX file of a uint8 or int32 `array`."""
    dtype_code = {"uint8": 0x08, "int32": 0x0C}[array.dtype.name]
    header = struct.pack(f">HBB{array.ndim}I", 0, dtype_code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def encode_norb(array: np.ndarray) -> bytes:
    """Return the smallNORB file of a uint8 or int32 `array`."""
    magic = {"uint8": 0x1E3D4C55, "int32": 0x1E3D4C54}[array.dtype.name]
    sizes = [*array.shape, 1, 1][: max(3, array.ndim)]
    header = struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes)
    return header + array.astype(array.dtype.newbyteorder("<")).tobytes()


def encode_cifar(images: np.ndarray, *label_columns: Any) -> bytes:
    """Return the binary CIFAR batch of `images` [N, 32, 32, 3]."""
    planes = [images[..., channel].reshape(len(images), -1) for channel in range(3)]
    return np.column_stack([*label_columns, *planes]).astype(np.uint8).tobytes()


def write_tfrecord(
    path: str | Path, records: Iterable[Mapping[str, Any]], compression: str = ""
) -> Path:
    """Write `records`, whose values are bytes or integers, to `path`, and return it."""
    tf = import_tensorflow()

    def create_feature(value: Any) -> Any:
        if isinstance(value, bytes):
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=np.ravel(value).tolist()))

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            features = {key: create_feature(value) for key, value in record.items()}
            example = tf.train.Example(features=tf.train.Features(feature=features))
            writer.write(example.SerializeToString())
    return Path(path)
