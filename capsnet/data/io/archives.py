"""Reading a zip or tar file as the directory that it holds."""

import os
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.cache import check_disk_space, open_cache_entry
from capsnet.data.io.files import MAX_FILES, DatasetFile, compute_file_fingerprint, list_files
from capsnet.errors import UserError
from capsnet.utils import progress
from capsnet.utils.parse_errors import wrap_parse_errors

MAX_EXTRACTED_BYTES = 500 * 10**9
_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")


def is_archive(file: DatasetFile) -> bool:
    """Return whether `file` has the suffix of a zip or tar file."""
    return file.name.endswith(_SUFFIXES)


def expand_archives(
    files: list[DatasetFile], archives: list[DatasetFile], options: ReaderOptions
) -> list[DatasetFile]:
    """Return `files`, with each of `archives` replaced by its members in the cache."""
    expanded = [file for file in files if file not in archives]
    for archive in archives:
        members = _list_members(archive, options)
        if len(files) > 1:  # then its name matters, as in train.zip and test.zip
            suffix = next(suffix for suffix in _SUFFIXES if archive.name.endswith(suffix))
            prefix = (*archive.parts[:-1], archive.parts[-1][: -len(suffix)])
            members = [m._replace(parts=prefix + m.parts, origin=archive.origin) for m in members]
        expanded += members
    return expanded


def _list_members(archive: DatasetFile, options: ReaderOptions) -> list[DatasetFile]:
    def extract_archive(directory: Path) -> None:
        extract = _extract_zip if archive.name.endswith(".zip") else _extract_tar
        with progress.track_task(f"Extracting {archive.parts[-1]}", None) as task:
            extract(archive, directory, task)

    key, fingerprint = os.path.abspath(archive.path), compute_file_fingerprint([archive])
    with open_cache_entry(options, key, fingerprint, extract_archive) as directory:
        return list_files(str(directory), str(archive))


def _extract_zip(archive: DatasetFile, directory: Path, task: progress.Task) -> None:
    with wrap_parse_errors(archive, "a zip file"), zipfile.ZipFile(archive.path) as opened:
        members = opened.infolist()
        total_bytes = sum(member.file_size for member in members)
        _check_limits(archive, len(members), total_bytes)
        check_disk_space(directory, total_bytes, archive)
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # from some Windows programs
            try:
                opened.extract(member, directory)  # which drops ".." and a leading "/"
            except RuntimeError as error:  # a password, or an unsupported compression method
                raise UserError(f"Cannot extract {archive}: {error}. Extract it first.") from error
            task.advance()


def _extract_tar(archive: DatasetFile, directory: Path, task: progress.Task) -> None:
    def iter_members(opened: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        total_bytes = 0
        for count, member in enumerate(opened, 1):
            if member.issym():  # a link between directories can multiply the listing
                raise UserError(
                    f"{archive} holds a symbolic link, {member.name}. Create it with `tar -h`."
                )
            total_bytes += member.size
            _check_limits(archive, count, total_bytes)
            check_disk_space(directory, member.size, archive)
            yield member
            task.advance()

    with wrap_parse_errors(archive, "a tar file"), tarfile.open(archive.path) as opened:
        try:
            opened.extractall(directory, iter_members(opened), filter="data")
        except (tarfile.FilterError, KeyError) as error:  # the second: a link to no member
            raise UserError(f"{archive} is not safe to extract: {error}.") from error


def _check_limits(archive: DatasetFile, member_count: int, total_bytes: int) -> None:
    if member_count > MAX_FILES or total_bytes > MAX_EXTRACTED_BYTES:
        raise UserError(
            f"{archive} extracts to more than the limit of {MAX_FILES:,} files or "
            f"{MAX_EXTRACTED_BYTES // 10**9} GB. Extract it first and give the directory."
        )
