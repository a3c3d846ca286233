"""The entries of the dataset catalog."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Download:
    """One file of a built-in dataset.

    Attributes:
        name: Its name in the dataset's directory.
        urls: Its locations, which are tried in order.
        checksum: "sha256:…" or "md5:…", if one is published.
        fallback: The same data in another file, for when every URL fails.
    """

    name: str
    urls: tuple[str, ...]
    checksum: str | None
    fallback: Download | None = None


@dataclass(frozen=True)
class DatasetSpec:
    """A dataset that has a name.

    Attributes:
        description: One line for the `data` command.
        class_names: The name of each integer label. Default: as the files give them.
        downloads: Its files.
        search_paths: Where else it may be. {keras} is Keras's home, {package} this package and
            {data} `--data_dir`.
        directory: Its directory under `--data_dir`, if that is not its name.
        files: Patterns of the file names to read, each of which must match. Default: all files.
        sizes: The number of examples in each official split.
        train_sample_size: Draw this many training examples; the others are the test split.
        tfds: Its name in TensorFlow Datasets, if it comes from there.
        splits: The splits that its downloads hold.
        derived_from: The `--dataset` value that it abbreviates, such as "overlapped:mnist".
        tested_on: The dataset whose test split replaces its own.
        novel_angle: For smallNORB: the angle whose novel values are the test split.
        needs_all_downloads: Whether to complete a directory that has only some of `downloads`.
        legacy_downloads: The files that runs of formats 1 and 2 used, if they differ.
        defaults: The settings that apply unless they are given.
        loader: Returns the arrays of a registered dataset, by split.
    """

    description: str
    class_names: Sequence[str] | None = None
    downloads: Sequence[Download] = ()
    search_paths: Sequence[str] = ()
    directory: str | None = None
    files: Sequence[str] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    train_sample_size: int | None = None
    tfds: str | None = None
    splits: Sequence[str] = ("train", "test")
    derived_from: str | None = None
    tested_on: str | None = None
    novel_angle: str | None = None
    needs_all_downloads: bool = False
    legacy_downloads: Sequence[Download] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    loader: Callable[[], Mapping[str, Any]] | None = None


def create_downloads(base_urls: str, checksums: Mapping[str, str | None]) -> list[Download]:
    """Return a `Download` for each path in `checksums`, below each of the spaced `base_urls`."""
    return [
        Download(path.replace("/", "-"), tuple(url + path for url in base_urls.split()), checksum)
        for path, checksum in checksums.items()
    ]
