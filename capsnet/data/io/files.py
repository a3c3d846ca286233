"""Listing a dataset's files, opening them, and inferring their split from their name."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from compression import bz2, gzip
from typing import IO, NamedTuple

from capsnet.data.io.memory import check_fits_memory
from capsnet.data.io.outputs import list_output_names
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.parse_errors import wrap_parse_errors
from capsnet.utils.text import format_truncated_list

MAX_FILES = 10_000_000
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev", "eval"), "valid"),
    **dict.fromkeys(("test", "testing", "tests", "t10k", "holdout"), "test"),
}
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "__pycache__"}
# The affixes are for MultiMNIST's multitrain, NORB's trainduo and Kaggle's trainLabels.
_SPLIT_IN_NAME = re.compile(
    rf"(?<![a-z])(?:multi)?({'|'.join(SPLIT_WORDS)})(?:set|data|images|labels|duo)?(?![a-z])"
)


class DatasetFile(NamedTuple):
    """One file of a dataset.

    Attributes:
        directory: Its directory on disk. Files share this string, which saves memory.
        parts: Its directories and name within the dataset.
        origin: The directory or archive in which the user knows it to be.
    """

    directory: str
    parts: tuple[str, ...]
    origin: str

    def __str__(self) -> str:
        return _join_path(self.origin, os.sep.join(self.parts))

    @property
    def path(self) -> str:
        """Its location on disk."""
        return _join_path(self.directory, self.parts[-1])

    @property
    def name(self) -> str:
        """The file name in lower case, for matching."""
        return self.parts[-1].lower()

    @property
    def stem(self) -> str:
        """The file name without its last suffix, in its own case."""
        name = self.parts[-1]
        return name.rpartition(".")[0] or name

    @property
    def split(self) -> str | None:
        """The split that its name mentions, or else its nearest directory."""
        if self.name.startswith("extra_"):  # SVHN's
            return "extra"
        return next(filter(None, map(parse_split_name, reversed(self.parts))), None)

    def list_siblings(self) -> list[DatasetFile]:
        """Return the files in the same directory, whether or not the user named them."""
        return [
            DatasetFile(self.directory, (*self.parts[:-1], name), self.origin)
            for name in sorted(os.listdir(self.directory or "."))
            if not name.startswith(".") and os.path.isfile(_join_path(self.directory, name))
        ]

    def find_sibling(self, name: str) -> DatasetFile | None:
        """Return the sibling `name`, ignoring case, a ".gz" suffix, and "." in place of "-"."""

        def normalize_name(name: str) -> str:
            return re.sub("[._]", "-", name.lower().removesuffix(".gz"))

        expected = normalize_name(name)
        return next((f for f in self.list_siblings() if normalize_name(f.name) == expected), None)

    def require_sibling(self, name: str) -> DatasetFile:
        """Return the sibling `name` that holds this file's labels, or raise a `UserError`."""
        if sibling := self.find_sibling(name):
            return sibling
        raise UserError(f"The labels of {self} are missing. Put {name} beside it.")


def _join_path(directory: str, relative_path: str) -> str:
    """Like `os.path.join`, which is slow enough to matter for many small files."""
    separator = os.sep if directory and not directory.endswith(os.sep) else ""
    return f"{directory}{separator}{relative_path}"


def parse_split_name(name: str) -> str | None:
    """Return "train", "valid" or "test" if `name` mentions exactly one of them."""
    splits = {SPLIT_WORDS[word] for word in _SPLIT_IN_NAME.findall(name.lower())}
    return splits.pop() if len(splits) == 1 else None


def create_single_file(path: str) -> DatasetFile:
    """Return the file at `path` as a dataset of its own."""
    directory, name = os.path.split(path)
    return DatasetFile(directory, (name,), directory)


