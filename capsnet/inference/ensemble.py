"""Ensembles of runs, and test-time augmentation."""

from collections.abc import Iterator, Sequence

import numpy as np

from capsnet.config.schema import Config
from capsnet.data.images.affine import apply_affine_transform
from capsnet.errors import UserError
from capsnet.inference.saved_run import SavedRun
from capsnet.runs.lookup import locate_run


def find_ensemble_members(config: Config, checkpoint: str) -> list[SavedRun]:
    """Open the runs in `--run a,b,c`, at `checkpoint`.

    A run's name may contain commas itself, so the longest prefix that names a run is taken first.
    """
    tokens, names = (config.run or "").split(","), []
    while tokens:
        prefixes = [",".join(tokens[:count]).strip() for count in range(len(tokens), 0, -1)]
        existing = (name for name in prefixes if name and _has_run(config.replace(run=name)))
        names.append(next(existing, prefixes[-1]))
        tokens = tokens[names[-1].count(",") + 1 :]
    configs = [config.replace(run=name) for name in names if name] or [config]
    return [SavedRun.find(member, checkpoint) for member in configs]


def _has_run(config: Config) -> bool:
    try:
        return locate_run(config).path.exists()
    except OSError:  # several joined names can exceed the file name length limit
        return False


class Ensemble:
    """Averages the scores of several runs, and optionally of augmented copies of each image.

    Args:
        members: The runs, which must have been trained on the same data.
        use_tta: Whether to apply test-time augmentation: two one-pixel translations, and
            horizontal flips for each run that was trained with them.

    Attributes:
        dataset_info: The input and output specification that the members share.
        class_names: One name per column of the scores.
        batch_size: The smallest of the members' batch sizes.

    Raises:
        UserError: If the runs have no classes, or were trained on different data.
    """

    def __init__(self, members: Sequence[SavedRun], use_tta: bool) -> None:
        first = members[0].metadata
        if not first.dataset_info.class_names:
            raise UserError(
                f"{members[0].run.path} has no classes, so there are no scores to average."
            )
        for other in members[1:]:
            # Otherwise one run's test images could be another's training images.
            is_same_data = other.metadata.data_fingerprint == first.data_fingerprint
            if other.metadata.dataset_info != first.dataset_info or not (
                is_same_data or other.has_other_dataset
            ):
                raise UserError(
                    f"{members[0].run.path} and {other.run.path} were not trained on the same data."
                )
        self._members = [(saved.create_predictor(), bool(saved.config.flip)) for saved in members]
        self._use_tta = use_tta
        self.dataset_info = first.dataset_info
        self.class_names = first.dataset_info.class_names
        self.batch_size = min(predictor.batch_size for predictor, _ in self._members)

    def predict(self, images: np.ndarray) -> np.ndarray:
        """Return the mean scores [count, classes] of `images` [count, height, width, channels]."""
        member_scores = [
            np.mean([predictor.predict(batch) for batch in self._augment_images(images, flip)], 0)
            for predictor, flip in self._members
        ]
        return np.mean(member_scores, 0)

    def _augment_images(self, images: np.ndarray, flip: bool) -> Iterator[np.ndarray]:
        yield images
        if self._use_tta:
            is_signal = self.dataset_info.is_signal
            fill = None if is_signal else self.dataset_info.value_range[0]
            shifted = [
                apply_affine_transform(images, shift=(step, 0 if is_signal else step), fill=fill)
                for step in (1, -1)
            ]
            yield from shifted
            if flip:
                yield from (batch[:, :, ::-1] for batch in (images, *shifted))
