"""Loading splits that are held in memory as arrays."""

import hashlib
import math
from collections.abc import Mapping

import numpy as np

from capsnet.config.options.data import DataOptions
from capsnet.data import image_cache, legacy
from capsnet.data.assembly.loaded import LoadedSplit, LoadedSplits, check_equal_shapes
from capsnet.data.dataset import Images
from capsnet.data.images.layout import apply_layout, infer_layout
from capsnet.data.images.resizing import (
    get_median_shape,
    get_target_shape,
    is_signal_shape,
    resize_image,
)
from capsnet.data.images.values import (
    MAX_FRACTION,
    STORAGE_DTYPES,
    fit_value_range,
    get_display_range,
    has_integer_values,
    rescale_values,
)
from capsnet.data.info import UINT8_RANGE
from capsnet.data.keys import create_keys, hash_groups, hash_images
from capsnet.data.labels import parse_label_array
from capsnet.data.raw import RawArrays, RawExample, RawStream
from capsnet.errors import UserError
from capsnet.utils.shapes import ImageShape

_MIN_8_BIT_PEAK = 64  # smaller integers, such as 0 to 16, are on a scale of their own
_MAX_SCALE_RATIO = 30
_MIN_EXAMPLES_TO_COMPARE = 10


def load_arrays(
    splits: Mapping[str, RawArrays], options: DataOptions, shape: ImageShape | None
) -> LoadedSplits:
    """Convert `splits` to `shape`, or else to the shape that `options` and the data give."""
    stored = _apply_layouts(splits, options)
    origins = {(x.shape[1], x.shape[2], x.shape[3]): splits[n].origin for n, x in stored.items()}
    if not options.image_size:
        check_equal_shapes(origins)
    stored_shape = get_median_shape([images.shape[1:] for images in stored.values()])
    target = shape or get_target_shape(stored_shape, options)
    if options.is_legacy:
        converted = legacy.convert_to_uint8(stored, options.dataset)
    else:
        converted = _unify_dtypes(stored, splits, is_signal_shape(stored_shape))

    loaded = {}
    for name, split in splits.items():
        images = _resize_images(converted[name], split.origin, target, options)
        pixel_hashes = hash_images(images)
        is_unchanged = images.shape == stored[name].shape and np.may_share_memory(
            converted[name], stored[name]
        )
        source_hashes = pixel_hashes if is_unchanged else hash_images(stored[name])
        count, labels, groups = len(source_hashes), None, None
        if split.labels is not None:
            labels = parse_label_array(split.labels, count, split.origin)
        if split.groups is not None:
            if split.groups.size != count:
                raise UserError(
                    f"{split.origin} has {count:,} images but {split.groups.size:,} groups."
                )
            groups = hash_groups(split.groups.ravel())
        keys = create_keys(source_hashes, pixel_hashes, split.ids, groups)
        loaded[name] = LoadedSplit(images, labels, keys)
    return LoadedSplits(loaded, stored_shape)


def check_numeric_array(images: np.ndarray, origin: object) -> None:
    """Raise a `UserError` unless `images` is a non-empty array of finite numbers."""
    if images.dtype.kind not in "biuf":
        raise UserError(f"The images in {origin} are not one array of numbers.")
    if images.size == 0:
        raise UserError(f"{origin} holds no images.")
    if images.dtype.kind == "f" and not np.isfinite([images.min(), images.max()]).all():
        raise UserError(f"{origin} has nan or infinite values. Replace or remove them.")


def _apply_layouts(splits: Mapping[str, RawArrays], options: DataOptions) -> dict[str, np.ndarray]:
    """Return each split as [N, H, W, C]. The first decides for the others of its shape."""
    layouts: dict[tuple[int, ...], str] = {}
    arrays = {}
    for name, split in splits.items():
        images, origin = split.images, split.origin
        check_numeric_array(images, origin)
        if options.is_legacy:
            layout = legacy.infer_legacy_layout(images)
        else:
            given = options.layout or (None if options.row_shape else split.layout)
            layout = given or layouts.get(images.shape[1:]) or ""
            layout = layout or infer_layout(images, origin, options.row_shape)
        layouts[images.shape[1:]] = layout
        arrays[name] = apply_layout(images, layout, origin, options.row_shape)
    return arrays


def _unify_dtypes(
    arrays: dict[str, np.ndarray], splits: Mapping[str, RawArrays], is_signal: bool
) -> dict[str, np.ndarray]:
    """Return `arrays` in one storage dtype, without loss."""
    extremes = {name: (float(x.min()), float(x.max())) for name, x in arrays.items()}
    is_8_bit = {
        name: not is_signal and min_value >= 0 and max_value <= 255 and has_integer_values(images)
        for (name, images), (min_value, max_value) in zip(
            arrays.items(), extremes.values(), strict=True
        )
    }
    peak = max(max_value for _, max_value in extremes.values())
    dtypes = {images.dtype.name for images in arrays.values()}
    if all(is_8_bit.values()) and peak >= (2 if dtypes == {"uint8"} else _MIN_8_BIT_PEAK):
        return {name: np.ascontiguousarray(images, np.uint8) for name, images in arrays.items()}

    fractions = [name for name in arrays if extremes[name][1] <= MAX_FRACTION]
    integers = [name for name in arrays if is_8_bit[name] and extremes[name][1] >= _MIN_8_BIT_PEAK]
    if fractions and integers:  # one split was divided by 255, and another was not
        scale = get_display_range(fit_value_range(arrays[fractions[0]]))
        arrays = arrays | {
            name: rescale_values(arrays[name], UINT8_RANGE, scale, "float32") for name in integers
        }
    dtype = dtypes.pop() if len(dtypes) == 1 and dtypes <= set(STORAGE_DTYPES[1:]) else "float32"
    converted = {name: np.ascontiguousarray(images, dtype) for name, images in arrays.items()}
    _check_equal_scales({splits[name].origin: images for name, images in converted.items()})
    return converted


def _check_equal_scales(arrays: Mapping[object, np.ndarray]) -> None:
    ranges = {
        origin: fit_value_range(images)
        for origin, images in arrays.items()
        if len(arrays) > 1 and len(images) >= _MIN_EXAMPLES_TO_COMPARE and np.ptp(images) > 0
    }
    widths = [max_value - min_value for min_value, max_value in ranges.values()]
    if widths and max(widths) > _MAX_SCALE_RATIO * min(widths):
        found = ", but ".join(f"{o} runs from {r[0]:g} to {r[1]:g}" for o, r in ranges.items())
        raise UserError(f"The splits are on different scales: {found}. Scale them alike.")


def _resize_images(
    images: np.ndarray, origin: object, shape: ImageShape, options: DataOptions
) -> Images:
    if images.shape[1:] == shape:
        return images
    if len(images) * math.prod(shape) * images.itemsize > image_cache.IN_MEMORY_BYTES:
        examples = (RawExample(str(origin), image) for image in images)
        stream = RawStream(origin, lambda: examples, hashlib.sha256(images.data).hexdigest())
        pixel_format = image_cache.PixelFormat(shape, images.dtype.name)
        return image_cache.decode_stream(stream, pixel_format, options).images
    resized = np.empty((len(images), *shape), images.dtype)
    for index, image in enumerate(images):
        resized[index] = resize_image(image, shape, options.resize)
    return resized
