"""Finding the image that a cell of a manifest names."""

import itertools
import operator
import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from capsnet.data.images.decoding import IMAGE_SUFFIXES
from capsnet.data.io.files import DatasetFile, parse_split_name
from capsnet.data.labels import get_class_key


def has_image_suffix(name: str) -> bool:
    """Return whether `name` ends like a file that holds one example."""
    return name.lower().endswith((*IMAGE_SUFFIXES, ".npy"))


class FileIndex:
    """Looks up `images` by name, with or without directories and suffix, in any case."""

    def __init__(self, images: list[DatasetFile]) -> None:
        self._by_stem: dict[int | str, list[DatasetFile]] = defaultdict(list)
        for image in images:
            self._by_stem[_get_stem_key(_normalize_name(image.parts[-1]))].append(image)
        self._by_parent: dict[tuple[str, int | str], list[DatasetFile]] = defaultdict(list)
        for stem, collisions in self._by_stem.items():
            for image in collisions if len(collisions) > 1 else ():
                self._by_parent[_normalize_name("".join(image.parts[-2:-1])), stem].append(image)

    def find_images(self, cell: str, manifest: DatasetFile) -> list[DatasetFile]:
        """Return the images that best match the text `cell` of the file `manifest`."""
        *directories, name = _normalize_name(cell).replace("\\", "/").split("/")
        stem = _get_stem_key(name)
        # Where every class has a 1.png, the directory narrows the search first.
        matches = self._by_parent.get((directories[-1], stem)) if directories else None
        matches = matches or self._by_stem.get(stem, [])
        if len(matches) < 2:
            return matches

        def rank_match(image: DatasetFile) -> tuple[int, ...]:
            parents = [_normalize_name(part) for part in image.parts[:-1]]
            return (
                _count_common_prefix(parents[::-1], directories[::-1]),
                _count_common_prefix(image.parts[:-1], manifest.parts[:-1]),
                manifest.split is not None and manifest.split in map(parse_split_name, parents),
                _normalize_name(image.parts[-1]) == name,
                cell.endswith(image.parts[-1]),
            )

        ranks = list(map(rank_match, matches))
        best_rank = max(ranks)
        return [image for image, rank in zip(matches, ranks, strict=True) if rank == best_rank]


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _get_stem_key(name: str) -> int | str:
    """A spreadsheet drops the zeros from 00012, so numbers are compared by value."""
    return get_class_key(os.path.splitext(name)[0] if has_image_suffix(name) else name)


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(itertools.takewhile(bool, map(operator.eq, first, second, strict=False))))
