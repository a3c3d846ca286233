"""Converting whatever a user passes for prediction to a model's input batch."""

import os
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.assembly.arrays import check_numeric_array
from capsnet.data.formats import pixel_csv, ucr
from capsnet.data.images.decoding import IMAGE_SUFFIXES, decode_image, decode_pillow_image
from capsnet.data.images.layout import FLAT, MAX_COLOR_CHANNELS, apply_layout
from capsnet.data.images.resizing import resize_image
from capsnet.data.images.values import (
    MAX_FRACTION,
    get_display_range,
    get_file_range,
    has_integer_values,
    rescale_values,
)
from capsnet.data.info import UINT8_RANGE, DatasetInfo
from capsnet.data.io.files import DatasetFile, create_single_file
from capsnet.data.io.npy import load_numpy_file
from capsnet.data.io.tables import TABLE_SUFFIXES
from capsnet.data.layouts.named_arrays import infer_role
from capsnet.data.raw import RawArrays
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.shapes import format_shape

_ARRAY_SUFFIXES = (".npy", ".npz", ".ts")
_MIN_UNDERSHOOT = -0.3  # of bicubic resizing
_MAX_BLACK_LEVEL = 16
_MAX_SCALE_RATIO = 100


class InputBatch(NamedTuple):
    """The examples of one file: an identifier for each, and the batch [N, H, W, C]."""

    ids: list[str]
    images: np.ndarray


def is_input_file(name: str) -> bool:
    """Return whether a file named `name` is an input when its directory is given."""
    return name.lower().endswith((*IMAGE_SUFFIXES, *_ARRAY_SUFFIXES))


def read_input_file(path: str, info: DatasetInfo, resize: str | None = None) -> InputBatch:
    """Read an image file, a NumPy file, or a `.ts`, `.tsv` or `.csv` file of rows.

    The arguments and the batch are as for `convert_inputs`. The id of an image is `path`, and that
    of an example in an array is like "path[3]" or "path[x_test][3]".
    """
    if not path.lower().endswith((*_ARRAY_SUFFIXES, *TABLE_SUFFIXES)):
        image = decode_image(path, path, info.image_shape)
        return InputBatch([path], _convert_decoded(image, path, info, resize))
    if not os.path.isfile(path):
        raise UserError(f"The file {path} does not exist.")
    arrays = _load_arrays(create_single_file(path), info)
    ids, batches = [], []
    for key, array in arrays.items():
        name = f"{path}[{key}]" if len(arrays) > 1 else path
        batches.append(_convert_array(array, name, info, resize))
        ids += [f"{name}[{index}]" for index in range(len(batches[-1]))]
    return InputBatch([path] if len(ids) == 1 else ids, np.concatenate(batches))


def convert_inputs(inputs: Any, info: DatasetInfo, resize: str | None = None) -> np.ndarray:
    """Convert images or signals to a model's input, as its training data was converted.

    Args:
        inputs: A path, a Pillow image, an array of one or many examples, or a list of any of
            these, in any size, gray or color. For a run on 8-bit images, integers run from 0 to
            255, and floats from 0 to 1 or from 0 to 255. For any other run, values are in the
            units of its training data, and an 8-bit image is mapped onto its value range.
        info: The model's specification.
        resize: The run's `--resize` mode.

    Returns:
        [N, *info.image_shape]: uint8 for a run on 8-bit images, else float32.
    """
    if isinstance(inputs, str | os.PathLike):
        return read_input_file(os.fspath(inputs), info, resize).images
    if isinstance(inputs, Image.Image):
        image = decode_pillow_image(inputs, info.image_shape)
        return _convert_decoded(image, "the image", info, resize)
    if isinstance(inputs, list | tuple) and inputs:
        if isinstance(inputs[0], str | os.PathLike | Image.Image):
            return np.concatenate([convert_inputs(item, info, resize) for item in inputs])
        if np.ndim(inputs[0]) >= (1 if info.is_signal else 2):  # their sizes may differ
            arrays = [np.asarray(item)[None] for item in inputs]
            if len({(array.shape, array.dtype) for array in arrays}) == 1:
                arrays = [np.concatenate(arrays)]
            return np.concatenate(
                [_convert_array(x, "the array", info, resize, True) for x in arrays]
            )
    return _convert_array(np.asarray(inputs), "the array", info, resize)


def _load_arrays(file: DatasetFile, info: DatasetInfo) -> dict[str, np.ndarray]:
    if file.name.endswith((".npy", ".npz")):
        arrays = load_numpy_file(file)
        if len(arrays) > 1:
            arrays = {k: x for k, x in arrays.items() if x.ndim > 1 and infer_role(k) != "labels"}
            arrays = {k: x for k, x in arrays.items() if infer_role(k) == "images"} or arrays
        if not arrays:
            raise UserError(f"{file} holds no images.")
        return arrays
    reader: Any = ucr if file.name.endswith(".ts") else pixel_csv
    record_shape = None if info.is_signal else format_shape(info.image_shape)
    splits: dict[str, RawArrays] = reader.read_files(
        [file], ReaderOptions(record_shape=record_shape)
    ).splits
    return {name: split.images for name, split in splits.items()}


