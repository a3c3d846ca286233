import contextlib
import functools
import http.server
import io
import json
import os
import shutil
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from capsnet.backend.startup import import_tensorflow
from capsnet.cli import main
from tests.support import writers

_ON_JAX = os.environ.get("KERAS_BACKEND") == "jax"
if _ON_JAX:
    sys.modules["tensorflow"] = None  # JAX must do without it
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling dominates the tests
else:
    # The models are tiny, so thread pools only contend with other test processes.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    import_tensorflow()

settings.register_profile(
    "quick",
    max_examples=3 if _ON_JAX else 20,  # JAX compiles for each shape
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    """A web server on loopback. Returns its URL and the directory that it serves."""
    directory = tmp_path_factory.mktemp("mirror")
    handler = functools.partial(QuietFiles, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", directory
        server.shutdown()


@pytest.fixture(scope="session", autouse=True)
def isolated_home(tmp_path_factory, mirror):
    """No test reads the user's caches, or downloads from anywhere but our own server."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPSNET_MIRROR", mirror[0])
        patch.setenv("KERAS_HOME", str(home / "keras"))
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@dataclass
class Outcome:
    status: int
    output: str
    errors: str

    @property
    def json(self):
        assert self.status == 0, self.errors
        return json.loads(self.output)

    def assert_refused(self, *expected):
        assert self.status == 2, self.output + self.errors
        assert "Traceback" not in self.errors
        for text in expected:
            assert str(text) in self.errors


def run_cli(*args):
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        status = main([str(word) for word in args])
    return Outcome(status, output.getvalue(), errors.getvalue())


@pytest.fixture
def cli():
    return run_cli


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """An easy dataset: 4 classes of 12x12 grey images, with 37 test images."""
    return writers.write_easy_npz(tmp_path_factory.mktemp("data") / "shapes.npz")


@pytest.fixture(scope="session")
def trained(tmp_path_factory, shapes):
    """A finished run on `shapes`. Copy it before changing it."""
    run = tmp_path_factory.mktemp("runs") / "trained"
    outcome = run_cli("--dataset", shapes, "--preset", "debug", "--steps", 60, "--run", run)
    assert outcome.status == 0, outcome.errors
    return run


@pytest.fixture
def copy(trained):
    return Path(shutil.copytree(trained, "logdir/copy"))


@pytest.fixture
def restore_registries():
    """Undo what a test registers."""
    from capsnet import data, layers, models, plugins
    from capsnet.config import components, presets, schema

    registries = [
        *(models.MODELS, layers.ROUTINGS, data.DATASETS, presets.MODEL_DEFAULTS, schema.FIELDS),
        *(schema.RESULT_SETTINGS, components.COMPONENT_SOURCES, plugins._loaded_plugins),
        models.BACKBONES,
    ]
    originals = [registry.copy() for registry in registries]
    yield
    for registry, original in zip(registries, originals, strict=True):
        registry.clear()
        (registry.extend if isinstance(registry, list) else registry.update)(original)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(ROOT / "tests/integration"):
            item.add_marker(pytest.mark.slow)
