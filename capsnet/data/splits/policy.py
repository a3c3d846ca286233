"""Which example goes to which split."""

import dataclasses
from typing import NamedTuple

import numpy as np

from capsnet.config.options.data import DataOptions
from capsnet.data.dataset import Dataset
from capsnet.data.info import NO_LABEL
from capsnet.data.keys import NO_GROUP, ExampleKeys, SeenExamples, match_hashes
from capsnet.data.splits import by_index, spatial
from capsnet.data.splits.assignments import (
    EXCLUDED,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALID,
    Assignments,
    apply_assignments,
    get_stored_roles,
)
from capsnet.data.splits.leaks import exclude_leaks, exclude_parent_examples
from capsnet.data.splits.stratified import assign_folds, create_units, draw_units
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.text import format_truncated_list

SCENE_PROTOCOLS = {
    "spatial": "spatially disjoint patches",
    "random": "random pixels, as in the papers: test patches overlap training patches",
}
_SCENE_TEST_FRACTIONS = {"spatial": 0.2, "random": 0.85}
_PURPOSES = {VALID: "validation", TEST: "test"}


class _Examples(NamedTuple):
    """All examples that take part, with their splits so far and what a parent run saw of them."""

    codes: np.ndarray
    labels: np.ndarray
    keys: ExampleKeys
    is_trained: np.ndarray
    is_validated: np.ndarray


def complete_splits(dataset: Dataset, options: DataOptions | None = None) -> Dataset:
    """Return `dataset` with train, valid and test splits, as `assign_splits` chooses them."""
    options = options or DataOptions()
    return apply_splits(dataset, assign_splits(dataset, options), options)


def apply_splits(dataset: Dataset, assignments: Assignments, options: DataOptions) -> Dataset:
    """Apply `assignments` to `dataset`, and record the protocol of a scene."""
    protocol = SCENE_PROTOCOLS[options.patch_split] if dataset.is_patch else None
    return dataclasses.replace(apply_assignments(dataset, assignments), protocol=protocol)


def assign_splits(
    dataset: Dataset, options: DataOptions, parent: SeenExamples | None = None
) -> Assignments:
    """Keep the given validation and test splits, exclude what leaks, and draw what is missing.

    Args:
        dataset: The splits as stored.
        options: Gives the folds, the fractions and a scene's protocol.
        parent: What the run to warm start from has seen.

    Raises:
        UserError: If the options conflict with the data, or too few examples can be held out.
    """
    roles = get_stored_roles(dataset)
    _check_options(options, set(roles.values()), dataset.is_patch)
    if "train" not in roles:
        progress.log_info(f"The only split, '{next(iter(roles))}', serves as the training data.")
    examples = _gather_examples(dataset, roles, parent)
    codes = examples.codes
    pool_size = int((codes == TRAIN).sum())
    if options.folds:
        codes[codes == VALID] = TRAIN
    exclude_parent_examples(codes, examples.is_trained, dataset.is_benchmark)
    _check_classes_are_trained(examples, dataset.class_names, is_given=True)
    if not dataset.is_benchmark:
        exclude_leaks(codes, examples.keys, VALID)
    if _has_conventional_validation(dataset, examples, options):
        pool = np.flatnonzero(codes == TRAIN)
        mask = by_index.select_validation_by_index(examples.labels[pool], dataset.validates_on_tail)
        codes[pool[mask]] = VALID
    exclude_leaks(codes, examples.keys, TRAIN)

    if dataset.is_patch and options.patch_split == "spatial":
        _draw_spatial_splits(examples, options, dataset.stored_shape[0])
    else:
        _draw_stratified_splits(examples, options, pool_size, dataset.is_patch)
    if dataset.is_patch:
        progress.log_info(f"Split protocol: {SCENE_PROTOCOLS[options.patch_split]}.")
    _check_classes_are_trained(examples, dataset.class_names, is_given=False)
    ends = np.cumsum([len(dataset.splits[name]) for name in roles])
    return dict(zip(roles, np.split(codes, ends[:-1]), strict=True))


