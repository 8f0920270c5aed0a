import os

import pytest

import opweave as ow
from opweave.schemas.files import draft_name, replacing
from opweave.schemas.transactions import transaction


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    with pytest.raises(ow.ResourceExhaustedError, match="No space"), replacing(path) as file:
        file.write(b"half")
        raise OSError(28, os.strerror(28))
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name == "nt", reason="needs links and modes")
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
    with pytest.raises(ow.Error, match="not a folder"), transaction(tmp_path / "file", ["a"]):
        pass


def test_a_save_clears_what_a_killed_one_left(tmp_path):
    draft_name(tmp_path / "a").write_bytes(b"half")
    with replacing(tmp_path / "a") as file:
        file.write(b"new")
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"new"]


def test_a_save_inside_a_save_is_refused_and_does_not_hang(tmp_path):
    with replacing(tmp_path / "a") as file:
        file.write(b"outer")
        with pytest.raises(ow.Error, match="already saving"), replacing(tmp_path / "a"):
            pass
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"outer"]
