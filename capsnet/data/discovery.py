"""From `--dataset` to the files that hold it and the format that reads them."""

import fnmatch
import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from capsnet.config.options.reader import ReaderOptions
from capsnet.data import legacy
from capsnet.data.formats import FORMATS, Format, image_directory, pixel_csv
from capsnet.data.io.archives import expand_archives, is_archive
from capsnet.data.io.files import DatasetFile, create_single_file, list_files
from capsnet.data.io.tables import is_manifest_table
from capsnet.data.raw import RawDataset
from capsnet.data.spec import DatasetSpec
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.text import format_truncated_list

_MAX_ARCHIVE_DEPTH = 2  # Kaggle nests train.zip and test.zip in another archive
_MAX_PREVIEWS = 20


class Discovered(NamedTuple):
    """A format, and the files that it selected."""

    format: Format
    files: list[DatasetFile]

    def read_files(self, options: ReaderOptions) -> RawDataset:
        """Read the files in their format."""
        return self.format.read_files(self.files, options)


def discover_at_path(path: str, options: ReaderOptions) -> Discovered:
    """Find the dataset at `path`: a file, a directory or a glob pattern."""
    files = _list_path(path)
    if os.path.isfile(path) and image_directory.is_manifest(files[0]):
        manifest = files[0]  # it stands for the images beside it
        images = image_directory.list_examples(list_files(os.path.dirname(path) or "."))
        files = [manifest, *images]
    if discovered := _detect_format(files, options):
        return discovered
    names = format_truncated_list("/".join(file.parts) for file in files)
    contents = f"It holds {names or 'no files'}. " if os.path.isdir(path) else ""
    raise UserError(
        f"{path} is not a dataset in a known format. {contents}"
        f"The formats are: {', '.join(FORMATS)}; also in a zip or tar file."
    )


def discover_by_name(name: str, spec: DatasetSpec, options: ReaderOptions) -> Discovered:
    """Find the built-in dataset `name` in `data_dir` or in its search paths, or download it."""
    directory = Path(options.data_dir).expanduser() / (spec.directory or name)
    downloads = spec.legacy_downloads if options.is_legacy else ()
    downloads = downloads or spec.downloads
    names = {download.name for download in downloads}
    ignored = {download.name for download in (*spec.downloads, *spec.legacy_downloads)} - names

    def search_location(path: str) -> Discovered | None:
        files = [file for file in _list_path(path) if file.parts[-1] not in ignored]
        return _detect_format(files, options, spec.files)

    present = {file_name for file_name in names if (directory / file_name).exists()}
    is_partial = spec.needs_all_downloads and 0 < len(present) < len(names)
    if not is_partial and (discovered := search_location(str(directory))):
        return discovered

    roots = {
        "data": directory.parent,
        "keras": Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser(),
        "package": Path(__file__).parents[1],
    }
    for path in (os.path.expanduser(template.format(**roots)) for template in spec.search_paths):
        if discovered := search_location(path):
            if downloads:
                progress.log_info(f"Found {name} in {path}.")
            return discovered

    if not downloads:
        raise UserError(
            f"{name} cannot be downloaded. Put {' and '.join(spec.files)} in {directory}."
        )
    from capsnet.data.io.download import download_files  # its libraries are slow to import

    download_files(name, downloads, directory)
    if discovered := search_location(str(directory)):
        return discovered
    raise UserError(
        f"The files in {directory} are not {name}. Move them away to download it again."
    )


def _list_path(path: str) -> list[DatasetFile]:
    if os.path.isdir(path):
        return list_files(path)
    matches = [path] if os.path.isfile(path) else sorted(glob.glob(path))
    return [create_single_file(match) for match in matches if os.path.isfile(match)]


def _detect_format(
    files: list[DatasetFile], options: ReaderOptions, patterns: Sequence[str] = ()
) -> Discovered | None:
    for _ in range(_MAX_ARCHIVE_DEPTH):
        discovered = _select_format(_filter_by_patterns(files, patterns), options)
        if not (archives := _select_archives(list(filter(is_archive, files)), discovered)):
            return discovered
        files = expand_archives(files, archives, options)
    return _select_format(_filter_by_patterns(files, patterns), options)


def _select_archives(
    archives: list[DatasetFile], discovered: Discovered | None
) -> list[DatasetFile]:
    """Return the `archives` that add to the files beside them, which are often their contents."""
    if not discovered or not archives:
        return archives
    reader, files = discovered
    if reader is image_directory:  # which also selects whatever may hold labels
        files = [*image_directory.list_examples(files), *filter(image_directory.is_manifest, files)]
    has_only_manifests = reader is pixel_csv and all(map(is_manifest_table, files))
    has_only_previews = reader is image_directory and all(len(file.parts) == 1 for file in files)
    if has_only_manifests or (has_only_previews and len(files) < _MAX_PREVIEWS):
        return archives
    present = {file.split for file in files}
    return [file for file in archives if None not in present and file.split not in {None, *present}]


def _filter_by_patterns(files: list[DatasetFile], patterns: Sequence[str]) -> list[DatasetFile]:
    matches = [[f for f in files if fnmatch.fnmatch(f.name, pattern)] for pattern in patterns]
    if any(matches) and not all(matches):
        missing = patterns[matches.index([])]
        raise UserError(f"{missing} is missing beside {next(filter(None, matches))[0]}.")
    return [file for group in matches for file in group] if patterns else files


def _select_format(files: list[DatasetFile], options: ReaderOptions) -> Discovered | None:
    files = legacy.drop_newer_formats(files) if options.is_legacy else files
    for reader in FORMATS.values():
        if selected := reader.select_files(files):
            return Discovered(reader, selected)
    return None
