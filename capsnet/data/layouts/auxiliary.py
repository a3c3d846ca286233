"""Images that are not examples: segmentation masks, thumbnails and capsnet's own outputs."""

import itertools
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from capsnet.data.images.decoding import decode_image
from capsnet.data.io.files import DatasetFile, parse_split_name
from capsnet.data.io.outputs import is_output_image
from capsnet.utils import progress
from capsnet.utils.text import format_truncated_list

_MASK_WORDS = r"masks?|labels?|seg|segs|segmentations?|gt|ground[\W_]?truths?|annotations?|trimaps?"
_THUMBNAIL_WORDS = r"thumb(?:nail)?s?"
_AFFIXED = re.compile(
    rf"(?P<before>.+?)[\W_]+(?:{_MASK_WORDS}|{_THUMBNAIL_WORDS})(?:[\W_]?\d+)?"
    rf"|(?:{_MASK_WORDS}|{_THUMBNAIL_WORDS})[\W_]+(?P<after>.+)",
    re.IGNORECASE,
)
_HINT = re.compile("mask|label|seg|gt|ground|annot|trimap|thumb")  # far faster than _AFFIXED
_MASK_DIRECTORY = re.compile(rf"(?:.*[\W_])?({_MASK_WORDS})(?:tr|ts|[\W_].*)?", re.IGNORECASE)
_IMAGE_DIRECTORY = re.compile(r"(.*[\W_])?(jpeg)?(images?|imgs?|scans?)(tr|ts|[\W_].*)?")
_PROBE_COUNT = 4
_MAX_MASK_LEVELS = 32

type Directories = dict[tuple[str, ...], list[DatasetFile]]
type Children = dict[tuple[str, ...], set[tuple[str, ...]]]


class Selection(NamedTuple):
    """A dataset's image files, divided into `examples`, `masks` and `thumbnails`."""

    examples: list[DatasetFile]
    masks: list[DatasetFile]
    thumbnails: list[DatasetFile]


def select_examples(images: list[DatasetFile]) -> Selection:
    """Separate the examples in `images` from the other files, and log how many are skipped."""
    directories: Directories = defaultdict(list)
    for image in images:
        directories[image.parts[:-1]].append(image)
    outputs = [file for files in directories.values() for file in _find_outputs(files)]
    auxiliary = {file for files in directories.values() for file in _find_affixed(files)}
    auxiliary.update(_find_in_auxiliary_directories(directories))
    if not (auxiliary or outputs):
        return Selection(images, [], [])

    ordered = [image for image in images if image in auxiliary]
    thumbnails = [image for image in ordered if "thumb" in "/".join(image.parts).lower()]
    masks = [image for image in ordered if "thumb" not in "/".join(image.parts).lower()]
    kinds = {"segmentation masks": masks, "thumbnails": thumbnails, "outputs of capsnet": outputs}
    for kind, files in kinds.items():
        if files:
            progress.log_info(f"Skipped {len(files):,} {kind}: {format_truncated_list(files, 2)}.")
    auxiliary.update(outputs)
    return Selection([image for image in images if image not in auxiliary], masks, thumbnails)


def _find_outputs(files: list[DatasetFile]) -> list[DatasetFile]:
    """Open a few of a directory's PNG files, and all if one is an output. Decoding checks all."""
    candidates = [file for file in files if file.name.endswith(".png")]
    probes = candidates[:: max(1, len(candidates) // _PROBE_COUNT)]
    if not any(is_output_image(file.path) for file in probes):
        return []
    return [file for file in candidates if is_output_image(file.path)]


def _strip_affix(stem: str) -> str | None:
    match = _AFFIXED.fullmatch(stem)
    return match and (match["before"] or match["after"])


def _find_affixed(files: list[DatasetFile]) -> list[DatasetFile]:
    """Return the files such as a_mask.png that have a sibling such as a.png or a_image.png."""
    if not (candidates := [file for file in files if _HINT.search(file.name)]):
        return []
    stems = {file.stem for file in files}
    stems |= {re.sub(r"[\W_](image|img|sat)$|^(image|img)[\W_]", "", stem) for stem in stems}
    return [file for file in candidates if _strip_affix(file.stem) in stems]


def _find_in_auxiliary_directories(directories: Directories) -> list[DatasetFile]:
    children: Children = defaultdict(set)
    for parts in directories:
        for depth in range(len(parts)):
            children[parts[:depth]].add(parts[: depth + 1])

    auxiliary = []
    for parent, subdirectories in children.items():
        for directory in subdirectories:
            name = directory[-1].lower()
            is_split = name.startswith("seg_") and parse_split_name(name)  # as in seg_train
            match = None if is_split else _MASK_DIRECTORY.fullmatch(name)
            if not (match or re.fullmatch("thumbnails?", name)):
                continue
            siblings = [other[-1].lower() for other in subdirectories if other != directory]
            if not (siblings or parent in directories):
                continue
            files = _list_below(directory, directories, children)
            below_parent = _list_below(parent, directories, children)
            others = [file for file in below_parent if file.parts[: len(directory)] != directory]
            if not match or _is_mask_directory(match[1], files, siblings, others):
                auxiliary += files
    return auxiliary


def _list_below(
    root: tuple[str, ...], directories: Directories, children: Children
) -> list[DatasetFile]:
    nested = (_list_below(child, directories, children) for child in sorted(children.get(root, ())))
    return [*directories.get(root, ()), *itertools.chain.from_iterable(nested)]


def _is_mask_directory(
    word: str, files: list[DatasetFile], siblings: list[str], others: list[DatasetFile]
) -> bool:
    """Tell masks from a class such as "mask" beside "no_mask", or "label" beside "bottle"."""
    if any(_IMAGE_DIRECTORY.fullmatch(name) and word not in name for name in siblings):
        return True
    if any(word.removesuffix("s") in name for name in siblings):
        return False
    stems = {file.stem for file in others}
    match_count = sum(file.stem in stems or _strip_affix(file.stem) in stems for file in files)
    if match_count < 0.8 * len(files):
        return False
    probes = files[:: max(1, len(files) // _PROBE_COUNT)]
    images = (decode_image(file.path, str(file)) for file in probes)
    return all(len(np.unique(image)) <= _MAX_MASK_LEVELS for image in images)
