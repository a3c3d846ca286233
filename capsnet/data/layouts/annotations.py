"""Combining what manifests say with what the directories say."""

import os
import re
from collections import Counter
from typing import Any

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.files import DatasetFile
from capsnet.data.io.outputs import is_prediction_header
from capsnet.data.io.sheets import read_sheets
from capsnet.data.labels import get_class_key
from capsnet.data.layouts.directories import Annotation, Annotations, Label, is_partition_name
from capsnet.data.layouts.file_index import FileIndex
from capsnet.data.layouts.manifest import Manifest, ManifestEntry
from capsnet.errors import UserError
from capsnet.utils import progress

_MIN_AGREEMENT = 0.6


def apply_manifests(
    files: list[DatasetFile],
    annotations: Annotations,
    index: FileIndex,
    skipped: FileIndex,
    options: ReaderOptions,
) -> tuple[Annotations, bool]:
    """Overlay the tables in `files` on the `annotations` from the directories.

    Args:
        files: The files that may be manifests.
        annotations: What the directories say.
        index: The images.
        skipped: The images that are not examples, which a manifest may list all the same.
        options: Gives `label_column` and `group_column`.

    Returns:
        The new annotations, and whether any label in them comes from a manifest.
    """
    classes = {get_class_key(str(a.label)) for a in set(annotations.values()) if a.label}
    entries: list[ManifestEntry] = []
    errors: list[UserError] = []
    for file in files:
        is_requested = os.path.abspath(file.path) == options.dataset
        for manifest in _read_manifests(file, index, options, is_requested, errors):
            columns = _select_label_columns(manifest, classes, options, is_requested, errors)
            if columns or (manifest.lists_images and (manifest.has_splits or manifest.has_groups)):
                entries += manifest.list_entries(columns, skipped)

    has_labels = any(entry.annotation.label for entry in entries)
    is_requested = len(files) == 1 and os.path.abspath(files[0].path) == options.dataset
    if errors and not (has_labels or options.ignores_labels) and (is_requested or not classes):
        raise errors[0]
    is_table_chosen = is_requested or bool(options.label_column) or options.is_legacy
    return _merge_entries(annotations, entries, is_table_chosen), has_labels


def _read_manifests(
    file: DatasetFile,
    index: FileIndex,
    options: ReaderOptions,
    is_requested: bool,
    errors: list[UserError],
) -> list[Manifest]:
    try:
        sheets = read_sheets(file)
    except UserError as error:
        if is_requested:
            raise
        if not options.is_legacy:  # it may hold the labels
            errors.append(error)
            progress.log_warning(f"Skipped a table: {error}")
        return []
    if any(is_prediction_header(sheet.rows[0]) for sheet in sheets) and not options.is_legacy:
        if is_requested:
            raise UserError(
                f"{file} holds capsnet's predictions, which are not labels. If you have corrected "
                "them, remove the score columns."
            )
        progress.log_info(f"Skipped {file}, which holds capsnet's predictions.")
        return []
    return [Manifest(file, sheet, index, options) for sheet in sheets]


def _select_label_columns(
    manifest: Manifest,
    classes: set[int | str],
    options: ReaderOptions,
    is_requested: bool,
    errors: list[UserError],
) -> list[int]:
    """Beside class directories, only a table that declares a label column gives labels."""
    file = manifest.file
    if not manifest.lists_images:
        if (
            is_requested
            or manifest.has_label_header
            or (manifest.is_empty and not options.is_legacy)
        ):
            errors.append(UserError(f"No column of {file} names the images beside it."))
        return []
    if options.ignores_labels or options.label_pattern:
        return []
    if columns := manifest.find_declared_label_columns(classes):
        return columns
    are_partitions = not options.is_legacy and all(is_partition_name(str(c)) for c in classes)
    if is_requested or not classes or are_partitions:
        try:
            columns = manifest.infer_label_columns()
        except UserError as error:
            errors.append(error)
    if columns or manifest.has_splits:
        return columns
    if manifest.has_label_header:
        errors.append(UserError(f"The class column of {file} is empty."))
    elif not classes and manifest.has_groups:
        errors.append(UserError(f"{file} has groups but no class column. Give --label_column."))
    elif classes and not manifest.has_groups:
        progress.log_info(f"The directories give the classes. To use {file}, give --label_column.")
    return []