def _check_options(options: DataOptions, given: set[int], is_patch: bool) -> None:
    if options.fold >= (options.folds or 1):
        limit = f"below --folds ({options.folds})" if options.folds else "given with --folds"
        raise UserError(f"--fold ({options.fold}) must be {limit}.")
    if options.folds and is_patch and options.patch_split == "spatial":
        raise UserError("A scene has no spatially disjoint folds. Give --patch_split random.")
    # The folds decide the test split, or else the validation split if the test split is given.
    fixed = {TEST, *([VALID] if TEST in given else [])} if options.folds else given
    for code, flag in ((TEST, "test_fraction"), (VALID, "val_fraction")):
        if getattr(options, flag) and code in fixed:
            cause = "--folds decides the" if code not in given else "the data has its own"
            raise UserError(f"--{flag} has no effect, as {cause} {_PURPOSES[code]} split. Omit it.")
    if (options.test_fraction or 0) + (options.val_fraction or 0) >= 1:
        raise UserError("--val_fraction and --test_fraction must add up to less than 1.")


def _gather_examples(
    dataset: Dataset, roles: dict[str, int], parent: SeenExamples | None
) -> _Examples:
    splits = [dataset.splits[name] for name in roles]
    codes = np.repeat(list(roles.values()), list(map(len, splits))).astype(np.uint8)
    hashes = map(np.concatenate, zip(*(split.keys[1:] for split in splits), strict=True))
    keys = ExampleKeys(splits[0].keys.ids if dataset.is_patch else np.arange(len(codes)), *hashes)
    seen = (match_hashes(keys, h) for h in parent) if parent else [np.zeros(len(codes), bool)] * 2
    return _Examples(codes, np.concatenate([split.labels for split in splits]), keys, *seen)


def _has_conventional_validation(
    dataset: Dataset, examples: _Examples, options: DataOptions
) -> bool:
    """Return whether validation is by index, which keeps results on benchmarks comparable."""
    is_pool = examples.codes == TRAIN
    if options.folds or options.val_fraction or (examples.codes == VALID).any():
        return False
    if (examples.keys.groups != NO_GROUP).any():
        return False
    labels = examples.labels[is_pool]
    has_tail = dataset.validates_on_tail and by_index.can_validate_on_tail(labels)
    if not (has_tail or (dataset.is_benchmark and (examples.codes == TEST).any())):
        return False
    return not examples.is_trained[is_pool][
        by_index.select_validation_by_index(labels, has_tail)
    ].any()


def _draw_stratified_splits(
    examples: _Examples, options: DataOptions, stored_pool_size: int, is_patch: bool
) -> None:
    codes = examples.codes
    missing = [code for code in (TEST, VALID) if not (codes == code).any()]
    if not missing:
        return
    pool = np.flatnonzero(codes == TRAIN)
    units = create_units(examples.keys.select(pool), examples.labels[pool])
    is_trained = units.mark_units(examples.is_trained[pool])
    is_validated = units.mark_units(examples.is_validated[pool])
    # From opposite ends of the hash order, so that an added file never moves one between the two.
    rank = np.arange(len(units.sizes)) / len(units.sizes)
    priorities = {
        TEST: np.where(is_trained | is_validated, np.inf, rank),
        VALID: np.where(is_trained, np.inf, -rank - is_validated),
    }
    is_available = np.ones(len(units.sizes), bool)
    has_groups = bool((examples.keys.groups[pool] != NO_GROUP).any())
    for code in missing:
        if options.folds and code == missing[0]:
            is_drawn = assign_folds(units, options.folds) == options.fold
            is_drawn &= np.isfinite(priorities[code])
            reason = f"Fold {options.fold} of {options.folds} is the {_PURPOSES[code]} split"
        else:
            available_size = int(units.sizes[is_available].sum())
            fraction = _get_fraction(code, options, is_patch, stored_pool_size, available_size)
            is_drawn = draw_units(units, is_available, fraction, priorities[code])
            if has_groups and not is_drawn.any():  # no class has two groups to itself
                unstratified = units._replace(strata=np.full(len(rank), NO_LABEL))
                is_drawn = draw_units(unstratified, is_available, fraction, priorities[code])
            reason = f"There is no {_PURPOSES[code]} split, so one is drawn"
        is_available &= ~is_drawn
        if not (is_drawn.any() and is_available.any()):
            raise _create_shortage_error(code, has_groups, bool(is_trained.any()))
        codes[pool[is_drawn[units.members]]] = code
        groups = f" in {is_drawn.sum():,} groups" if has_groups else ""
        progress.log_info(
            f"{reason}: {(codes == code).sum():,} examples{groups}, the same for every --seed."
        )


