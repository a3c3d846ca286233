"""What a model needs to know about its dataset."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from capsnet.utils.shapes import ImageShape

UINT8_RANGE = (0.0, 255.0)
#: Pads the rows of a multi-label dataset's label array to equal length.
NO_LABEL = -1
#: In multi-label data, a class is predicted if its score exceeds this.
MULTILABEL_THRESHOLD = 0.5


@dataclass(frozen=True)
class DatasetInfo:
    """The input and output specification that a model is built for. It is stored with the run.

    Attributes:
        image_shape: (height, width, channels). A signal has the shape (1, length, channels).
        class_names: One name per class; empty if the data has no labels.
        labels_per_image: The number of columns of the label array.
        value_range: The input values that map to 0 and 1.
        is_multilabel: Whether an example has any number of labels, padded with `NO_LABEL`.
            Otherwise it has exactly `labels_per_image`.
        is_signal: Whether the examples are 1-D series.
        dtype: The dtype of the training images: uint8, uint16, int16 or float32.
        is_patch: Whether the examples are patches of a scene, labeled by their center pixel.
    """

    image_shape: ImageShape
    class_names: tuple[str, ...]
    labels_per_image: int = 1
    value_range: tuple[float, float] = UINT8_RANGE
    is_multilabel: bool = False
    is_signal: bool = False
    dtype: str = "uint8"
    is_patch: bool = False

    def get_crop_margins(self, crop: float) -> tuple[int, ...]:
        """Return the rows and columns on each edge outside the central fraction `crop`."""
        sides = self.image_shape[:2]
        return tuple(min(round(side * (1 - crop) / 2), (side - 1) // 2) for side in sides)

    def to_dict(self) -> dict[str, Any]:
        """Return the entries that `config.json` stores."""
        return {
            "image_shape": list(self.image_shape),
            "class_names": list(self.class_names),
            "labels_per_image": self.labels_per_image,
            "value_range": list(self.value_range),
            "multilabel": self.is_multilabel,
            "signal": self.is_signal,
            "dtype": self.dtype,
            "patch": self.is_patch,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. Formats 1 and 2 have only the first three entries."""
        return cls(
            tuple(stored["image_shape"]),
            tuple(stored["class_names"]),
            stored["labels_per_image"],
            tuple(stored.get("value_range", UINT8_RANGE)),
            stored.get("multilabel", False),
            stored.get("signal", False),
            stored.get("dtype", "uint8"),
            stored.get("patch", False),
        )


def normalize_values(images: Any, value_range: tuple[float, float]) -> Any:
    """Map `value_range` linearly to 0 and 1, without clipping.

    Args:
        images: A NumPy array of any numeric dtype, or a float32 tensor.
        value_range: The values that become 0 and 1.

    Returns:
        float32 values of the same shape.
    """
    min_value, max_value = value_range
    if isinstance(images, np.ndarray):
        images = images.astype("float32", copy=False)
    return (images - min_value if min_value else images) / (max_value - min_value)
