import contextlib
import dataclasses
import hashlib
import http.server
import pickle
import shutil
import socket
import threading
from pathlib import Path

import pytest

from capsnet import UserError
from capsnet.data.catalog import DATASETS
from capsnet.data.io import download
from capsnet.data.spec import Download
from tests.support import writers
from tests.support.reading import assert_split_equal, get_sizes, read_path
from tests.support.writers import create_noise, write_bytes


def test_a_download_is_kept_and_not_repeated(publish, mirror):
    writers.write_idx_dataset("origin", compressed=True, suffix=".gz")
    publish("kmnist", "origin")
    assert get_sizes(read_path("kmnist")) == {"train": 30, "test": 10}
    shutil.rmtree(next(mirror[1].iterdir()))
    assert get_sizes(read_path("kmnist")) == {"train": 30, "test": 10}


def test_a_download_that_fails_its_checksum_is_not_kept(publish, mirror):
    writers.write_idx_dataset("origin", compressed=True, suffix=".gz")
    publish("kmnist", "origin")
    served = next(mirror[1].rglob("t10k-images*"))
    good = served.read_bytes()
    served.write_bytes(good[:-5])
    with pytest.raises(UserError, match=r"t10k-images-idx3-ubyte\.gz does not match its checksum"):
        read_path("kmnist")
    assert not list(Path("data/kmnist").glob("[!.]*")) and not list(Path("data").rglob("*t10k*"))
    served.write_bytes(good)
    assert get_sizes(read_path("kmnist")) == {"train": 30, "test": 10}


CONTENTS = b"digits" * 1000


@contextlib.contextmanager
def serve_with_faults(monkeypatch, fault, fault_count):
    """Run a mirror whose first `fault_count` responses fail. Yield the list of its requests."""
    requests, is_finished = [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            current = fault if len(requests) <= fault_count else None
            if current == "dropped":
                return
            self.send_response_only(current if isinstance(current, int) else 200)
            self.send_header("Content-Length", len(CONTENTS))
            self.end_headers()
            self.wfile.write(
                {None: CONTENTS, "corrupt": CONTENTS[::-1]}.get(current, CONTENTS[:99])
            )
            if current == "stalled":
                is_finished.wait()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("CAPSNET_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(download, "_TIMEOUT_SECONDS", (3, 0.4 if fault == "stalled" else 30))
        try:
            yield requests
        finally:
            is_finished.set()
            server.shutdown()


def download_contents():
    checksum = f"sha256:{hashlib.sha256(CONTENTS).hexdigest()}"
    download.download_files(
        "toy", [Download("a.gz", ("http://127.0.0.1/a.gz",), checksum)], Path("data")
    )


FAULTS = ["dropped", "truncated", "corrupt", 408, 429, 503]


@pytest.mark.parametrize("fault", [*FAULTS, pytest.param("stalled", marks=pytest.mark.slow)])
def test_the_third_attempt_may_succeed(monkeypatch, fault):
    with serve_with_faults(monkeypatch, fault, 2):
        download_contents()
    assert Path("data/a.gz").read_bytes() == CONTENTS


@pytest.mark.parametrize("fault", [*FAULTS, 404])
def test_a_transient_fault_is_tried_three_times_and_nothing_is_kept(monkeypatch, fault):
    with serve_with_faults(monkeypatch, fault, 9) as requests, pytest.raises(UserError):
        download_contents()
    assert len(requests) == (1 if fault == 404 else 3) and not list(Path("data").rglob("[!.]*"))


def test_cifar_falls_back_to_the_python_archive_of_keras(publish):
    images = create_noise(2, 32, 32, 3)
    batch = pickle.dumps({"data": images.transpose(0, 3, 1, 2).reshape(2, -1), "labels": [3, 9]})
    for name in ("data_batch_1", "test_batch"):
        write_bytes(f"all/cifar-10-batches-py/{name}", batch)
    shutil.make_archive("origin/cifar-10-python", "gztar", "all")
    publish("cifar10", "origin")
    assert_split_equal(read_path("cifar10").splits["test"], images, [3, 9])


def test_offline_the_error_says_which_files_to_put_where(cli, monkeypatch):
    spec = DATASETS["fashion-mnist"]
    monkeypatch.setitem(DATASETS, "fashion-mnist", dataclasses.replace(spec, search_paths=()))
    with socket.socket() as listener:  # bound but not listening
        listener.bind(("127.0.0.1", 0))
        monkeypatch.setenv("CAPSNET_MIRROR", f"http://127.0.0.1:{listener.getsockname()[1]}")
        outcome = cli("--dataset", "fashion-mnist")
    outcome.assert_refused("data/fashion-mnist", *(file.name for file in spec.downloads))
    assert not Path("logdir").exists()