def _get_fraction(
    code: int, options: DataOptions, is_patch: bool, pool_size: int, available_size: int
) -> float:
    """Return the fraction of the `available_size` remaining examples for the split `code`."""
    if code == VALID and options.val_fraction:
        return options.val_fraction * pool_size / available_size
    if code == TEST and (options.test_fraction or is_patch):
        return options.test_fraction or _SCENE_TEST_FRACTIONS[options.patch_split]
    return by_index.get_default_fraction(code, available_size)


def _draw_spatial_splits(examples: _Examples, options: DataOptions, patch_size: int) -> None:
    codes = examples.codes
    centers = np.array([example_id.split(":") for example_id in examples.keys.ids], int)
    for code in (TEST, VALID):
        is_seen = examples.is_trained | (examples.is_validated & (code == TEST))
        is_candidate = ~spatial.mark_overlapping(centers, is_seen, patch_size)
        pool = np.flatnonzero(codes == TRAIN)
        fraction = min(0.9, _get_fraction(code, options, True, len(codes), len(pool)))
        is_drawn = spatial.draw_blocks(
            centers[pool], examples.labels[pool, 0], is_candidate[pool], fraction, patch_size
        )
        if not is_drawn.any():
            if is_seen.any():
                raise _create_shortage_error(code, has_groups=False, has_parent=True)
            raise UserError(
                f"The scene is too small for a {_PURPOSES[code]} split whose patches overlap no "
                f"training patch. Lower --patch_size ({patch_size}), or give --patch_split random."
            )
        codes[pool[is_drawn]] = code
        overlaps = spatial.mark_overlapping(centers, codes == code, patch_size)
        codes[overlaps & (codes == TRAIN)] = EXCLUDED
    progress.log_info(
        f"{(codes == EXCLUDED).sum():,} labeled pixels between the splits are excluded, "
        "so that no two splits share a pixel."
    )


def _create_shortage_error(code: int, has_groups: bool, has_parent: bool) -> UserError:
    problem = f"Too few examples can be held out for the {_PURPOSES[code]} split"
    if has_parent:
        return UserError(f"{problem}, as the --init_from run has seen them. Add other examples.")
    if has_groups:
        return UserError(f"{problem}. Give at least three groups, or --group_column none.")
    return UserError(f"{problem}. Give at least three distinct images of a class.")


def _check_classes_are_trained(
    examples: _Examples, class_names: tuple[str, ...], is_given: bool
) -> None:
    """Refuse splits with mostly untrained classes. After drawing, warn of any that is absent."""

    def format_classes(labels: np.ndarray) -> str:
        return format_truncated_list((class_names[label] for label in np.unique(labels)), 8)

    train, *held_out = (examples.labels[examples.codes == code] for code in (TRAIN, VALID, TEST))
    train = train[train != NO_LABEL]
    for name, labels in zip(SPLIT_NAMES[1:], held_out, strict=True):
        labels = labels[labels != NO_LABEL]
        if not (is_untrained := ~np.isin(labels, train)).any():
            continue
        problem = (
            f"The {name} split has classes with no training images: "
            f"{format_classes(labels[is_untrained])}."
        )
        if is_untrained.mean() > 0.5:
            fix = "Spell each class the same way in every split."
            raise UserError(f"{problem} {fix if is_given else 'Give each class several groups.'}")
        if not is_given:
            progress.log_warning(problem)
    if not is_given and len(untested := np.setdiff1d(train, held_out[1])):
        progress.log_warning(f"The test split has no example of: {format_classes(untested)}.")
