"""Predicting on image files and array files, which are decoded exactly as training data is."""

import collections
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsnet.data.inputs import InputBatch, is_input_file, read_input_file
from capsnet.data.io.files import list_files
from capsnet.errors import UserError
from capsnet.inference.predictor import Predictor
from capsnet.utils import progress
from capsnet.visualization.grids import save_image_grid

_FILES_PER_TASK = 16
# Prefetching stops at this many tasks, or bytes on disk.
_MAX_PENDING_TASKS = 16
_MAX_PENDING_BYTES = 256 << 20
_ARRAY_INDEX = re.compile(r"(.*)\[(\d+)\]", re.DOTALL)


class Prediction(NamedTuple):
    """The result for one example.

    Attributes:
        id: Its file, followed by its index in brackets if the file holds an array of examples.
        scores: [classes].
        image_paths: The images written for it, by the name of their `ImageWriter`.
    """

    id: str
    scores: np.ndarray
    image_paths: dict[str, Path]


class ImageWriter:
    """Writes one PNG file per example, named after it. It never replaces a file.

    Args:
        name: The key in `Prediction.image_paths`.
        directory: The output directory.
        render: Maps a batch of examples and their scores to uint8 [count, height, width, 1 or 3].
    """

    def __init__(
        self, name: str, directory: Path, render: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> None:
        self.name = name
        self._directory = directory
        self._render = render
        self._stem_counts: collections.Counter[str] = collections.Counter()

    def write_batch(self, batch: InputBatch, scores: np.ndarray) -> list[Path]:
        """Render and save the examples of `batch`, and return their paths."""
        paths = []
        for example_id, image in zip(batch.ids, self._render(batch.images, scores), strict=True):
            paths.append(self._find_unused_path(example_id))
            save_image_grid(image[None], paths[-1])
        return paths

    def _find_unused_path(self, example_id: str) -> Path:
        match = _ARRAY_INDEX.fullmatch(example_id)
        stem = f"{Path(match[1]).stem}[{match[2]}]" if match else Path(example_id).stem
        while True:
            self._stem_counts[stem] += 1
            count = self._stem_counts[stem]
            path = self._directory / (f"{stem}.png" if count == 1 else f"{stem}-{count}.png")
            if not os.path.lexists(path):
                return path


def predict_files(
    predictor: Predictor,
    paths: Sequence[str],
    on_error: Callable[[UserError], None],
    writers: Sequence[ImageWriter] = (),
) -> Iterator[Prediction]:
    """Yield a prediction for each example in `paths`, in order.

    Args:
        predictor: The model.
        paths: Files, glob patterns, or directories, which are searched recursively.
        on_error: Called for each path that cannot be read. The others are still predicted.
        writers: The images to write for each example.
    """
    files = list(_expand_paths(paths, on_error))
    with progress.track_task("Predicting", len(files)) as task:

        def read_valid_files() -> Iterator[InputBatch]:
            for result in _prefetch_files(predictor, files):
                if isinstance(result, UserError):
                    on_error(result)
                else:
                    yield result
                task.advance()

        for batch in _regroup_examples(read_valid_files(), predictor.batch_size):
            scores = predictor.predict(batch.images)
            written = {writer.name: writer.write_batch(batch, scores) for writer in writers}
            for index, example_id in enumerate(batch.ids):
                image_paths = {name: images[index] for name, images in written.items()}
                yield Prediction(example_id, scores[index], image_paths)


def _expand_paths(paths: Sequence[str], on_error: Callable[[UserError], None]) -> Iterator[str]:
    for path in paths:
        if not os.path.isdir(path):
            yield from [path] if os.path.exists(path) else sorted(glob.glob(path)) or [path]
        elif files := [file.path for file in list_files(path) if is_input_file(file.path)]:
            yield from files
        else:
            on_error(UserError(f"{path} holds no images or arrays."))


def _prefetch_files(predictor: Predictor, files: list[str]) -> Iterator[InputBatch | UserError]:
    """Yield each file's examples. Threads decode the next files while the model runs."""

    def read_file(path: str) -> InputBatch | UserError:
        try:
            return read_input_file(path, predictor.dataset_info, predictor.resize)
        except UserError as error:
            return error
        except OSError as error:
            return UserError(f"Cannot read {path}: {error.strerror or error}.")

    pending: collections.deque[tuple[Future[list[InputBatch | UserError]], int]]
    pending = collections.deque()
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        for chunk in itertools.batched(files, _FILES_PER_TASK, strict=False):
            byte_count = sum(os.path.getsize(path) for path in chunk if os.path.isfile(path))
            pending.append((pool.submit(list, map(read_file, chunk)), byte_count))
            while len(pending) > _MAX_PENDING_TASKS or (
                len(pending) > 1 and sum(size for _, size in pending) > _MAX_PENDING_BYTES
            ):
                yield from pending.popleft()[0].result()
        while pending:
            yield from pending.popleft()[0].result()


def _regroup_examples(batches: Iterable[InputBatch], batch_size: int) -> Iterator[InputBatch]:
    examples = itertools.chain.from_iterable(
        zip(batch.ids, batch.images, strict=True) for batch in batches
    )
    for group in itertools.batched(examples, batch_size, strict=False):
        ids, images = zip(*group, strict=True)
        yield InputBatch(list(ids), np.stack(images))