def list_files(directory: str, origin: str | None = None) -> list[DatasetFile]:
    """Return every visible file below `directory` in sorted order, except capsnet's own outputs.

    Args:
        directory: The directory to scan.
        origin: The archive that it was extracted from, for messages.
    """
    origin = origin or directory
    broken_links: list[str] = []
    scanned = _scan_directory(directory, (), origin, frozenset(), broken_links)
    files = list(itertools.islice(scanned, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise UserError(f"{origin} holds over {MAX_FILES:,} files, the limit.")
    if broken_links:
        progress.log_warning(f"Skipped broken links: {format_truncated_list(broken_links)}.")
    return files


def _scan_directory(
    path: str,
    parts: tuple[str, ...],
    origin: str,
    ancestors: frozenset[str],
    broken_links: list[str],
) -> Iterator[DatasetFile]:
    if (real_path := os.path.realpath(path)) in ancestors:  # a cycle of links
        return
    ancestors |= {real_path}
    entries = {entry.name: entry for entry in os.scandir(path)}
    outputs = list_output_names(entries, is_root=not parts)
    for name in sorted(entries):
        if name.startswith(".") or name in _SYSTEM_DIRECTORIES or name in outputs:
            continue
        if (entry := entries[name]).is_dir():
            yield from _scan_directory(entry.path, (*parts, name), origin, ancestors, broken_links)
        elif entry.is_file():
            yield DatasetFile(path, (*parts, name), origin)
        elif entry.is_symlink():
            broken_links.append(entry.path)


def group_by_split(files: list[DatasetFile]) -> dict[str, list[DatasetFile]]:
    """Group `files` by split. Those that name none are the train split, if no other file is."""
    groups: dict[str, list[DatasetFile]] = {}
    for file in files:
        groups.setdefault(file.split or "", []).append(file)
    unnamed = groups.pop("", [])
    if unnamed and "train" in groups:
        progress.log_warning(
            f"Skipped, as the name gives no split: {format_truncated_list(unnamed)}."
        )
    elif unnamed:
        groups["train"] = unnamed
    return groups


def select_one_per_split(files: list[DatasetFile]) -> dict[str, DatasetFile]:
    """Like `group_by_split`, but raise a `UserError` if a split has several files."""
    groups = group_by_split(files)
    for split, group in groups.items():
        if len(group) > 1:
            raise create_ambiguous_split_error(split, group)
    return {split: group[0] for split, group in groups.items()}


def create_ambiguous_split_error(split: str, candidates: Iterable[object]) -> UserError:
    """Return the error for several `candidates` for one `split`."""
    return UserError(
        f"Several files could be the {split} split: {format_truncated_list(candidates)}. "
        "Give the path of one, or a directory with one file for each split."
    )


def compute_file_fingerprint(files: Iterable[DatasetFile]) -> str:
    """Return a hash that changes when one of `files` is added, removed, renamed or rewritten."""
    digest = hashlib.sha256()
    for file in files:
        status = os.stat(file.path)
        identity = (file.parts, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        digest.update(ascii(identity).encode())
    return digest.hexdigest()


def detect_compression(file: DatasetFile) -> str | None:
    """Return "gzip" or "bzip2" from the first bytes, as browsers decompress without renaming."""
    with open(file.path, "rb") as stream:
        start = stream.read(3)
    return {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2"}.get(start)


@contextlib.contextmanager
def open_decompressed(file: DatasetFile, kind: str) -> Iterator[IO[bytes]]:
    """Open `file`, decompressing it if need be. A parse error says that it is not `kind`."""
    opener = {"gzip": gzip.open, "bzip2": bz2.open, None: open}[detect_compression(file)]
    with wrap_parse_errors(file, kind), opener(file.path, "rb") as stream:  # type: ignore[operator]
        yield stream


def read_decompressed(file: DatasetFile, kind: str, expansion: int = 2) -> bytes:
    """Return the contents of `file`, if `expansion` times their size fits in memory."""
    check_fits_memory(file, expansion * os.path.getsize(file.path))
    chunks, size = [], 0
    with open_decompressed(file, kind) as stream:
        while chunk := stream.read(64 << 20):
            chunks.append(chunk)
            size += len(chunk)
            check_fits_memory(file, expansion * size)
    return b"".join(chunks)
