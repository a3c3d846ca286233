"""Writing TensorBoard event files with TensorBoard's own protos, so on either backend."""

import io
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.image import metadata as image_metadata
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from capsnet.utils import atomic
from capsnet.visualization.grids import encode_image


class SummaryWriter:
    """Appends to a new event file in `directory`. Every write reaches the file at once."""

    def __init__(self, directory: Path) -> None:
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}.{os.getpid()}"
        self._path = directory / name
        self._write_event(file_version="brain.Event:2")

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        """Write each of `scalars` under its key."""
        values = [scalar_pb(tag, value).value[0] for tag, value in scalars.items()]
        self._write_event(step=step, summary=summary_pb2.Summary(value=values))

    def write_images(self, step: int, tag: str, images: np.ndarray) -> None:
        """Write uint8 `images` [count, height, width, 1 or 3]."""
        _, height, width, _ = images.shape
        summary = summary_pb2.Summary()
        summary.value.add(
            tag=tag,
            metadata=image_metadata.create_summary_metadata(None, None),
            tensor=make_tensor_proto([b"%d" % width, b"%d" % height, *map(encode_image, images)]),
        )
        self._write_event(step=step, summary=summary)

    def write_histograms(self, step: int, arrays: Mapping[str, np.ndarray]) -> None:
        """Write the histogram of each of `arrays` under its key."""
        values = [histogram_pb(tag, array).value[0] for tag, array in arrays.items()]
        self._write_event(step=step, summary=summary_pb2.Summary(value=values))

    def write_hyperparameters(self, run_name: str, settings: Mapping[str, Any]) -> None:
        """Write the row of the HParams tab. Settings that are None are omitted."""
        values = {name: _escape_surrogates(v) for name, v in settings.items() if v is not None}
        self._write_event(summary=hparams_pb(values, _escape_surrogates(run_name)))

    def _write_event(self, **fields: Any) -> None:
        record = io.BytesIO()
        event = event_pb2.Event(wall_time=time.time(), **fields)
        RecordWriter(record).write(event.SerializeToString())
        atomic.append_bytes(self._path, record.getvalue())


def _escape_surrogates(value: Any) -> Any:
    """A path may not be valid Unicode."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
