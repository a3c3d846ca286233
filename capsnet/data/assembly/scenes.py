"""Loading a hyperspectral scene as one patch per labeled pixel."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from capsnet.config.options.data import DataOptions
from capsnet.data.assembly.arrays import check_numeric_array
from capsnet.data.assembly.loaded import LoadedSplit, LoadedSplits
from capsnet.data.images.values import to_storage_dtype
from capsnet.data.keys import create_keys, hash_bytes, hash_images, join_hashes
from capsnet.data.labels import parse_label_array
from capsnet.data.raw import RawScene
from capsnet.errors import UserError
from capsnet.utils.shapes import ImageShape, format_shape

#: The defaults by `patch_split`. Translation would move the labeled pixel off the center. Erasing
#: keeps a model from memorizing the surroundings of its few training fields. On other fields, a
#: few confident errors dominate the loss, which would then select a barely trained checkpoint.
PATCH_SETTINGS: Mapping[str, Mapping[str, Any]] = {
    "spatial": {"shift": 0, "flip": True, "erasing": 1.0, "monitor": "balanced_accuracy"},
    "random": {"shift": 0, "flip": True, "erasing": 0.3},
}


class PatchImages:
    """The square patches of `cube` [H, W, bands] around `centers` [N, 2], copied only when read."""

    def __init__(self, cube: np.ndarray, centers: np.ndarray, side: int) -> None:
        padded = np.pad(cube, ((side // 2,), (side // 2,), (0,)), "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axis=(0, 1))
        self._patches = np.moveaxis(windows, 2, 4)
        self._centers = centers
        self.shape = (len(centers), side, side, cube.shape[2])

    def __getitem__(self, indices: Any) -> np.ndarray:
        rows, columns = self._centers[indices].T
        return np.ascontiguousarray(self._patches[rows, columns])


def load_scene(scene: RawScene, options: DataOptions, shape: ImageShape | None) -> LoadedSplits:
    """Return the patches of `scene` as a train split, at the side of `shape` or `patch_size`."""
    check_numeric_array(scene.cube, scene.origin)
    side = shape[0] if shape else options.patch_size
    patch_shape = (side, side, scene.cube.shape[2])
    if options.image_size or options.grey:
        raise UserError("A scene takes neither --image_size nor --grey. Give --patch_size.")
    if shape not in (None, patch_shape):
        raise UserError(
            f"The patches of {scene.origin} are {format_shape(patch_shape)}, unlike the run's."
        )
    if side % 2 == 0:
        raise UserError(f"--patch_size must be odd, so that a patch has a center, not {side}.")

    cube = to_storage_dtype(scene.cube)
    centers = np.argwhere(scene.label_map > 0)
    rows, columns = centers.T
    labels = parse_label_array(scene.label_map[rows, columns], len(centers), scene.origin)
    # A pixel is identified by its spectrum and position, and its patch depends on the whole cube.
    source_hashes = hash_images(np.column_stack([cube[rows, columns], centers]).astype("float32"))
    pixel_hashes = source_hashes ^ join_hashes([hash_bytes(np.ascontiguousarray(cube))])
    ids = np.array([f"{row}:{column}" for row, column in centers.tolist()], object)
    keys = create_keys(source_hashes, pixel_hashes, ids)
    split = LoadedSplit(PatchImages(cube, centers, side), labels, keys)
    return LoadedSplits({"train": split}, patch_shape)
