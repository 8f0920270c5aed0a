"""A save changes the model's own files, all at once, and no others."""

import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import opweave as ow
from opweave import protos
from support.interrupted_saves import answer, names_in, needs_links, stopped_saves, write_version
from support.saved_models import EXPORTED, traced_model

CHECKPOINT = ["variables/variables.data-00000-of-00001", "variables/variables.index"]
FILES = ["assets/n.txt", "saved_model.pb", *CHECKPOINT]


@pytest.fixture(autouse=True)
def without_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def old(tmp_path):
    return write_version(tmp_path / "old", 1)


@pytest.fixture
def new(tmp_path):
    return write_version(tmp_path / "new", 2)


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def edit_saved_model(folder, edit):
    saved = protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    edit(saved.meta_graphs)
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


def runs(values):
    return [value for value, _ in itertools.groupby(values)]


@pytest.mark.parametrize(
    ("how", "lacking"), [("kill", ""), ("fail", ""), ("kill", "os.symlink os.link")]
)
def test_a_save_that_stops_at_any_step_leaves_one_whole_model(tmp_path, old, new, how, lacking):
    write(old, "fingerprint.pb", "assets/mine.txt")
    folders = stopped_saves(new, old, tmp_path / "out", how, lacking)
    answers = [answer(folder) for folder in folders]
    assert len(folders) > 30 and set(answers) == {111, 222}
    assert how == "fail" or runs(answers) == [111, 222]
    model = ow.load(new)
    for folder, found in zip(folders, answers, strict=True):
        assert (folder / "fingerprint.pb").exists() == (found == 111)
        assert ow.load_checkpoint(folder)["w"] == found % 10
    for folder in folders[::5]:  # The next save clears what this one left.
        ow.save_model(model, folder)
        assert names_in(folder) == ["assets/mine.txt", *FILES] and answer(folder) == 222
        assert not any(path.is_symlink() for path in folder.rglob("*"))


@pytest.mark.tensorflow
def test_tensorflow_finds_one_whole_model_wherever_a_save_is_killed(tf, tmp_path, old, new):
    def by_both_loaders(folder):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
            first = session.run("y:0")
        loaded = tf.saved_model.load(str(folder))
        return int(first), int(loaded.signatures["serving_default"]()["y"])

    folders = stopped_saves(new, old, tmp_path / "out", "kill")
    assert runs(map(by_both_loaders, folders)) == [(111, 111), (222, 222)]


def test_a_killed_first_save_is_no_obstacle_to_the_next(tmp_path, new):
    (tmp_path / "empty").mkdir()
    model = ow.load(new)
    for folder in stopped_saves(new, tmp_path / "empty", tmp_path / "out", "kill")[::3]:
        assert not (folder / "saved_model.pb").exists() or answer(folder) == 222
        ow.save_model(model, folder)
        assert names_in(folder) == FILES


def test_saves_and_loads_at_once_see_whole_models(tmp_path, old, new):
    models, folder = [ow.load(old), ow.load(new)], shutil.copytree(old, tmp_path / "m")
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(ow.save_model, model, folder) for model in models * 10]
        loaded = []
        while not saves[-1].done() and len(loaded) < 200:
            loaded.append(ow.load(folder))
    assert [save.result() for save in saves] and names_in(folder) == FILES
    assert {answer(model) for model in [*loaded[::4], folder]} <= {111, 222}


def test_only_the_old_models_files_go(old, monkeypatch):
    mine = ["assets.extra/warmup", "assets/labels.txt", "logs/a", "variables/best.index"]
    write(old, *mine, "fingerprint.pb", "keras_metadata.pb", "saved_model.pbtxt")
    write(old, "debug/saved_model_debug_info.pb", "variables/variables.data-00001-of-00002")
    before = [(old / name).stat().st_ino for name in (".", "logs", *mine)]
    monkeypatch.chdir(old)
    ow.save_model(traced_model()[0], ".")
    assert names_in(Path()) == sorted([*mine, "saved_model.pb", *CHECKPOINT])
    assert [(old / name).stat().st_ino for name in (".", "logs", *mine)] == before


@pytest.mark.parametrize("name", ["assets/n.txt", "variables/variables.index", "fingerprint.pb"])
def test_a_file_that_is_in_the_way_and_no_models_is_not_lost(tmp_path, new, name):
    write(tmp_path / "m", name)
    with pytest.raises(ow.AlreadyExistsError, match=f"'{name}'.* would be lost"):
        ow.save_model(ow.load(new), tmp_path / "m")
    assert names_in(tmp_path / "m") == [name] and (tmp_path / "m" / name).read_text() == name