def _convert_decoded(
    image: np.ndarray, name: str, info: DatasetInfo, resize: str | None
) -> np.ndarray:
    """Convert a decoded file [H, W, C], whose dtype gives its scale, to a batch of one."""
    if info.dtype != "uint8" and image.dtype == np.uint8:
        image = rescale_values(image, UINT8_RANGE, get_display_range(info.value_range), "float32")
    elif info.dtype != "uint8":
        _warn_of_other_scale(image, name, info)
    elif image.dtype != np.uint8:
        _, white = file_range = get_file_range(image)
        min_value, max_value = image.min(), image.max()
        is_black = 0 < max_value <= white * _MAX_BLACK_LEVEL / 255 and image.dtype.kind != "f"
        if is_black or max_value > MAX_FRACTION * white or min_value < _MIN_UNDERSHOOT * white:
            raise UserError(
                f"The values of {name} run from {min_value:g} to {max_value:g}, not 0 to "
                f"{white:g}, and the run was trained on 8-bit images. Convert it to 8 bits."
            )
        image = rescale_values(image, file_range, UINT8_RANGE, np.uint8)
    return _resize_batch(image[None], name, info, resize)


def _convert_array(
    array: np.ndarray, name: str, info: DatasetInfo, resize: str | None, is_batch: bool = False
) -> np.ndarray:
    if array.ndim > 0 and len(array) == 0:
        return np.zeros((0, *info.image_shape), "uint8" if info.dtype == "uint8" else "float32")
    if not is_batch and _is_single_example(array.shape, info):
        array = array[None]
    if not 2 <= array.ndim <= 4:
        raise UserError(f"Expected images, but {name} has the shape {array.shape}.")
    check_numeric_array(array, name)
    images = apply_layout(array, _infer_input_layout(array.shape, info), name, info.image_shape)
    if info.dtype == "uint8":
        return _resize_batch(_convert_to_uint8(images, name), name, info, resize)

    display_range = get_display_range(info.value_range)
    takes_fractions = not info.is_signal and 0 < display_range[1] <= MAX_FRACTION
    is_large = takes_fractions and images.min() >= 0 and MAX_FRACTION < images.max() <= 255
    if is_large and has_integer_values(images):
        images = rescale_values(images, UINT8_RANGE, display_range, "float32")
    _warn_of_other_scale(images, name, info)
    return _resize_batch(images, name, info, resize)


def _is_single_example(shape: tuple[int, ...], info: DatasetInfo) -> bool:
    height, width, channels = info.image_shape
    if info.is_signal:
        return len(shape) == 1 or (len(shape) == 2 and (channels > 1 or shape[1] == 1))
    if len(shape) == 2:
        return shape[1] != height * width * channels or shape == (height, width)
    if len(shape) != 3 or (channels == 1 and shape[1:] == (height, width)):
        return False
    return channels > MAX_COLOR_CHANNELS or shape[2] <= MAX_COLOR_CHANNELS


def _infer_input_layout(shape: tuple[int, ...], info: DatasetInfo) -> str:
    channels = info.image_shape[2]
    if len(shape) == 2:
        return "nl" if info.is_signal else FLAT
    if len(shape) == 3:
        return "nhw" if not info.is_signal else "nlc" if shape[2] == channels else "ncl"
    has_channels_first = shape[1] == channels or shape[1] <= MAX_COLOR_CHANNELS
    is_last = shape[3] == channels or shape[3] <= MAX_COLOR_CHANNELS >= channels
    return "nchw" if has_channels_first and not is_last else "nhwc"


def _convert_to_uint8(images: np.ndarray, name: str) -> np.ndarray:
    """Each image is scaled alone, so that its scores never depend on the others."""
    if images.dtype == np.uint8:
        return images
    min_value, max_value = images.min(), images.max()
    if not (min_value > _MIN_UNDERSHOOT and max_value < 256):
        raise UserError(
            f"The pixels of {name} run from {min_value:g} to {max_value:g}. "
            "Expected 0 to 255, or 0 to 1."
        )
    peaks = images.max(axis=(1, 2, 3), keepdims=True)
    scales = np.where((images.dtype.kind in "fb") & (peaks <= MAX_FRACTION), 255, 1)
    return np.rint(images * scales.astype("float32")).clip(0, 255).astype(np.uint8)


def _warn_of_other_scale(images: np.ndarray, name: str, info: DatasetInfo) -> None:
    min_value, max_value = float(images.min()), float(images.max())
    low, high = info.value_range
    is_disjoint = max_value < low or min_value > high
    ratio = (max_value - min_value) / (high - low)
    if is_disjoint or 0 < ratio < 1 / _MAX_SCALE_RATIO or ratio > _MAX_SCALE_RATIO:
        progress.log_warning(
            f"The values of {name} run from {min_value:g} to {max_value:g}, but the run's value "
            f"range is {low:g} to {high:g}. Give them in the units of its training data."
        )


def _resize_batch(
    images: np.ndarray, name: str, info: DatasetInfo, resize: str | None
) -> np.ndarray:
    if info.dtype != "uint8":
        images = images.astype("float32", copy=False)
    if images.shape[1:] == info.image_shape:
        return images
    is_fixed = info.is_patch or (info.is_signal and images.shape[1::2] != info.image_shape[::2])
    try:
        if is_fixed:
            raise UserError(f"The run takes {format_shape(info.image_shape)}.")
        return np.stack([resize_image(image, info.image_shape, resize) for image in images])
    except UserError as error:
        raise UserError(
            f"{name} has the shape {format_shape(images.shape[1:])}. {error}"
        ) from error
