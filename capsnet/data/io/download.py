"""Downloading a built-in dataset's files, and verifying their published checksums."""

import os
import shutil
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any

import filelock
import pooch
import requests

from capsnet.data.spec import Download
from capsnet.errors import UserError
from capsnet.utils import progress

MIRROR_VARIABLE = "CAPSNET_MIRROR"
_TIMEOUT_SECONDS = (3, 30)  # to connect, and between bytes
_ATTEMPTS = 3
_TRANSIENT_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)

pooch.get_logger().setLevel("WARNING")


class _DownloadError(Exception):
    """A URL failed permanently. pooch does not retry after this type of error."""


def download_files(dataset: str, downloads: Sequence[Download], directory: Path) -> None:
    """Put all the missing `downloads` of `dataset` in `directory`, or none of them.

    Complete files stay in a hidden directory until then, so a second call skips them.

    Raises:
        UserError: If one fails. The message lists the files to download manually.
    """
    staging = directory / ".downloading"
    staging.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(directory / ".download.lock"):
        missing = [download for download in downloads if not (directory / download.name).exists()]
        try:
            names = [_fetch_with_fallback(download, staging) for download in missing]
        except _DownloadError as error:
            urls = "\n".join(f"  {_list_urls(download)[0]}" for download in downloads)
            raise UserError(
                f"{dataset} is not on this machine, and downloading it failed: {error}.\n"
                f"Put these files in {directory}:\n{urls}"
            ) from error
        for name in names:
            (staging / name).replace(directory / name)
        shutil.rmtree(staging, ignore_errors=True)


def _list_urls(download: Download) -> list[str]:
    if mirror := os.environ.get(MIRROR_VARIABLE):
        # A mirror keeps each original host's files in a directory of that name.
        return [f"{mirror.rstrip('/')}/{download.urls[0].split('://')[1]}"]
    return list(download.urls)


def _fetch_with_fallback(download: Download, directory: Path) -> str:
    """Try each URL, then the fallback. Return the name of the file that was written."""
    errors = []
    for candidate in filter(None, (download, download.fallback)):
        for url in _list_urls(candidate):
            try:
                _fetch_url(url, candidate, directory)
            except _DownloadError as error:
                errors.append(str(error))
            else:
                return candidate.name
    raise _DownloadError("; ".join(errors))


def _fetch_url(url: str, download: Download, directory: Path) -> None:
    name = download.name
    fetcher = pooch.Pooch(
        directory, "", {name: download.checksum}, {name: url}, retry_if_failed=_ATTEMPTS - 1
    )
    try:
        fetcher.fetch(name, downloader=_stream_to_file)
    except requests.HTTPError as error:
        raise _DownloadError(str(error)) from error
    except requests.RequestException as error:
        raise _DownloadError(f"the connection to {url} failed or timed out") from error
    except ValueError as error:
        raise _DownloadError(f"{url} does not match its checksum") from error
    if download.checksum is None:
        progress.log_warning(f"{name} has no published checksum, so it is not verified.")


def _stream_to_file(url: str, path: str, *_: Any, **__: Any) -> None:
    with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        status = response.status_code
        if 400 <= status < 500 and status not in _TRANSIENT_CLIENT_ERRORS:
            raise _DownloadError(f"{url} returned {status} {response.reason}")
        response.raise_for_status()
        size = int(response.headers.get("content-length", 0)) or None
        label = f"Downloading {url.rsplit('/', 1)[1].partition('?')[0]}"
        with open(path, "wb") as file, progress.track_task(label, size) as task:
            for chunk in response.iter_content(1 << 16):
                task.advance(file.write(chunk))
