"""Data augmentation. NumPy samples the parameters, and `keras.ops` applies them on the device.

The parameters depend only on the seed and the step, so a run is the same on every backend and
device count, and after a resume.
"""

import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.config.options.training import AugmentationOptions
from capsnet.data.images.affine import compute_affine_matrices, gather_pixels, resample_bilinear
from capsnet.data.info import DatasetInfo

_MAX_BRIGHTNESS = 63 / 255
_CONTRAST_RANGE = (0.2, 1.8)
_ERASED_SIDE_RANGE = (0.15, 0.5)  # as fractions of the image's sides


def sample_augmentation(
    options: AugmentationOptions,
    info: DatasetInfo,
    count: int,
    seed: int,
    step: int,
    is_enabled: bool = True,
    crop: float = 1.0,
) -> dict[str, np.ndarray]:
    """Sample the parameters of each transform that `options` enables.

    Args:
        options: The transforms and their ranges.
        info: Gives the image shape. A signal is translated and zoomed along its length only.
        count: The number of images.
        seed: The run's seed.
        step: The training step.
        is_enabled: If false, the parameters are those of the identity.
        crop: The fraction of each side that the model reads. A random window of that size is
            moved to the center.

    Returns:
        float32 arrays with `count` rows, by transform name, for `apply_augmentation`.
    """
    random = np.random.default_rng([seed, step, 1])
    size = np.array(info.image_shape[:2])
    vertical = 0 if info.is_signal else 1
    strength = float(is_enabled)
    parameters = {}
    if options.flip and info.is_patch:  # seen from above, so no direction is special
        parameters["symmetry"] = strength * (random.random((count, 3)) < 0.5)
    elif options.flip:
        parameters["flip"] = strength * (random.random(count) < 0.5)
    if options.random_brightness or options.random_contrast:
        offsets = random.uniform(-_MAX_BRIGHTNESS, _MAX_BRIGHTNESS, count)
        factors = random.uniform(*_CONTRAST_RANGE, count)
        parameters["brightness"] = offsets * (strength * options.random_brightness)
        parameters["contrast"] = factors ** (strength * options.random_contrast)
    if options.rotation or options.zoom:
        degrees = random.uniform(-1, 1, count) * (options.rotation or 0) * vertical
        zoom = random.uniform(-1, 1, (count, 2)) * (options.zoom or 0) * [1, vertical]
        parameters["affine"] = compute_affine_matrices(
            (count, *size), strength * degrees, 1 + strength * zoom
        )
    if options.shift:
        shifts = random.integers(0, 2 * options.shift + 1, (2, count)).T - options.shift
        parameters["shift"] = strength * shifts * [vertical, 1]
    if options.erasing and info.is_patch:
        is_erased = strength * (random.random((count, 1)) < options.erasing)
        insets = is_erased * random.integers(0, size[0] // 2, (count, 4), endpoint=True)
        parameters["context_box"] = np.hstack([insets[:, :2], size - 1 - insets[:, 2:]])
    elif options.erasing:
        is_erased = strength * (random.random((count, 1)) < options.erasing)
        box_size = np.ceil(random.uniform(*_ERASED_SIDE_RANGE, (count, 2)) * size)
        start = np.floor(random.random((count, 2)) * (size - box_size + 1))
        parameters["erased_box"] = np.hstack([start, start + box_size * is_erased])
        parameters["erased_value"] = random.random(count)
    if options.noise:
        noise = random.standard_normal((count, *info.image_shape), np.float32)
        parameters["noise"] = noise * (strength * options.noise)
    if any(margins := info.get_crop_margins(crop)):
        parameters["crop"] = strength * random.integers(
            np.negative(margins), margins, (count, 2), endpoint=True
        )
    return {name: values.astype("float32") for name, values in parameters.items()}


def apply_augmentation(images: Tensor, parameters: dict[str, Tensor], info: DatasetInfo) -> Tensor:
    """Apply the result of `sample_augmentation` to images [count, height, width, channels].

    Returns:
        float32 images in the same units. Pixels that come into view are black; a signal's
        ends are extended.
    """
    x = ops.cast(images, "float32")
    min_value, max_value = info.value_range
    fill = None if info.is_signal else min_value
    rows, columns = np.indices(x.shape[1:3], "float32", sparse=True)
    # Each parameter's last axes then broadcast against [height, width].
    per_pixel = {name: values[..., None, None] for name, values in parameters.items()}

    if "crop" in parameters:  # the edge is extended, so that only the window's content changes
        row_shift, column_shift = ops.unstack(per_pixel["crop"], axis=1)
        x = gather_pixels(x, row_shift + rows, column_shift + columns, None)
    if "flip" in parameters:
        x = ops.where(per_pixel["flip"][..., None] > 0, ops.flip(x, 2), x)
    if "symmetry" in parameters:
        flips_rows, flips_columns, transposes = ops.unstack(per_pixel["symmetry"] > 0, axis=1)
        row = ops.where(flips_rows, rows[::-1], rows)
        column = ops.where(flips_columns, columns[:, ::-1], columns)
        x = gather_pixels(
            x, ops.where(transposes, column, row), ops.where(transposes, row, column), None
        )
    if "context_box" in parameters:  # it contains the labeled pixel, and its edges are extended
        top, left, bottom, right = ops.unstack(per_pixel["context_box"], axis=1)
        row = ops.minimum(ops.maximum(rows, top), bottom)
        x = gather_pixels(x, row, ops.minimum(ops.maximum(columns, left), right), None)
    if "contrast" in parameters:
        mean = ops.mean(x, (1, 2, 3), keepdims=True)
        offset = per_pixel["brightness"][..., None] * (max_value - min_value)
        x = (x - mean) * per_pixel["contrast"][..., None] + mean + offset
        x = ops.clip(x, min_value, max_value)
    if "affine" in parameters:
        x = resample_bilinear(x, parameters["affine"], fill)
    if "shift" in parameters:
        row_shift, column_shift = ops.unstack(per_pixel["shift"], axis=1)
        x = gather_pixels(x, row_shift + rows, column_shift + columns, fill)
    if "erased_box" in parameters:
        top, left, bottom, right = ops.unstack(per_pixel["erased_box"], axis=1)
        is_erased = (top <= rows) & (bottom > rows) & (left <= columns) & (right > columns)
        value = min_value + per_pixel["erased_value"] * (max_value - min_value)
        x = ops.where(is_erased[..., None], value[..., None], x)
    if "noise" in parameters:
        x += parameters["noise"] * (max_value - min_value)
    return x
