"""Decoding an image file, or a Pillow image, to an upright array at its full bit depth."""

import contextlib
import io
import logging
import struct
from collections.abc import Iterator
from compression import zlib
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from capsnet.data.images import dicom, tiff
from capsnet.data.images.header import MAX_PIXELS, ImageHeader, check_pixel_count
from capsnet.data.images.layout import apply_layout, infer_layout
from capsnet.data.images.values import get_file_range, rescale_values, to_storage_dtype
from capsnet.data.info import UINT8_RANGE
from capsnet.data.io.extras import import_extra
from capsnet.data.io.files import DatasetFile
from capsnet.data.io.npy import read_npy_stream
from capsnet.errors import UserError
from capsnet.utils.shapes import ImageShape

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".gif", ".webp", *DICOM_SUFFIXES),
)
# Listed, because Pillow opens some other formats by running a program.
_PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "PPM", "GIF", "WEBP")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_MIN_BLANK_LEVEL = 200  # an image with nothing darker is blank on white

# Pillow's own limit is below the resolution of a phone's camera.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MAX_PIXELS)
# It logs an error for each multi-band file that is then read through tifffile.
logging.getLogger("PIL.TiffImagePlugin").setLevel(logging.CRITICAL)


def is_image_file(file: DatasetFile) -> bool:
    """Return whether `file` has the suffix of an image format."""
    return file.name.endswith(IMAGE_SUFFIXES)


def read_image_header(source: str | bytes, name: str, is_legacy: bool = False) -> ImageHeader:
    """Return the shape and dtype that `decode_image` gives, from the header where possible."""
    with _open_image(source, name, is_legacy) as (decoder, stream, image):
        if decoder == "dicom":
            return dicom.read_dicom_header(stream, name)
        if decoder == "tiff":
            return tiff.read_tiff_header(stream, name)
        if image is None:
            height, width, channels = (values := _decode_npy(stream, name)).shape
            return ImageHeader((height, width, channels), values.dtype.name)
        width, height = image.size
        # Pillow transposes the size of a TIFF itself.
        orientation = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
        if orientation in _TRANSPOSED_ORIENTATIONS:
            width, height = height, width
        dtype = "uint16" if decoder == "png16" else "uint8" if is_legacy else _get_dtype(image)
        return ImageHeader((height, width, 1 if _is_gray(image) else 3), dtype)


