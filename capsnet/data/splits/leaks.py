"""Finding the examples that leak between given splits, or from a warm start's parent."""

import numpy as np

from capsnet.data.dataset import Dataset
from capsnet.data.keys import NO_GROUP, ExampleKeys
from capsnet.data.splits.assignments import EXCLUDED, TEST, TRAIN, VALID
from capsnet.errors import UserError
from capsnet.utils import progress

_MAX_SEEN_BENCHMARK_FRACTION = 0.01


def count_duplicates_across_splits(dataset: Dataset) -> int:
    """Return the number of validation and test images that are also in the train split."""
    if "train" not in dataset.splits:
        return 0
    training_hashes = dataset.splits["train"].keys.pixel_hashes
    held_out = [split for name, split in dataset.splits.items() if name in ("valid", "test")]
    return sum(int(np.isin(split.keys.pixel_hashes, training_hashes).sum()) for split in held_out)


def exclude_leaks(codes: np.ndarray, keys: ExampleKeys, code: int) -> None:
    """Exclude each example of the split `code` that shares an image or a group with a later one.

    Args:
        codes: The split of each example, which is updated.
        keys: Their keys.
        code: `TRAIN`, which yields to both other splits, or `VALID`, which yields to `TEST`.
    """
    is_member, is_held_out = codes == code, (codes > code) & (codes <= TEST)
    name, others = ("training", "test or validation") if code == TRAIN else ("validation", "test")
    hashes = keys.pixel_hashes
    if (is_copy := is_member & np.isin(hashes, hashes[is_held_out])).any():
        count = np.isin(hashes[is_held_out], hashes[is_copy]).sum()
        progress.log_warning(
            f"Duplicates: {count:,} of the {others} images also occur in the {name} split. "
            f"The copies ({is_copy.sum():,}) are excluded from {name}."
        )
    shares_group = np.isin(keys.groups, keys.groups[is_held_out & (keys.groups != NO_GROUP)])
    if (is_related := is_member & ~is_copy & shares_group).any():
        progress.log_warning(
            f"{is_related.sum():,} {name} images are excluded, because their patient or group is "
            f"also in the {others} split. To keep them, give --group_column none."
        )
    codes[is_copy | is_related] = EXCLUDED
    if code == TRAIN and not (codes == TRAIN).any():
        raise UserError(
            "No training image is left: each is a copy of a test or validation image, or is in "
            "the group of one. Remove the test and validation splits to have them drawn."
        )


def exclude_parent_examples(codes: np.ndarray, is_trained: np.ndarray, is_benchmark: bool) -> None:
    """Exclude the given validation and test examples that a warm start's parent trained on.

    Args:
        codes: The split of each example, which is updated.
        is_trained: A mask of the examples that the parent trained on.
        is_benchmark: Whether the test split is an official one, which must stay as it is.
    """
    for code, name in ((VALID, "validation"), (TEST, "test")):
        is_member = codes == code
        if not (count := (is_member & is_trained).sum()):
            continue
        problem = (
            f"The --init_from run trained on {count:,} of the {is_member.sum():,} {name} images"
        )
        is_official = is_benchmark and code == TEST
        max_count = is_member.sum() * _MAX_SEEN_BENCHMARK_FRACTION if is_official else np.inf
        if code == TEST and (count > max_count or count == is_member.sum()):
            raise UserError(f"{problem}. Start from another run, or test on other images.")
        if is_official:
            progress.log_warning(f"{problem}. The official test split is kept as it is.")
        else:
            progress.log_warning(f"{problem}, which are therefore excluded.")
            codes[is_member & is_trained] = EXCLUDED
