"""Files for TensorBoard's embedding projector."""

import io
import math
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

from capsnet.data.info import NO_LABEL, DatasetInfo
from capsnet.utils import atomic
from capsnet.visualization.grids import create_thumbnails, save_image_grid
from capsnet.visualization.previews import render_examples

_MAX_THUMBNAIL_SIDE = 32


def save_projector_files(
    run_path: Path,
    tensor_name: str,
    vectors: np.ndarray,
    examples: np.ndarray,
    labels: np.ndarray,
    info: DatasetInfo,
) -> None:
    """Write `projector_config.pbtxt` and `projector/` in `run_path`.

    Args:
        run_path: The directory that holds the event files.
        tensor_name: The embedding's name in TensorBoard.
        vectors: [count, ...], flattened to one embedding per example.
        examples: The raw examples [count, H, W, C], for the sprite image.
        labels: Their class indices, as in `Split.labels`.
        info: The dataset's specification.
    """
    config = ProjectorConfig()
    embedding = config.embeddings.add(
        tensor_name=tensor_name,
        tensor_path="projector/vectors.tsv",
        metadata_path="projector/labels.tsv",
    )
    buffer = io.StringIO()
    np.savetxt(buffer, vectors.reshape(len(vectors), -1), "%.4g", "\t")
    atomic.write_text(run_path / embedding.tensor_path, buffer.getvalue())
    names = (" + ".join(info.class_names[c] for c in row if c != NO_LABEL) for row in labels)
    lines = (" ".join(name.split()) or "-" for name in names)  # the projector skips blank lines
    atomic.write_text(run_path / embedding.metadata_path, "".join(f"{line}\n" for line in lines))

    # One at a time, as rendering makes a float32 copy.
    thumbnails = np.concatenate(
        [create_thumbnails(render_examples(x[None], info), _MAX_THUMBNAIL_SIDE) for x in examples]
    )
    _, height, width, _ = thumbnails.shape
    embedding.sprite.image_path = "projector/images.png"
    embedding.sprite.single_image_dim.extend([width, height])
    side = math.ceil(math.sqrt(len(examples)))
    save_image_grid(thumbnails, run_path / embedding.sprite.image_path, (side, side))
    atomic.write_text(run_path / "projector_config.pbtxt", text_format.MessageToString(config))
