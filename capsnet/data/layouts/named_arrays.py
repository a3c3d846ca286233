"""Datasets kept as named arrays: in NumPy, HDF5 and MATLAB files, and in pickled dictionaries."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.images.values import has_integer_values
from capsnet.data.io.columns import find_group_column, get_header_key
from capsnet.data.io.files import (
    SPLIT_WORDS,
    DatasetFile,
    create_ambiguous_split_error,
    group_by_split,
    select_one_per_split,
)
from capsnet.data.raw import RawArrays, RawDataset, RawScene
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.parse_errors import wrap_parse_errors
from capsnet.utils.text import format_truncated_list

# Whole keys, apart from the split. Of two for one role, the earlier applies.
_STANDARD_KEYS: dict[str, tuple[str, ...]] = {
    "images": ("x", "images", "image", "data", "features"),
    "labels": ("y", "labels", "label", "targets", "target"),
}
# Words that give the role of any other key or file name.
_ROLE_WORDS = {
    "labels": {*_STANDARD_KEYS["labels"], "gt", "truth", "groundtruth"},
    "images": {*_STANDARD_KEYS["images"], "imgs", "signals", "series", "spectra", "inputs"},
}
_CLASS_NAME_KEYS = ("classnames", "labelnames", "targetnames", "listclasses")
_MAX_FILES = 16

type Loader = Callable[[DatasetFile], Mapping[Any, Any]]


class _Entry(NamedTuple):
    """An array, its key (or its file's stem, if the file holds only it), and its file's split."""

    file: DatasetFile
    key: str
    value: Any
    split: str

    def __str__(self) -> str:
        return str(self.file) if self.key == self.file.stem else f"{self.file} ({self.key})"


def infer_role(name: str) -> str | None:
    """Return "labels" or "images" if a word in the key or file stem `name` says so."""
    words = _split_words(name)
    return next((role for role, known in _ROLE_WORDS.items() if known & set(words)), None)


def read_named_arrays(files: list[DatasetFile], load: Loader, options: ReaderOptions) -> RawDataset:
    """Read keys such as `x_train` and `train_images`, or `X` with the split in the file's name.

    Args:
        files: The files of one format. Images and labels may be in separate ones.
        load: Returns a file's values by key.
        options: Gives `label_column` and `group_column`, which name keys.
    """
    entries = _load_entries(files, load, options)
    if len(files) == 1 and not options.is_legacy and not any(map(_is_label_entry, entries)):
        entries += _load_entries(_find_label_siblings(files[0]), load, options)
    name_entries = [e for e in entries if get_header_key(e.key) in _CLASS_NAME_KEYS]
    name_entries = [e for e in name_entries if e.key == "class_names" or not options.is_legacy]
    class_names = _parse_class_names(name_entries[-1].value) if name_entries else None
    entries = [entry for entry in entries if get_header_key(entry.key) not in _CLASS_NAME_KEYS]
    if scene := _find_scene(entries):
        return RawDataset({"train": scene}, class_names)

    roles = _assign_roles(entries, options)
    if not any(role == "images" for _, role in roles):
        raise UserError(
            f"{files[0]} has no images. Expected x_train, y_train, x_test and y_test, or X and y; "
            f"found {format_truncated_list((entry.key for entry in entries), 8) or 'nothing'}."
        )
    splits = {}
    for (split, role), entry in roles.items():
        if (split, "images") not in roles:
            raise UserError(f"{entry.file} has {role} but no images for the {split} split.")
        if role == "images":
            others = (roles.get((split, other)) for other in ("labels", "groups"))
            with wrap_parse_errors(entry.file, "a set of equally sized images"):
                labels, groups = (None if e is None else np.asarray(e.value) for e in others)
                splits[split] = RawArrays(str(entry), np.asarray(entry.value), labels, groups)
    _check_unused_entries(entries, roles, options)
    return RawDataset(splits, class_names)


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _is_label_entry(entry: _Entry) -> bool:
    return (
        infer_role(entry.key) == "labels" or _parse_key(get_header_key(entry.key), "y") is not None
    )


def _load_entries(files: list[DatasetFile], load: Loader, options: ReaderOptions) -> list[_Entry]:
    if options.is_legacy or len(files) > _MAX_FILES:
        select_one_per_split(files)  # which raises before any file is read
    name_files = [file for file in files if get_header_key(file.stem) in _CLASS_NAME_KEYS]
    groups = group_by_split([file for file in files if file not in name_files])
    entries = []
    for split, file in [
        *((s, f) for s in groups for f in groups[s]),
        *(("", f) for f in name_files),
    ]:
        contents = load(file)
        for key, value in contents.items():
            is_unnamed = len(contents) == 1 and key in ("", "arr_0")
            entries.append(_Entry(file, file.stem if is_unnamed else str(key), value, split))
    return entries


def _find_label_siblings(file: DatasetFile) -> list[DatasetFile]:
    """Return the sibling such as y_train.npy for x_train.npy, or scene_gt.mat for scene.mat."""
    words = set(_split_words(file.stem)) | _ROLE_WORDS["labels"]
    return [
        sibling
        for sibling in file.list_siblings()
        if os.path.splitext(sibling.name)[1] == os.path.splitext(file.name)[1]
        and sibling.name != file.name
        and sibling.split == file.split
        and infer_role(sibling.stem) == "labels"
        and set(_split_words(sibling.stem)) <= words
    ]


def _parse_class_names(value: Any) -> list[str]:
    names = np.asarray(value)
    names = np.array(names.tolist()) if names.dtype.kind == "O" else names
    names = np.char.decode(names, "utf-8", "replace") if names.dtype.kind == "S" else names
    return [name.strip() for name in names.astype(str).ravel().tolist()]


def _find_scene(entries: list[_Entry]) -> RawScene | None:
    """Return the hyperspectral cube and its label map, if `entries` are those."""
    scenes = []
    for labels in entries:
        label_map = labels.value
        if not (infer_role(labels.key) == "labels" and getattr(label_map, "ndim", 0) == 2):
            continue
        if label_map.dtype.kind not in "iuf" or min(label_map.shape) < 2 or label_map.max() < 2:
            continue
        for entry in entries if has_integer_values(label_map) else ():
            shape = getattr(entry.value, "shape", ())
            if len(shape) == 3 and label_map.shape in (shape[:2], shape[1:]):
                has_bands_last = label_map.shape == shape[:2]
                cube = entry.value if has_bands_last else np.moveaxis(entry.value, 0, 2)
                scenes.append(RawScene(f"{entry} with {labels}", cube, label_map))
    if len(scenes) > 1:
        origins = format_truncated_list(scene.origin for scene in scenes)
        raise UserError(f"There are several scenes here: {origins}. Give the path of one cube.")
    return scenes[0] if scenes else None


def _parse_key(key: str, word: str) -> str | None:
    """Return the split word that joins `word` to form `key`: "" if `key` is `word`, else None."""
    for rest in (key.removeprefix(word), key.removesuffix(word)):
        if rest != key and (not rest or rest in SPLIT_WORDS):
            return rest
    return None


def _rank_entry(entry: _Entry, options: ReaderOptions) -> tuple[str, str, int] | None:
    """Return the split and role of `entry`, and its precedence: lower is stronger."""
    key = get_header_key(entry.key)
    standard = dict(_STANDARD_KEYS)
    if options.label_column and not options.is_legacy:
        standard["labels"] = (get_header_key(options.label_column),)
    for role, keys in standard.items():
        for rank, word in enumerate(keys):
            if (split_word := _parse_key(key, word)) is not None:
                return SPLIT_WORDS.get(split_word, entry.split), role, rank + 10 * (not split_word)
    if options.is_legacy:
        return None
    words = _split_words(entry.key)
    split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), entry.split)
    subject = "".join(word for word in words if word not in SPLIT_WORDS)
    if find_group_column([subject, subject.removesuffix("s")], options) is not None:
        return split, "groups", 0
    role = infer_role(entry.key) or ""
    if not role and entry.key == entry.file.stem and getattr(entry.value, "ndim", 0) > 1:
        role = "images"  # as in faces.npy or train.npy
    if not role or (role == "labels" and options.label_column):
        return None
    return split, role, 100


def _assign_roles(entries: list[_Entry], options: ReaderOptions) -> dict[tuple[str, str], _Entry]:
    """Return the entry for each (split, role), where a role is images, labels or groups."""
    candidates: dict[tuple[str, str], list[tuple[int, _Entry]]] = {}
    for entry in entries:
        if ranked := _rank_entry(entry, options):
            candidates.setdefault(ranked[:2], []).append((ranked[2], entry))
    roles = {}
    for (split, role), ranked_entries in candidates.items():
        if len(files := dict.fromkeys(entry.file for _, entry in ranked_entries)) > 1:
            raise create_ambiguous_split_error(split, files)
        best_rank = min(rank for rank, _ in ranked_entries)
        best = [entry for rank, entry in ranked_entries if rank == best_rank]
        if len(best) > 1:
            fix = "Name one with --label_column" if role == "labels" else "Keep one of them"
            keys = format_truncated_list(entry.key for entry in best)
            raise UserError(f"Several keys of {best[0].file} could be the {role}: {keys}. {fix}.")
        roles[split, role] = best[0]
    return roles


def _get_length(value: Any) -> int | None:
    is_array = getattr(value, "ndim", 0) > 0
    return len(value) if is_array or isinstance(value, list) else None


def _check_unused_entries(
    entries: list[_Entry], roles: dict[tuple[str, str], _Entry], options: ReaderOptions
) -> None:
    """Labels under an unknown key must not turn a classifier into an autoencoder."""
    unused = [entry for entry in entries if not any(entry is used for used in roles.values())]
    if not (options.ignores_labels or any(role == "labels" for _, role in roles)):
        if options.label_column and not options.is_legacy:
            raise UserError(f"{entries[0].file} has no key '{options.label_column}'.")
        shapes = [np.shape(e.value) for (_, role), e in roles.items() if role == "images"]
        for entry in unused:
            is_vector = getattr(entry.value, "ndim", 0) == 2 and 1 in entry.value.shape
            length = entry.value.size if is_vector else _get_length(entry.value)
            if any(
                length in (shape[0], shape[-1] if is_vector else 0) for shape in shapes if shape
            ):
                raise UserError(
                    f"{entry.file} has no y or labels. If '{entry.key}' holds the labels, give "
                    f"--label_column {entry.key}. Otherwise give --label_column none."
                )
    if skipped := [entry for entry in unused if getattr(entry.value, "ndim", 0) > 2]:
        progress.log_warning(
            f"Skipped, as the name gives no split: {format_truncated_list(skipped)}."
        )
