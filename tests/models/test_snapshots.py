"""Whatever happens to its files, a loaded model gives its own answers or a clear error."""

import os
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.schemas.paging import Pages
from opweave.schemas.pinned_files import SMALL_BYTES, PinnedFile
from support.interrupted_saves import answer, names_in, write_version

LARGE = SMALL_BYTES // 4 + 1
SHARD = "variables/variables.data-00000-of-00001"


def delete(folder, other):
    for name in names_in(folder):
        (folder / name).unlink()


def save_over(folder, other):
    ow.save_model(ow.load(other), folder)
    assert answer(folder) == 222


def copy_over(folder, other):
    shutil.copytree(other, folder, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("size", "change"),
    [(1, delete), (1, save_over), (1, copy_over), (LARGE, delete), (LARGE, save_over)],
)
def test_a_model_outlives_its_files(tmp_path, size, change):
    model = ow.load(write_version(tmp_path / "m", 1, size))
    change(tmp_path / "m", write_version(tmp_path / "other", 2, size))
    assert answer(model) == answer(model.inlined()) == 111
    assert model.session(allow_read=[tmp_path]).run("y:0") == 111
    ow.save_model(model, tmp_path / "copy")
    assert answer(tmp_path / "copy") == 111


@pytest.mark.parametrize("name", [SHARD, "assets/n.txt"])
@pytest.mark.parametrize("way", ["truncated", "overwritten", "with its old time"])
def test_a_large_file_that_is_written_in_place_is_noticed(tmp_path, name, way):
    path = write_version(tmp_path, 1, LARGE) / name
    running, waiting, status = ow.load(tmp_path), ow.load(tmp_path), path.stat()
    assert answer(running) == 111
    path.write_bytes(b"" if way == "truncated" else b"2" * status.st_size)
    if way == "with its old time":
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert answer(running) == 111
    with pytest.raises(ow.DataLossError, match=f"{path.name}' (was overwritten|is damaged)"):
        answer(waiting)


def test_saving_an_edited_copy_over_the_folder_leaves_the_original_alone(tmp_path):
    model = ow.load(write_version(tmp_path, 1))
    edited = model.inlined()
    with edited.graph.as_default():
        assign = ops.raw.AssignVariableOp(edited.graph["w:0"], np.float32([5]))
    with edited.session() as session:
        session.run(assign)
        ow.save_model(edited, tmp_path, session=session)
    assert (answer(model), edited.session().run("y:0"), answer(tmp_path)) == (111, 151, 151)


def test_a_session_that_may_read_the_folder_can_restore_from_it_afresh(tmp_path):
    model = ow.load(write_version(tmp_path, 1))
    saver, prefix = model.metadata.proto.saver_def, tmp_path / "variables" / "variables"
    ow.save_checkpoint({"w": np.float32([7]), "held": 0.0}, prefix)
    for allowed, expected in ([], 111), ([tmp_path], 170):
        session = model.session(allow_read=allowed)
        session.run(saver.restore_op_name, {saver.filename_tensor_name: str(prefix)})
        assert session.run("y:0") == expected


def test_loading_reads_no_weights_and_running_holds_one_copy(tmp_path, monkeypatch):
    assert answer(write_version(tmp_path / "warm", 1)) == 111
    write_version(tmp_path / "m", 1, 8 * LARGE)
    (tmp_path / "m" / "assets" / "n.txt").write_text("1")
    mapped, new = [], Pages.__new__  # tracemalloc does not see these.
    monkeypatch.setattr(Pages, "__new__", lambda cls, size: mapped.append(size) or new(cls, size))
    tracemalloc.start()
    try:
        model = ow.load(tmp_path / "m")
        loading = tracemalloc.get_traced_memory()[1] + sum(mapped)
        assert answer(model) == 111
        running = tracemalloc.get_traced_memory()[1] + sum(mapped)
    finally:
        tracemalloc.stop()
    assert loading < SMALL_BYTES and 8 * SMALL_BYTES < running < 10 * SMALL_BYTES


def test_another_process_reads_a_pinned_file_by_name_and_checks_it(tmp_path):
    (tmp_path / "a").write_bytes(data := bytes(SMALL_BYTES + 1))
    copy = pickle.loads(pickle.dumps(PinnedFile(tmp_path / "a", checksum=True)))
    assert copy.read_bytes() == data
    (tmp_path / "a").write_bytes(b"1" * len(data))
    with pytest.raises(ow.DataLossError, match="overwritten"):
        copy.read_bytes()


@pytest.mark.parametrize("name", ["a\x1b[31m", "a\rb", "a\x9b", "a\u202eb", "a\nError: b"])
def test_an_error_holds_no_control_character_from_the_model(name):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [])
    with pytest.raises(ow.Error) as caught:
        ow.Model(graph).add_signature("s", {name: x}, {"y": x})(z=1)
    for error in caught.value, ow.Error(name, hint=lambda: name).within(name):
        assert str(error).replace("\n  ", "").isprintable()
