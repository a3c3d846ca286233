import json
from pathlib import Path

import pytest

from capsnet import UserError
from capsnet.exporters.destination import Destination
from tests.support import writers
from tests.support.processes import read_directory

METADATA = dict.fromkeys(["class_names", "image_shape", "resize", "input", "output"])


def install_files(path, files):
    for name, contents in files.items():
        writers.write_bytes(Path(f"draft-{len(files)}") / name, contents)
    destination = Destination(Path(path))
    destination.check_writable(overwrite=True)
    destination.install_draft(Path(f"draft-{len(files)}"), METADATA)


def test_a_directory_keeps_the_users_files_and_loses_stale_exported_ones():
    install_files("deploy", {"saved_model.pb": b"old", "variables/stale": b"old"})
    writers.write_bytes("deploy/serve.py", b"mine")
    install_files("deploy", {"saved_model.pb": b"new"})
    assert read_directory("deploy") == {
        Path("deploy/saved_model.pb"): b"new",
        Path("deploy/serve.py"): b"mine",
    }


def test_an_export_of_release_0_2_is_replaced():
    writers.write_bytes("deploy/saved_model.pb", b"old")
    writers.write_bytes("deploy/serve.py", b"mine")
    Path("deploy.json").write_text(json.dumps(METADATA))
    install_files("deploy", {"saved_model.pb": b"new"})
    assert sorted(read_directory("deploy").values()) == [b"mine", b"new"]


@pytest.mark.parametrize("foreign", ["deploy/saved_model.pb", "deploy.json", "deploy"])
def test_a_file_that_export_did_not_write_is_never_replaced(foreign):
    writers.write_bytes(foreign, b"{}")
    with pytest.raises(UserError, match=f"{foreign} was not written by `export`"):
        install_files("deploy", {"saved_model.pb": b"new"})
    assert Path(foreign).read_bytes() == b"{}"


def test_an_exported_file_that_was_edited_is_not_replaced():
    install_files("model.onnx", {".": b"old"})
    Path("model.onnx").write_bytes(b"edited")
    with pytest.raises(UserError, match="has changed since"):
        install_files("model.onnx", {".": b"new"})


def test_an_earlier_export_is_replaced_only_with_overwrite():
    install_files("model.onnx", {".": b"old"})
    with pytest.raises(UserError, match="give --overwrite"):
        Destination(Path("model.onnx")).check_writable(overwrite=False)
    install_files("model.onnx", {".": b"new"})
    assert Path("model.onnx").read_bytes() == b"new"


def test_an_invalid_output_is_refused(cli, trained):
    arguments = ("export", "--run", trained, "--overwrite", "--format")
    Path("directory").mkdir()
    cli(*arguments, "packed", "--output", "directory").assert_refused("is a directory")
    cli(*arguments, "keras", "--output", "model.h5").assert_refused("a .keras file")
    cli(*arguments, "keras", "--output", trained / "model.keras").assert_refused("inside the run")
