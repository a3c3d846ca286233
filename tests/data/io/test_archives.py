import shutil
import tarfile
import zipfile

import pytest

from capsnet import UserError
from capsnet.data.io import archives
from tests.support.reading import list_examples, read_path
from tests.support.writers import create_noise, write_bytes, write_class_directories, write_image


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "zstdtar"])
def test_an_archive_reads_as_its_directory(kind):
    write_class_directories("set/train", ["cat", "dog"])
    assert list_examples(
        read_path(shutil.make_archive("packed", kind, ".", "set"))
    ) == list_examples(read_path("set"))


def test_a_zip_file_cannot_write_outside_its_directory(tmp_path):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(write_image("a.png", create_noise(4, 4)), "../../escaped.png")
    read_path("a.zip", cache_dir=tmp_path / "cache")
    assert [path.parent.parent.name for path in tmp_path.rglob("escaped.png")] == ["cache"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("../escaped", tarfile.REGTYPE), ("link", tarfile.SYMTYPE), ("link", tarfile.LNKTYPE)],
)
def test_a_tar_member_that_points_outside_is_refused(name, kind):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, "../.."
    with tarfile.open("a.tar", "w") as archive:
        archive.addfile(member)
    with pytest.raises(UserError, match=r"a\.tar (is not safe|holds a symbolic link)"):
        read_path("a.tar")


@pytest.mark.parametrize("kind", ["zip", "gztar", "zstdtar"])
def test_an_archive_past_the_size_limit_is_refused(kind, monkeypatch):
    write_bytes("set/a.png", bytes(10_000))
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", 9_999)
    with pytest.raises(UserError, match="extracts to more than the limit"):
        read_path(shutil.make_archive("packed", kind, "set"))
