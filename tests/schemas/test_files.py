import ctypes
import os
from pathlib import Path

import pytest

import opweave as ow
from opweave.schemas.files import replacing, replacing_folder


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    with pytest.raises(ow.ResourceExhaustedError, match="No space"), replacing(path) as file:
        file.write(b"half")
        raise OSError(28, os.strerror(28))
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]


def test_replacing_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with replacing(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o600,
    )


def test_files_and_folders_do_not_replace_each_other(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ow.FailedPreconditionError, match="not a file"), replacing(tmp_path):
        pass
    with pytest.raises(ow.Error, match="not a folder"), replacing_folder(tmp_path / "file"):
        pass


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_folder_is_replaced_even_from_inside(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "old").touch()
    monkeypatch.chdir(folder)
    with replacing_folder(Path()) as draft:
        (draft / "new").touch()
    assert list(Path().iterdir()) == [Path("new")]
    assert list(tmp_path.iterdir()) == [folder]
