"""Loading splits of image files or records, through the cache."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from capsnet.config.options.data import DataOptions
from capsnet.data.assembly.loaded import LoadedSplit, LoadedSplits, check_equal_shapes
from capsnet.data.image_cache import (
    DecodedStream,
    PixelFormat,
    PixelFormatError,
    decode_stream,
    promote_dtypes,
)
from capsnet.data.images.decoding import read_image_header
from capsnet.data.images.header import ImageHeader
from capsnet.data.images.resizing import get_median_shape, get_target_shape
from capsnet.data.images.values import MAX_FRACTION, UINT16_RANGE, UNIT_RANGE, ValueRange
from capsnet.data.raw import SAMPLE_SIZE, RawStream
from capsnet.errors import UserError
from capsnet.utils.shapes import ImageShape


def load_streams(
    streams: Mapping[str, RawStream], options: DataOptions, shape: ImageShape | None
) -> LoadedSplits:
    """Decode `streams` at `shape`, or else at the shape that `options` and a sample give."""
    headers = _read_sample_headers(streams.values(), options)
    stored_shape = get_median_shape([header.shape for header in headers])
    dtype = promote_dtypes(header.dtype for header in headers)
    may_add_channels = shape is None and not options.grey
    while True:
        target = shape or get_target_shape(stored_shape, options)
        pixel_format = PixelFormat(target, dtype, may_add_channels)
        try:
            decoded = {name: decode_stream(s, pixel_format, options) for name, s in streams.items()}
            break
        except PixelFormatError as error:
            stored_shape = (*stored_shape[:2], max(stored_shape[2], error.channels))
            dtype = promote_dtypes([dtype, error.dtype])

    windows = {header.window for header in headers}
    value_range = _get_mixed_depth_range(decoded.values(), dtype)
    return LoadedSplits(
        {name: LoadedSplit(d.images, d.labels, d.keys) for name, d in decoded.items()},
        stored_shape,
        value_range or (windows.pop() if len(windows) == 1 else None),
    )


def _read_sample_headers(streams: Iterable[RawStream], options: DataOptions) -> list[ImageHeader]:
    headers = []
    array_origins: dict[ImageShape, str] = {}
    for stream in streams:
        sample = (
            stream.sample() if stream.sample else itertools.islice(stream.iterate(), SAMPLE_SIZE)
        )
        for name, image, _, _ in sample:
            if isinstance(image, np.ndarray):
                height, width, channels = image.shape
                headers.append(ImageHeader((height, width, channels), image.dtype.name))
                array_origins.setdefault(headers[-1].shape, name)
            else:
                headers.append(read_image_header(image, name, options.is_legacy))
    if not headers:
        raise UserError(f"{options.dataset} holds no images.")
    if not options.image_size:
        check_equal_shapes(array_origins)
    return headers


def _get_mixed_depth_range(decoded: Iterable[DecodedStream], dtype: str) -> ValueRange | None:
    """Return the range to which 8-bit files among deeper ones were scaled, if there are any."""
    maxima: dict[str, tuple[float, str]] = {}
    for stream in decoded:
        for source_dtype, (peak, name) in stream.maxima.items():
            maxima[source_dtype] = max(maxima.get(source_dtype, (peak, name)), (peak, name))
    if len(maxima) < 2:
        return None
    peaks = [peak for source_dtype, (peak, _) in maxima.items() if source_dtype != "uint8"]
    if "uint8" in maxima:
        full_range = UINT16_RANGE if dtype == "uint16" else UNIT_RANGE
        if all(1 / 16 < peak / full_range[1] <= MAX_FRACTION for peak in peaks):
            return full_range
    elif min(peaks) > max(peaks) / 16:
        return None
    files = ", but ".join(f"{name} is {source_dtype}" for source_dtype, (_, name) in maxima.items())
    raise UserError(
        f"The images are on different scales: {files}, with values up to {max(peaks):g}. "
        "Convert them to one bit depth."
    )
