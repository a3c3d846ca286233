"""What the directories around image files say about their splits and classes."""

import os
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from capsnet.data.io.files import DatasetFile, parse_split_name
from capsnet.data.labels import get_class_key
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.text import format_truncated_list

_PARTITION_NAME = re.compile(r"(.*[\W_])?(fold|part|batch|shard|chunk|split|images)[\W_]?\d+")

type Label = str | tuple[str, ...]
type Subdirectories = dict[str | None, list[DatasetFile]]


class Annotation(NamedTuple):
    """What is known about one image. A tuple of labels is for multi-label data."""

    split: str | None
    label: Label | None
    group: str | None = None


type Annotations = dict[DatasetFile, Annotation]


def annotate_from_directories(images: list[DatasetFile]) -> Annotations:
    """Return the split and class of each of `images`. There are no classes unless two are found."""
    splits = _group_by_split(images)
    # One dictionary, updated in place, keeps the order of `images` and the peak memory low.
    skipped = Annotation("", None)
    annotations = dict.fromkeys(images, skipped)

    def annotate_files(files: list[DatasetFile], annotation: Annotation) -> None:
        annotations.update((file, annotation) for file in files)

    for split, members in splits.items():
        depth = _count_wrapper_directories(members)
        classes = _drop_nested_copies(_group_by_directory(members, depth), depth)
        _warn_of_merged_classes(classes)
        for label, files in classes.items():
            annotate_files(files, Annotation(split, label))

    # A split may have just one class, whose directory then looks like a wrapper.
    known = {get_class_key(str(label)) for _, label, _ in set(annotations.values()) if label}
    for split, members in splits.items():
        parents = {image.parts[-2:-1] for image in members}
        if len(parents) == 1 and (parent := parents.pop()) and get_class_key(parent[0]) in known:
            annotate_files(members, Annotation(split, parent[0]))
    for image in [image for image, annotation in annotations.items() if annotation is skipped]:
        del annotations[image]
    if len({annotation.label for annotation in annotations.values()} - {None}) < 2:
        for split, members in splits.items():
            annotate_files([f for f in members if f in annotations], Annotation(split, None))
    return annotations


def is_partition_name(name: str) -> bool:
    """Return whether `name` is like fold1 or images_002, which is no class."""
    return bool(_PARTITION_NAME.fullmatch(name.lower()))


def check_class_directories(annotations: Annotations, origin: str) -> None:
    """Refuse directories taken as classes that look like folds or variants of a dataset."""
    directory_sizes = Counter((image.parts[:-1], str(a.label)) for image, a in annotations.items())
    roots: dict[str, set[str]] = defaultdict(set)
    sizes: Counter[str] = Counter()
    for (parts, label), size in directory_sizes.items():
        below = parts[parts.index(label) + 1 :] if label in parts else ()
        if name := next((name for name in below if not parse_split_name(name)), None):
            roots[name].add(os.path.join(*parts[: parts.index(label) + 1]))
            sizes[name] += size
    labels = {str(a.label) for a in set(annotations.values()) if a.label}
    shared = sorted(
        name for name in roots if len({os.path.basename(root) for root in roots[name]}) > 1
    )
    if len(shared) > 1 and 2 * sum(sizes[name] for name in shared) > len(annotations):
        choices = sorted({os.path.join(origin, root) for name in shared for root in roots[name]})
        raise UserError(
            f"Several directories hold the same subdirectories ({format_truncated_list(shared)}), "
            "so they look like variants or folds of one dataset. Give one as --dataset: "
            f"{format_truncated_list(choices, 8)}. If they are the classes, give "
            "--label_pattern '([^/]+)/[^/]+/[^/]+$'; to pool them, '([^/]+)/[^/]+$'."
        )
    if labels and all(map(is_partition_name, labels)):
        raise UserError(
            f"The directories {format_truncated_list(sorted(labels))} in {origin} look like parts "
            "of a dataset, not classes. Add a table of labels, or give --label_pattern, or "
            "--label_column none to train without labels."
        )


def _group_by_directory(images: list[DatasetFile], depth: int) -> Subdirectories:
    """Group `images` by their directory at `depth`. Those above that depth are under None."""
    groups: Subdirectories = defaultdict(list)
    for image in images:
        groups[image.parts[depth] if len(image.parts) > depth + 1 else None].append(image)
    return groups


def _count_wrapper_directories(images: list[DatasetFile]) -> int:
    """Return how many nested directories hold all `images`, apart from a few previews."""
    depth = 0
    while True:
        groups = _group_by_directory(images, depth)
        loose = groups.pop(None, [])
        if len(groups) != 1 or len(loose) > len(images) // 5:
            return depth
        images, depth = groups.popitem()[1], depth + 1


def _group_by_split(images: list[DatasetFile]) -> Subdirectories:
    depth = _count_wrapper_directories(images)
    groups = _group_by_directory(images, depth)
    if not _are_split_directories(groups, depth):
        depth += 1  # as in cat/train and cat/test
        groups = _group_by_directory(images, depth)
        are_all_splits = all(name and parse_split_name(name) for name in groups)
        if not (are_all_splits and _are_split_directories(groups, depth)):
            return {None: images}

    splits: Subdirectories = {}
    for name, members in groups.items():
        split = parse_split_name(name) if name else None
        if split is None:
            progress.log_warning(
                f"Skipped, in no train, valid or test directory: {format_truncated_list(members)}."
            )
        elif split in splits:
            candidates = (name for name in groups if name and parse_split_name(name) == split)
            raise UserError(
                f"Several directories could be the {split} split: "
                f"{format_truncated_list(candidates)}."
            )
        else:
            splits[split] = members
    return splits


def _are_split_directories(groups: Subdirectories, depth: int) -> bool:
    """Beside "car" and "bus", "train" is a class, as is "test_negative" beside "test_positive"."""
    splits = [parse_split_name(name) for name in groups if name]
    train = [files for name, files in groups.items() if name and parse_split_name(name) == "train"]
    if not train:
        return bool(splits) and None not in splits and len(set(splits)) == len(splits)
    has_classes = len(_group_by_directory(train[0], depth + 1).keys() - {None}) > 1
    other_count = splits.count(None)
    return has_classes or other_count == 0 or (other_count == 1 and len(splits) > 2)


def _drop_nested_copies(classes: Subdirectories, depth: int) -> Subdirectories:
    """Drop a directory that holds all the classes again, as extracting an archive twice leaves."""
    for name, members in list(classes.items()):
        inner = _group_by_directory(members, depth + 1).keys() - {None}
        if name and len(inner) > 1 and inner == classes.keys() - {name, None}:
            progress.log_warning(f"Skipped {name}, which repeats the directories beside it.")
            del classes[name]
    return classes


def _warn_of_merged_classes(classes: Subdirectories) -> None:
    spellings = defaultdict(list)
    for name in filter(None, classes):
        spellings[get_class_key(name)].append(name)
    for names in spellings.values():
        if len(names) > 1:
            progress.log_warning(f"The directories {format_truncated_list(names)} are one class.")
