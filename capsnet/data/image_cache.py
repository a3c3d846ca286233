"""Decoding a stream of images once, into a file of raw pixels that training reads."""

import contextlib
import itertools
import json
import math
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsnet.config.options.data import DataOptions
from capsnet.data.images.decoding import decode_image, read_image_header
from capsnet.data.images.resizing import resize_image
from capsnet.data.images.values import UINT16_RANGE, UNIT_RANGE, rescale_values
from capsnet.data.info import UINT8_RANGE
from capsnet.data.io.cache import check_disk_space, open_cache_entry
from capsnet.data.io.memory import check_fits_memory
from capsnet.data.io.outputs import PNG_MARKER, PNG_MARKER_BYTES
from capsnet.data.keys import ExampleKeys, create_keys, hash_bytes, hash_groups, join_hashes
from capsnet.data.labels import RawLabels, parse_label_list
from capsnet.data.raw import RawExample, RawStream
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.shapes import ImageShape

#: A larger split is read from disk. It is fixed, because the order of training depends on it.
IN_MEMORY_BYTES = 512 << 20
_CACHE_VERSION = 2
_CHUNK_BYTES = 32 << 20
_CHUNK_EXAMPLES = 512
_MIN_THREADED_PIXELS = 64 * 64  # for smaller images, threads only contend for the GIL


class PixelFormat(NamedTuple):
    """The shape and dtype of decoded images, and whether the channel count is only an estimate."""

    shape: ImageShape
    dtype: str
    may_add_channels: bool = False


class PixelFormatError(Exception):
    """An image has more channels, or a wider dtype, than a sample of the dataset had."""

    def __init__(self, channels: int, dtype: str) -> None:
        super().__init__(channels, dtype)
        self.channels, self.dtype = channels, dtype


class DecodedStream(NamedTuple):
    """A decoded split.

    Attributes:
        images: [N, H, W, C].
        labels: The labels as stored, if there are any.
        keys: What identifies each example.
        maxima: For each dtype that the files have: the largest value, and the file that has it.
            It is empty if the format is uint8.
    """

    images: np.ndarray | DiskImages
    labels: RawLabels | None
    keys: ExampleKeys
    maxima: dict[str, tuple[float, str]]


class DiskImages:
    """Images in a file of raw pixels. It is no memory map, whose pages would count as resident."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: str) -> None:
        self.shape = shape
        self._dtype = dtype
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __getitem__(self, indices: Any) -> np.ndarray:
        images = np.empty((np.size(indices), *self.shape[1:]), self._dtype)
        with self._lock:
            for image, index in zip(images, np.ravel(indices).tolist(), strict=True):
                self._file.seek(index * image.nbytes)
                if self._file.readinto(image) != image.nbytes:
                    raise IndexError(f"{self._file.name} has no image {index}.")
        return images.reshape(*np.shape(indices), *self.shape[1:])


def promote_dtypes(dtypes: Iterable[str]) -> str:
    """Return the dtype in which files of all the `dtypes` are kept."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    return "uint16" if distinct == {"uint8", "uint16"} else "float32"


def decode_stream(
    stream: RawStream, pixel_format: PixelFormat, options: DataOptions
) -> DecodedStream:
    """Decode `stream` to `pixel_format`, or read the result from the cache.

    Raises:
        PixelFormatError: If an image does not fit `pixel_format` without loss.
    """
    origin = os.path.abspath(str(stream.origin))
    key = (_CACHE_VERSION, origin, *pixel_format, options.resize or "stretch", options.is_legacy)

    def populate_entry(directory: Path) -> None:
        _write_entry(directory, stream, pixel_format, options)

    with open_cache_entry(options, key, stream.fingerprint, populate_entry) as directory:
        with np.load(directory / "examples.npz") as stored:
            columns = dict(stored)
        maxima = json.loads((directory / "maxima.json").read_text())
        shape = (len(columns["source_hashes"]), *pixel_format.shape)
        images: np.ndarray | DiskImages
        if (directory / "images").stat().st_size <= IN_MEMORY_BYTES:
            images = np.fromfile(directory / "images", pixel_format.dtype).reshape(shape)
        else:
            images = DiskImages(directory / "images", shape, pixel_format.dtype)

    labels = None
    if stream.labels is not None:
        labels = parse_label_list(stream.labels, stream.origin)
    elif "values" in columns:
        labels = RawLabels(columns["values"], columns["counts"], int(columns["classes"]) or None)
    groups = columns["groups"] if stream.groups is None else hash_groups(stream.groups)
    keys = create_keys(columns["source_hashes"], columns["pixel_hashes"], stream.ids, groups)
    return DecodedStream(images, labels, keys, maxima)