def _get_label_key(label: Label) -> Any:
    return get_class_key(label) if isinstance(label, str) else frozenset(map(get_class_key, label))


def _merge_entries(
    annotations: Annotations, entries: list[ManifestEntry], is_table_chosen: bool
) -> Annotations:
    labeled: dict[DatasetFile, tuple[Label, ManifestEntry]] = {}
    splits: dict[DatasetFile, str] = {}
    groups: dict[DatasetFile, str] = {}
    for entry in entries:
        image, (split, label, group), manifest, row = entry
        if label is not None:
            earlier, _ = labeled.setdefault(image, (label, entry))
            if _get_label_key(earlier) != _get_label_key(label):
                raise UserError(
                    f"{manifest.locate_row(row)} calls {image} '{label}', but it was '{earlier}'."
                )
        split = split or _get_split_from_name(manifest.file, annotations.get(image))
        if split and splits.setdefault(image, split) != split:
            raise UserError(
                f"{manifest.locate_row(row)} puts {image} in both {splits[image]} and {split}."
            )
        if group:
            groups[image] = group

    # Where the tables only repeat the class directories, the directories' names say more.
    pair_counts = Counter(
        (str(annotations[image].label), _get_label_key(label))
        for image, (label, _) in labeled.items()
        if image in annotations and annotations[image].label
    )
    directories = {key: directory for directory, key in pair_counts}
    are_consistent = len(pair_counts) == len(directories) == len(dict(pair_counts.keys()))
    if not is_table_chosen:
        _check_for_contradiction(pair_counts, labeled, annotations)
    if not are_consistent:
        progress.log_info("The classes come from the table, not from the directories.")

    def resolve_label(image: DatasetFile, directory: Label | None) -> Label | None:
        if image not in labeled:
            return directory if are_consistent else None
        label, _ = labeled[image]
        return directories.get(_get_label_key(label), label) if are_consistent else label

    return {
        image: Annotation(splits.get(image, split), resolve_label(image, label), groups.get(image))
        for image, (split, label, _) in annotations.items()
    }


def _get_split_from_name(manifest: DatasetFile, annotation: Annotation | None) -> str | None:
    """A directory takes precedence over a table's name, but valid.csv may select from train/."""
    split = annotation.split if annotation else None
    return (
        manifest.split if split is None or (split, manifest.split) == ("train", "valid") else None
    )


def _check_for_contradiction(
    pair_counts: Counter[tuple[str, Any]],
    labeled: dict[DatasetFile, tuple[Label, ManifestEntry]],
    annotations: Annotations,
) -> None:
    """Refuse a table that has the directories' classes, but gives some images another one."""
    names = {directory for directory, _ in pair_counts}
    keys = {key for _, key in pair_counts}
    expected: dict[str, Any] = {name: get_class_key(name) for name in names}
    shared_count = len(keys & set(expected.values()))
    # Directories 0, 1, 2 may be shards or patients, whose numbers match classes by chance.
    if 2 * shared_count < max(len(keys), len(names)):
        expected = {name: key for (name, key), _ in reversed(pair_counts.most_common())}
        agreement = sum(pair_counts[pair] for pair in expected.items())
        is_series = len({re.sub(r"\d+", "", name) for name in names}) == 1
        is_renaming = len(set(expected.values())) == len(names) == len(keys)
        if is_series or not is_renaming or agreement < _MIN_AGREEMENT * pair_counts.total():
            return
    elif all(isinstance(key, int) for key in keys) and len(pair_counts) == len(names) == len(keys):
        return  # the same classes, numbered from another start
    conflicts = [
        (label, entry)
        for image, (label, entry) in labeled.items()
        if (directory := image in annotations and annotations[image].label)
        and _get_label_key(label) != expected[str(directory)]
    ]
    if conflicts:
        label, (image, _, manifest, row) = conflicts[0]
        raise UserError(
            f"{manifest.file} contradicts the class directories for {len(conflicts):,} images: "
            f"{manifest.locate_row(row)} calls {image} '{label}'. To use the directories, move the "
            "table away. To use the table, give it as --dataset, or give --label_column."
        )