def test_a_missing_asset_fails_the_save(tmp_path, old, new):
    edit_saved_model(new, lambda x: x[0].asset_file_def.add(filename="gone.txt"))
    for folder in old, tmp_path / "fresh":
        with pytest.raises(ow.NotFoundError, match=r"gone\.txt"):
            ow.save_model(ow.load(new), folder)
    assert answer(old) == 111 and names_in(old) == FILES and not (tmp_path / "fresh").exists()


def test_extra_assets_and_function_aliases_travel(tmp_path):
    source = shutil.copytree(EXPORTED, tmp_path / "source")
    write(source, "assets.extra/deep/warmup")
    aliases = {next(iter(ow.load(source).graph.library)): "predict"}
    edit_saved_model(source, lambda x: x[0].meta_info_def.function_aliases.update(aliases))
    model = ow.load(source)
    shutil.rmtree(source)
    ow.save_model(model, tmp_path / "m")
    assert (tmp_path / "m" / "assets.extra/deep/warmup").read_text() == "assets.extra/deep/warmup"
    assert ow.load(tmp_path / "m").metadata.proto.meta_info_def.function_aliases == aliases


def test_other_meta_graphs_keep_their_values_or_the_save_is_refused(old, new):
    def add_another(meta_graphs):
        meta_graphs.add().CopyFrom(meta_graphs[0])
        meta_graphs[1].meta_info_def.tags[:] = ["train"]

    edit_saved_model(old, add_another)
    ow.save_model(ow.load(old), old)
    assert answer(old) == answer(ow.load(old, tags="train")) == 111
    (new / "assets" / "n.txt").write_text("1111")
    with pytest.raises(ow.AlreadyExistsError, match=r"\['train'\], whose value of 'w'"):
        ow.save_model(ow.load(new), old)
    ow.save_model(ow.load(EXPORTED), old)
    assert "look_up" in ow.load(old).signatures and answer(ow.load(old, tags="train")) == 111


@needs_links
def test_permissions_stay_and_a_shared_store_is_not_written(tmp_path, old, new):
    (tmp_path / "store").mkdir()
    for number, name in enumerate(FILES):
        (old / name).chmod(0o640)
        (old / name).symlink_to((old / name).rename(tmp_path / "store" / str(number)))
    other = shutil.copytree(old, tmp_path / "other", symlinks=True)
    third = shutil.copytree(old, tmp_path / "third", symlinks=True)
    ow.save_model(ow.load(new), old)
    ow.save_checkpoint({"w": 5.0}, third / "variables" / "variables")
    assert (answer(old), answer(other)) == (222, 111)
    paths = [old / name for name in FILES] + [third / name for name in CHECKPOINT]
    assert {path.lstat().st_mode & 0o777 for path in paths} == {0o640}


@needs_links
def test_a_save_does_not_write_through_a_link_into_another_model(tmp_path, old, new):
    folder = shutil.copytree(old, tmp_path / "m", ignore=shutil.ignore_patterns("variables"))
    (folder / "variables").symlink_to(old / "variables")
    with pytest.raises(ow.FailedPreconditionError, match="link leads out"):
        ow.save_model(ow.load(new), folder)
    assert answer(old) == 111


@needs_links
def test_a_work_folder_in_a_download_reaches_nothing_outside(tmp_path):
    write(tmp_path, "private/key", "m/.opweave-save-0/old/x")
    (tmp_path / "m/.opweave-save-0/old/assets").symlink_to(tmp_path / "private")
    (tmp_path / "m/.opweave-save-0/names").write_bytes(b"assets/key\0../private/key")
    with pytest.raises(ow.NotFoundError):
        ow.load(tmp_path / "m")
    assert names_in(tmp_path) == ["private/key"]


def test_a_subfolder_may_be_another_volume(old, new, monkeypatch):
    def within_a_volume(call):
        def checked(source, target):
            volumes = {Path(x).parent == old / "variables" for x in (source, target)}
            if len(volumes) > 1:
                raise OSError(errno.EXDEV, "cross-device link")
            return call(source, target)

        return checked

    monkeypatch.setattr(os, "link", within_a_volume(os.link))
    monkeypatch.setattr(os, "replace", within_a_volume(os.replace))
    ow.save_model(ow.load(new), old)
    assert answer(old) == 222 and names_in(old) == FILES
    assert not any(path.is_symlink() for path in old.rglob("*"))
