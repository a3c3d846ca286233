"""The TIFF files that Pillow misreads: multi-band, multi-page, deep color and MinIsWhite."""

from typing import IO, Any

import numpy as np

from capsnet.data.images.header import ImageHeader, check_pixel_count
from capsnet.data.images.values import STORAGE_DTYPES, to_storage_dtype
from capsnet.data.io.extras import import_extra
from capsnet.errors import UserError
from capsnet.utils.shapes import format_shape

_MIN_IS_WHITE = 0
_NON_BAND_PHOTOMETRICS = (3, 5)  # palette and CMYK
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
# By orientation: the axes to flip, after any transposition.
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}


def read_tiff_header(stream: IO[bytes], name: str) -> ImageHeader:
    """Return the shape and dtype that `decode_tiff` gives for the file `name`."""
    import tifffile

    with tifffile.TiffFile(stream) as tiff:
        series = _get_series(tiff, name)
        height, width, bands = _orient_image(np.broadcast_to(False, series.shape), series).shape
        dtype = series.dtype.name
        return ImageHeader((height, width, bands), dtype if dtype in STORAGE_DTYPES else "float32")


def decode_tiff(stream: IO[bytes], name: str) -> np.ndarray:
    """Return the file `name` as [H, W, bands]. Each grayscale page is a band."""
    import tifffile

    with tifffile.TiffFile(stream) as tiff:
        series = _get_series(tiff, name)
        page = series.keyframe
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            import_extra("imagecodecs", "codecs", name)
        values = series.asarray()
        if page.photometric == _MIN_IS_WHITE:
            white = (1 << page.bitspersample) - 1 if values.dtype.kind == "u" else 1
            values = white - values
        return np.nan_to_num(to_storage_dtype(_orient_image(values, series)))


def _get_series(tiff: Any, name: str) -> Any:
    """Return the file's one image, without thumbnails and overviews."""
    if not tiff.series:
        raise ValueError("it has no pages")
    series, *others = sorted(tiff.series, key=lambda series: -series.keyframe.size)
    if any(other.keyframe.size == series.keyframe.size for other in others):
        raise UserError(f"{name} holds {len(tiff.series)} images. Save one image per file.")
    if len(series.shape) > 3 and sum(size > 1 for size in series.shape) > 3:
        raise UserError(
            f"{name} has the shape {format_shape(series.shape)}: several pages of several bands. "
            "Save one image per file."
        )
    if series.keyframe.photometric in _NON_BAND_PHOTOMETRICS:
        raise UserError(f"{name} is a multi-page or deep palette or CMYK TIFF. Save it as RGB.")
    check_pixel_count(series.shape, name)
    return series


def _orient_image(values: np.ndarray, series: Any) -> np.ndarray:
    """Return a view of `values` that is upright, with the bands last."""
    axes = series.axes
    for index in reversed(range(len(axes))):
        if values.shape[index] == 1 and axes[index] not in "YX":
            values, axes = values.squeeze(index), axes[:index] + axes[index + 1 :]
    if values.ndim == 2:
        values = values[..., None]
    elif not axes.startswith("YX") and not _has_bands_last(values.shape, axes):
        values = np.moveaxis(values, 0, 2)
    orientation = series.keyframe.tags.valueof("Orientation", 1)
    if orientation in _TRANSPOSED_ORIENTATIONS:
        values = values.swapaxes(0, 1)
    return np.flip(values, _FLIPPED_AXES.get(orientation, ()))


def _has_bands_last(shape: tuple[int, ...], axes: str) -> bool:
    """tifffile writes an array [H, W, bands] as H pages, on an axis Q of unknown meaning."""
    first, middle, last = shape
    return axes[0] == "Q" and middle != last and (first == middle or last < min(first, middle))