def _write_entry(
    directory: Path, stream: RawStream, pixel_format: PixelFormat, options: DataOptions
) -> None:
    image_bytes = math.prod(pixel_format.shape) * np.dtype(pixel_format.dtype).itemsize
    check_disk_space(directory, image_bytes * (stream.count or 0), stream.origin)
    labels: list[Any] = []
    hashes: dict[str, list[np.ndarray]] = {"source_hashes": [], "pixel_hashes": [], "groups": []}
    maxima: dict[str, tuple[float, str]] = {}

    def convert_example(example: RawExample) -> tuple[bytes, bytes, str, float]:
        return _convert_example(example, pixel_format, options)

    with (
        (directory / "images").open("wb") as output,
        ThreadPoolExecutor(min(options.num_threads, os.process_cpu_count() or 1)) as pool,
        progress.track_task(f"Decoding {stream.origin}", stream.count) as task,
    ):
        for chunk in _iter_chunks(stream.iterate(), image_bytes):
            check_disk_space(directory, image_bytes * len(chunk), stream.origin)
            apply = pool.map if _is_large(chunk[0]) else map
            pixels, source_hashes, dtypes, peaks = zip(*apply(convert_example, chunk), strict=True)
            output.write(b"".join(pixels))
            hashes["source_hashes"].append(join_hashes(source_hashes))
            hashes["pixel_hashes"].append(join_hashes(map(hash_bytes, pixels)))
            hashes["groups"].append(hash_groups([example.group for example in chunk]))
            labels += [example.label for example in chunk]
            if pixel_format.dtype != "uint8":
                for example, dtype, peak in zip(chunk, dtypes, peaks, strict=True):
                    maxima[dtype] = max(maxima.get(dtype, (-math.inf, "")), (peak, example.name))
            task.advance(len(chunk))
        output.flush()
        os.fsync(output.fileno())
    if not labels:
        raise UserError(f"{stream.origin} holds no images.")

    columns: dict[str, Any] = {name: np.concatenate(chunks) for name, chunks in hashes.items()}
    if parsed := parse_label_list(labels, stream.origin):
        columns |= {"values": parsed.values, "counts": parsed.counts}
        columns["classes"] = parsed.class_count or 0
    np.savez(directory / "examples.npz", **columns)
    (directory / "maxima.json").write_text(json.dumps(maxima))


def _convert_example(
    example: RawExample, pixel_format: PixelFormat, options: DataOptions
) -> tuple[bytes, bytes, str, float]:
    """Return the converted pixels, the source hash, and the source's dtype and largest value."""
    shape, dtype, may_add_channels = pixel_format
    if isinstance(example.image, np.ndarray):
        image = np.ascontiguousarray(example.image)
        source_hash = hash_bytes(image)
    else:
        data = _read_file(example) if isinstance(example.image, str) else example.image
        image = decode_image(data, example.name, shape, options.is_legacy)
        source_hash = hash_bytes(data)

    source_dtype, peak = dtype, 0.0
    if dtype != "uint8" or image.dtype != np.uint8:
        source_dtype, peak = image.dtype.name, float(image.max())
    has_more_channels = may_add_channels and image.shape[2] > shape[2]
    if has_more_channels or (source_dtype != dtype != promote_dtypes([source_dtype, dtype])):
        raise PixelFormatError(image.shape[2], source_dtype)
    if source_dtype == "uint8" != dtype:
        full_range = UINT16_RANGE if dtype == "uint16" else UNIT_RANGE
        image = rescale_values(image, UINT8_RANGE, full_range, dtype)
    try:
        image = resize_image(image.astype(dtype, copy=False), shape, options.resize)
    except UserError as error:
        raise UserError(f"{example.name} is unlike the other images. {error}") from error
    return image.tobytes(), source_hash, source_dtype, peak


def _read_file(example: RawExample) -> bytes:
    try:
        with open(str(example.image), "rb", buffering=0) as file:
            check_fits_memory(example.name, os.fstat(file.fileno()).st_size)
            data = file.readall()
    except OSError as error:
        raise UserError(f"Cannot read the image {example.name}: {error.strerror}.") from error
    if PNG_MARKER in data[:PNG_MARKER_BYTES]:
        raise UserError(f"{example.name} is an output of capsnet. Move it out of the dataset.")
    return data


def _is_large(example: RawExample) -> bool:
    if isinstance(example.image, np.ndarray):
        return math.prod(example.image.shape[:2]) > _MIN_THREADED_PIXELS
    with contextlib.suppress(UserError):  # which decoding raises again
        header = read_image_header(example.image, example.name)
        return math.prod(header.shape[:2]) > _MIN_THREADED_PIXELS
    return False


def _iter_chunks(examples: Iterable[RawExample], image_bytes: int) -> Iterator[list[RawExample]]:
    examples = iter(examples)
    for first in examples:
        source = first.image
        source_bytes = source.nbytes if isinstance(source, np.ndarray) else len(source)
        count = min(_CHUNK_EXAMPLES, _CHUNK_BYTES // max(image_bytes, source_bytes))
        yield [first, *itertools.islice(examples, count)]
