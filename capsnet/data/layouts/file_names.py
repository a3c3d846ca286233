"""Classes, splits and groups that are written in file names."""

import re
from collections import Counter
from collections.abc import Sequence

from capsnet.data.io.files import SPLIT_WORDS, DatasetFile
from capsnet.errors import UserError
from capsnet.utils.text import format_truncated_list

# Prefixes that cameras and tools write.
_GENERIC_WORDS = re.compile(
    r"(img|image|dsc[nf]?|pxl|p|mvimg|gopr|dji|photo|pic|picture|screen ?shot|frame|scan|copy"
    r"|untitled|download|whatsapp image|file|sample|patient|subject|case|id)s?"
)
# The class is a word before or after a number: cat.12, Abyssinian_3, "benign (7)", 12_cat.
_LEADING_WORD = re.compile(r"([^\W\d_][^\d]*?)[\W_]*\d.*")
_TRAILING_WORD = re.compile(r".*\d[\W_]+([^\W\d_][^\d]*)")
_NUMBER_TOKENS = (
    re.compile(r"(\d{1,3})[\W_]+\d.*"),
    re.compile(r".*\d[\W_]+[^\W\d_]*[\W_]?(\d{1,3})"),
)
_MIN_EXAMPLES_PER_CLASS = 2
_MIN_MATCHING_FRACTION = 0.9
# Names whose first group is shared by near-copies within one directory.
_SOURCE_NAMES = re.compile(
    r"(\d{5})_\d{5}\.ppm"  # a track of GTSRB
    r"|(\d{5}_\d{5})_\d{5}\.png"  # the same on Kaggle
    r"|(.+)\.rf\.[0-9a-z]{20,}\.\w+"  # Roboflow's augmented copies
)
_PATIENT = re.compile(r"(?<![a-z])(?:patient|subject)[\W_]?(\d+)")


def extract_with_pattern(pattern: re.Pattern[str], paths: Sequence[str], flag: str) -> list[str]:
    """Return the first group, or else the whole match, of `pattern` (from `flag`) in each path."""
    values = []
    for path in paths:
        match = pattern.search(path)
        if not (value := match and match[min(1, pattern.groups)]):
            raise UserError(f"{flag} '{pattern.pattern}' does not match {path}.")
        values.append(value)
    return values


def infer_labels_from_names(images: list[DatasetFile]) -> list[str | None] | None:
    """Return the class in the name of each of `images`, or None if the names hold no classes.

    Raises:
        UserError: If a number in the names may be a class, as in 3_0001.png.
    """
    for pattern in (_LEADING_WORD, _TRAILING_WORD):
        words = _extract_tokens(pattern, images)
        words = [
            None if not word or _GENERIC_WORDS.fullmatch(word.lower()) else word for word in words
        ]
        if _are_classes(words):
            return words
    for pattern in _NUMBER_TOKENS:
        if _are_classes(numbers := _extract_tokens(pattern, images)):
            candidates = format_truncated_list(sorted(set(filter(None, numbers))))
            raise UserError(
                "The images have no labels, unless a number in their names is the class "
                f"({candidates}, as in {images[0]}). "
                r"If so, give a --label_pattern such as '(\d+)_[^/]*$'. To train without labels, "
                "give --label_column none."
            )
    return None


def infer_splits_from_names(images: list[DatasetFile]) -> list[str] | None:
    """Return the split of each of `images`, if all names start with one, as train_0.png does."""
    splits = []
    for image in images:
        if (split := SPLIT_WORDS.get(re.split(r"[^a-z]", image.name, maxsplit=1)[0])) is None:
            return None
        splits.append(split)
    return splits if "train" in splits and len(set(splits)) > 1 else None


def infer_group_from_name(image: DatasetFile) -> str | None:
    """Return the track, original image or patient that the path of `image` names, if any."""
    path = "/".join(image.parts).lower()
    if match := _SOURCE_NAMES.fullmatch(image.name):
        return f"{path.rpartition('/')[0]}/{match[match.lastindex or 0]}"
    if ("patient" in path or "subject" in path) and (match := _PATIENT.search(path)):
        return f"patient {int(match[1])}"
    return None


def _extract_tokens(pattern: re.Pattern[str], images: list[DatasetFile]) -> list[str | None]:
    split_prefix = re.compile(rf"^({'|'.join(SPLIT_WORDS)})(?![a-z])[\W_]*", re.IGNORECASE)
    stems = [image.stem for image in images]
    if all(map(split_prefix.match, stems)):
        stems = [split_prefix.sub("", stem) for stem in stems]
    return [match and match[1] for match in map(pattern.fullmatch, stems)]


def _are_classes(tokens: list[str | None]) -> bool:
    counts = Counter(filter(None, tokens))
    frequent = [count for count in counts.values() if count >= _MIN_EXAMPLES_PER_CLASS]
    return len(frequent) > 1 and sum(frequent) >= _MIN_MATCHING_FRACTION * len(tokens)
