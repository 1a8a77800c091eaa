"""Models in tar and zip files."""

import io
import os
import shutil
import struct
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest

import modelio
from modelio.formats import archives
from tests.helpers.models import cli, contents
from tests.helpers.variants import computed_by, variant


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Nothing may stay in the temporary folder."""
    monkeypatch.chdir(tmp_path)
    os.mkdir("tmp")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    modelio.save(variant(1), "zoo/det/inference.pdmodel")
    yield
    assert not os.listdir("tmp")


def tar_with(*members):
    with tarfile.open("m.tar", "w") as archive:
        for name, kind, content in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            if kind == tarfile.REGTYPE:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
            else:
                member.linkname = content
                archive.addfile(member)
    return "m.tar"


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
@pytest.mark.parametrize("root", ["zoo", "zoo/det"])
def test_a_model_is_read_with_its_side_files(tmp_path, kind, root):
    archive = shutil.make_archive("m", kind, root)
    assert computed_by(archive) == computed_by(modelio.load(archive).path) == 1
    assert modelio.load_state(archive)["table"].tobytes() == variant(1).params["table"].tobytes()
    cli("save", archive, "out/inference.pdmodel")
    assert contents(tmp_path / "out") == contents(tmp_path / "zoo/det")


def test_the_verbs_take_one():
    archive = shutil.make_archive("m", "tar", "zoo")
    assert "m.tar/det/inference.pdmodel" in cli("load", archive).stdout
    cli("view", archive, "-o", "m.html")
    cli("export", archive, "-o", "m.onnx")
    cli("diff", archive, "zoo/det")
    assert "name a .json" in cli("save", archive, "out.tar", status=1).stderr


def test_one_of_several_models_is_named_by_its_folder():
    modelio.save(variant(2, 1), "zoo/rec")
    shutil.make_archive("m", "zip", "zoo")
    with pytest.raises(modelio.FormatError, match=r"^m.zip holds more than one model.* m.zip/det, m.zip/rec"):
        modelio.load("m.zip")
    assert (computed_by("m.zip/det"), computed_by("m.zip/rec")) == (1, 2)


def test_links_inside_it_are_followed_and_macos_twins_ignored(tmp_path):
    files = contents(tmp_path / "zoo/det")
    archive = tar_with(
        ("a/m.pdiparams", tarfile.SYMTYPE, "../blobs/1"),
        ("blobs/1", tarfile.REGTYPE, files["inference.pdiparams"]),
        ("blobs/2", tarfile.REGTYPE, files["inference.pdmodel"]),
        ("a/m.pdmodel", tarfile.LNKTYPE, "blobs/2"),
        ("__MACOSX/a/._m.pdmodel", tarfile.REGTYPE, b"\0\5"),
        ("a/pipe", tarfile.FIFOTYPE, ""),
    )
    assert computed_by(archive) == 1


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "..\\outside", "{}/outside"])
def test_no_member_lies_outside(tmp_path, name):
    name = name.format(tmp_path)
    with zipfile.ZipFile("m.zip", "w") as archive:
        archive.writestr(name, b"1")
    for member in [(name, tarfile.REGTYPE, b"1"), ("in", tarfile.SYMTYPE, name), ("in", tarfile.LNKTYPE, name), None]:
        with pytest.raises(modelio.FormatError, match="would lie outside"):
            modelio.load(tar_with(member) if member else "m.zip")
    assert not list(tmp_path.rglob("outside"))


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_its_expansion_and_its_members_are_limited(tmp_path, monkeypatch, kind):
    os.mkdir("zeros")
    (tmp_path / "zeros/a").write_bytes(bytes(2**21))
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 2**20)
    with pytest.raises(modelio.FormatError, match="100 times its size and 1 MB"):
        modelio.load(shutil.make_archive("m", kind, "zeros"))
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)
    with pytest.raises(modelio.FormatError, match="over 2 members"):
        modelio.load(shutil.make_archive("m", kind, "zoo"))


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
def test_a_damaged_one_is_an_error_that_names_it(tmp_path, kind):
    path = tmp_path / shutil.make_archive("m", kind, "zoo")
    whole = path.read_bytes()
    for at in np.random.default_rng(0).integers(len(whole) // 10, len(whole) * 9 // 10, 4):
        flipped = [] if kind == "tar" else [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]]  # has no checksum
        for damaged in (whole[:at], *flipped):
            path.write_bytes(damaged)
            with pytest.raises(modelio.FormatError, match=path.name):
                modelio.load(path)


def test_a_paddle_lite_model_is_recognised(tmp_path):
    os.mkdir("lite")
    (tmp_path / "lite/m.nb").write_bytes(struct.pack("<H16sQ", 2, b"v2.13-rc", 100) + bytes(100))
    for path in ("lite/m.nb", "lite", shutil.make_archive("m", "tar", "lite")):
        assert "it is a Paddle Lite model" in cli("load", path, status=1).stderr