def decode_image(
    source: str | bytes, name: str, shape: ImageShape | None = None, is_legacy: bool = False
) -> np.ndarray:
    """Decode an image file. Training and prediction both call this.

    Args:
        source: The file's path or contents.
        name: Its location, for error messages.
        shape: The shape that it will be resized to. A far larger JPEG is decoded at a lower scale.
        is_legacy: Whether to decode it to 8 bits, as runs of formats 1 and 2 did.

    Returns:
        [H, W, C] in one of `STORAGE_DTYPES`, as a viewer shows it, with every band.
    """
    with _open_image(source, name, is_legacy) as (decoder, stream, image):
        if decoder == "dicom":
            return dicom.decode_dicom(stream, name)
        if decoder == "tiff":
            return tiff.decode_tiff(stream, name)
        if decoder == "png16":
            return _decode_deep_png(stream, name)
        if image is None:
            return _decode_npy(stream, name)
        if shape:
            image.draft(None, (2 * max(shape[:2]),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        if is_legacy:
            values = _convert_pixels(image, background="white")
            return rescale_values(values, get_file_range(values), UINT8_RANGE, np.uint8)
        if image.format == "TIFF" and image.mode in ("RGBA", "LA"):
            # Writers mark a fourth band as alpha by default, so the values decide.
            bands = np.asarray(image)
            is_alpha = np.isin(bands[..., -1], (0, 255)).mean() > 0.5
            if not is_alpha or (shape and shape[2] == bands.shape[2]):
                return bands
        return _convert_pixels(image)


def decode_pillow_image(image: Image.Image, shape: ImageShape | None = None) -> np.ndarray:
    """Like `decode_image`, for an open image, which is not modified."""
    path = getattr(image, "filename", "")
    if path and getattr(image, "tile", None) and image.tell() == 0:  # its pixels are not loaded yet
        return decode_image(str(path), str(path), shape)
    return _convert_pixels(ImageOps.exif_transpose(image))


@contextlib.contextmanager
def _open_image(
    source: str | bytes, name: str, is_legacy: bool
) -> Iterator[tuple[str, IO[bytes], Image.Image | None]]:
    """Yield the name of the decoder to use, the open file, and the image if Pillow opened it."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as stream:
            decoder, image = _select_decoder(stream, is_legacy)
            if image is not None:
                check_pixel_count(image.size, name)
            if decoder != "pillow":
                stream.seek(0)
            yield decoder, stream, image
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(f"{name} is over the limit of {MAX_PIXELS:,} pixels.") from None
    except UnidentifiedImageError:
        raise UserError(f"{name} is corrupt or not an image.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read the image {name}: {cause}.") from error
    except (struct.error, zlib.error, IndexError, KeyError) as error:
        raise UserError(f"{name} is corrupt: {error}.") from error


def _select_decoder(stream: IO[bytes], is_legacy: bool) -> tuple[str, Image.Image | None]:
    start = stream.read(132)
    stream.seek(0)
    if start[128:] == b"DICM":
        return "dicom", None
    if start.startswith(b"\x93NUMPY"):
        return "npy", None
    try:
        image = Image.open(stream, formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        if start.startswith(_TIFF_SIGNATURES):
            return "tiff", None
        raise
    if not is_legacy and image.format == "TIFF" and not _is_pillow_tiff(image):
        return "tiff", None
    is_deep_png = image.format == "PNG" and start[24] == 16 and _get_dtype(image) == "uint8"
    return "png16" if is_deep_png and not is_legacy else "pillow", image


def _is_pillow_tiff(image: Image.Image) -> bool:
    """Return whether Pillow gives every page, band and bit of the TIFF `image`."""
    tags = image.tag_v2  # type: ignore[attr-defined]
    band_count = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    if getattr(image, "is_animated", False) or band_count != len(image.getbands()):
        return False
    if max(tags.get(ExifTags.Base.BitsPerSample, (1,))) <= 8:
        return image.mode != "RGBX"
    is_min_is_black = tags.get(ExifTags.Base.PhotometricInterpretation) == 1
    return band_count == 1 and is_min_is_black and image.mode != "I"


def _is_gray(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L"


def _get_dtype(image: Image.Image) -> str:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "TIFF")):
        return "uint16"
    return "float32" if image.mode in ("I", "F") else "uint8"


def _convert_pixels(image: Image.Image, background: str | None = None) -> np.ndarray:
    """Return `image` as gray or RGB [H, W, C], composited on `background` if it is transparent."""
    if image.mode[0] in "IF":
        return np.nan_to_num(np.asarray(image)).astype(_get_dtype(image))[..., None]
    mode = "L" if _is_gray(image) else "RGB"
    if image.has_transparency_data:
        image = image.convert("RGBA")
        composite = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        if background is None and _is_light_glyph(image, composite):
            composite = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
        image = composite
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _is_light_glyph(image: Image.Image, on_white: Image.Image) -> bool:
    """Return whether the RGBA `image` has visible content that vanishes on white."""
    is_blank = np.asarray(on_white).min() >= _MIN_BLANK_LEVEL
    return bool(is_blank and np.ptp(np.asarray(image.getchannel("A"))) > 0)


def _decode_deep_png(stream: IO[bytes], name: str) -> np.ndarray:
    """Decode 16-bit color or gray with alpha, which Pillow would reduce to 8 bits."""
    values = import_extra("imagecodecs", "codecs", name).png_decode(stream.read())
    if values.shape[2] == 3:
        return values
    colors, opacity = values[..., :-1], values[..., -1:] / np.float32(65535)
    # On black, because the white level of data with fewer than 16 bits is unknown.
    return np.rint(colors * opacity).astype(np.uint16)


def _decode_npy(stream: IO[bytes], name: str) -> np.ndarray:
    """Decode an `.npy` file that holds one image or one signal."""
    example = read_npy_stream(stream, name)[None]
    if example.dtype.kind not in "biuf" or not np.isfinite(example).all():
        raise UserError(f"{name} holds values that are not finite numbers.")
    layout = "nl" if example.ndim == 2 else infer_layout(example, name)
    return to_storage_dtype(apply_layout(example, layout, name)[0])
