import dataclasses
import hashlib
import shutil
import types
from pathlib import Path

import pooch
import pytest

from capsnet.data.catalog import DATASETS
from tests.support.writers import write_bytes


@pytest.fixture(autouse=True)
def no_retry_delay(monkeypatch):
    monkeypatch.setattr(pooch.core, "time", types.SimpleNamespace(sleep=lambda seconds: None))


@pytest.fixture
def publish(mirror, monkeypatch):
    """Serve a directory's files as a dataset's downloads, with checksums to match."""

    def publish_download(download, directory):
        fallback = download.fallback and publish_download(download.fallback, directory)
        if not (path := Path(directory, download.name)).exists():
            return dataclasses.replace(download, fallback=fallback)
        write_bytes(mirror[1] / download.urls[0].split("://")[1].split("?")[0], path.read_bytes())
        checksum = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
        return dataclasses.replace(download, checksum=checksum, fallback=fallback)

    def publish_dataset(name, directory):
        downloads = [publish_download(each, directory) for each in DATASETS[name].downloads]
        spec = dataclasses.replace(DATASETS[name], downloads=downloads, search_paths=())
        monkeypatch.setitem(DATASETS, name, spec)

    yield publish_dataset
    for host in mirror[1].iterdir():
        shutil.rmtree(host)
