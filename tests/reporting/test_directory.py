"""Which files of a report's directory are replaced, deleted and kept."""

from pathlib import Path

import pytest

from capsnet import UserError
from capsnet.reporting.directory import check_report_directory, stage_report

REPORT = Path("report")


def publish_files(names, text):
    with stage_report(REPORT) as staging:
        for name in names:
            (staging / name).write_text(text)


def read_files():
    return {path.name: path.read_text() for path in REPORT.iterdir() if path.name != ".report"}


def test_a_new_report_replaces_the_old_one_and_keeps_other_files():
    publish_files(["roc.png", "mistakes.png", "perturbation-class-0.png"], "old")
    (REPORT / "notes.txt").write_text("mine")
    publish_files(["roc.png"], "new")
    assert read_files() == {
        "roc.png": "new",
        "perturbation-class-0.png": "old",
        "notes.txt": "mine",
    }


@pytest.mark.parametrize("name", ["roc.png", "metrics.tex"])
def test_an_edited_or_added_file_is_never_replaced(name):
    publish_files(["roc.png", "curves.png"], "old")
    (REPORT / name).write_text("mine")
    before = read_files()
    with pytest.raises(UserError, match=name):
        publish_files(["curves.png", "roc.png", "metrics.tex"], "new")
    assert read_files() == before


def test_a_format_2_report_is_recognized_by_its_file_names():
    REPORT.mkdir()
    for name in (".report", "curves.png", "figure.png"):
        (REPORT / name).touch()
    publish_files(["curves.png"], "new")
    assert read_files() == {"curves.png": "new", "figure.png": ""}


def test_a_directory_without_a_report_is_refused():
    REPORT.mkdir()
    (REPORT / "curves.png").touch()
    with pytest.raises(UserError, match="not a report's"):
        check_report_directory(REPORT)
