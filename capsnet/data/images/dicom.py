"""Single-frame DICOM files, read through pydicom.

CT and PET values have physical units, so they keep them, and the file's window is only the default
value range. Other modalities are on arbitrary scales that differ between devices, so each image is
mapped to 0..1 as a viewer shows it.
"""

import contextlib
import struct
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from capsnet.data.images.header import ImageHeader, check_pixel_count
from capsnet.data.images.values import UNIT_RANGE, ValueRange, rescale_values
from capsnet.data.io.extras import import_extra
from capsnet.errors import UserError

_MAX_HOUNSFIELD_INTERCEPT = -1000


def read_dicom_header(stream: IO[bytes], name: str) -> ImageHeader:
    """Return the shape and dtype that `decode_dicom` gives for the file `name`, and its window."""
    with _open_dicom(stream, name, stop_before_pixels=True) as dicom:
        shape = (dicom.Rows, dicom.Columns, 3 if _is_color(dicom) else 1)
        if _is_color(dicom):
            return ImageHeader(shape, "uint8" if dicom.BitsAllocated <= 8 else "uint16")
        window = _get_window(dicom) if _has_physical_units(dicom) else None
        if window and _is_inverted(dicom):
            total = sum(_get_full_range(dicom))
            window = total - window[1], total - window[0]
        return ImageHeader(shape, "float32", window)


def read_patient_id(path: str) -> str | None:
    """Return the PatientID of the DICOM file at `path`, if it has one."""
    with open(path, "rb") as stream, _open_dicom(stream, path, stop_before_pixels=True) as dicom:
        return str(dicom.get("PatientID") or "") or None


def decode_dicom(stream: IO[bytes], name: str) -> np.ndarray:
    """Return the file `name` as [H, W, 1 or 3], rescaled, and inverted if it is MONOCHROME1."""
    with _open_dicom(stream, name) as dicom:
        from pydicom import pixels

        values = dicom.pixel_array
        if dicom.PhotometricInterpretation == "PALETTE COLOR":
            colors = pixels.apply_color_lut(values, dicom)[..., :3]
            return (colors >> 8).astype(np.uint8) if colors.itemsize > values.itemsize else colors
        if _is_color(dicom):
            return values
        values = pixels.apply_modality_lut(values, dicom).astype("float32")[..., None]
        full_range = _get_full_range(dicom)
        if not _has_physical_units(dicom):
            window = _get_window(dicom) or full_range
            values = rescale_values(values, window, UNIT_RANGE, "float32").clip(0, 1)
            full_range = UNIT_RANGE
        return sum(full_range) - values if _is_inverted(dicom) else values


@contextlib.contextmanager
def _open_dicom(stream: IO[bytes], name: str, stop_before_pixels: bool = False) -> Iterator[Any]:
    pydicom = import_extra("pydicom", "dicom", name)
    errors = pydicom.errors.InvalidDicomError, pydicom.errors.BytesLengthException
    try:
        with warnings.catch_warnings(action="ignore"):  # about tags that do not conform
            dicom = pydicom.dcmread(stream, stop_before_pixels=stop_before_pixels)
        if (frame_count := int(dicom.get("NumberOfFrames") or 1)) > 1:
            raise UserError(f"{name} has {frame_count} frames. Save one frame per file.")
        check_pixel_count((dicom.Rows, dicom.Columns), name)
        yield dicom
    except (*errors, AttributeError, TypeError, RuntimeError, struct.error) as error:
        raise UserError(f"Cannot read the DICOM image {name}: {error}") from error


def _is_color(dicom: Any) -> bool:
    return not dicom.PhotometricInterpretation.startswith("MONOCHROME")


def _is_inverted(dicom: Any) -> bool:
    return dicom.PhotometricInterpretation == "MONOCHROME1"


def _has_physical_units(dicom: Any) -> bool:
    intercept = float(dicom.get("RescaleIntercept") or 0)
    return dicom.get("Modality") in ("CT", "PT") or intercept <= _MAX_HOUNSFIELD_INTERCEPT


def _get_window(dicom: Any) -> ValueRange | None:
    """Return the ends of the first linear window, by the formula of PS3.3 C.11.2.1.2."""
    values = dicom.get("WindowCenter"), dicom.get("WindowWidth")
    if any(value in (None, "") for value in values):
        return None
    center, width = (float(np.ravel(value)[0]) for value in values)
    return (center - width / 2, center + width / 2 - 1) if width > 1 else None


def _get_full_range(dicom: Any) -> ValueRange:
    """Return the range that the stored bits can hold, after the modality LUT."""
    if lookup_tables := dicom.get("ModalityLUTSequence"):
        return 0.0, 2.0 ** lookup_tables[0].LUTDescriptor[2] - 1
    levels = 2**dicom.BitsStored
    min_stored = -levels // 2 if dicom.PixelRepresentation else 0
    slope = float(dicom.get("RescaleSlope") or 1)
    intercept = float(dicom.get("RescaleIntercept") or 0)
    ends = [slope * stored + intercept for stored in (min_stored, min_stored + levels - 1)]
    return min(ends), max(ends)
