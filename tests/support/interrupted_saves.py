"""Two models that differ in graph, weights and assets, and saves that stop at each step."""

import errno
import functools
import itertools
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import opweave as ow
from opweave import ops, protos

needs_links = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")

_CHANGES = {f"os.{x}" for x in ("rename", "link", "symlink", "rmdir")}


def write_version(folder, version, size=1):
    """A model whose answer has `version` thrice: from the graph, the weights and an asset."""
    with ow.Graph().as_default() as graph:
        w = ow.Variable(ops.fill([size], float(version)), name="w")
        text = ops.raw.ReadFile(ops.constant("nowhere", name="asset"))
        number = ops.raw.StringToNumber(ops.raw.Substr(text, 0, 1))
        held = ow.Variable(float(version), name="held")
        ops.raw.AssignVariableOp(held.handle, number, name="init")
        y = ops.identity(100.0 * version + 10.0 * ops.reduce_max(w) + held, name="y")
    model = ow.Model(graph)
    model.add_signature("serving_default", {}, {"y": y})
    with model.session() as session:
        session.run([w.initializer, held.initializer])
        ow.save_model(model, folder, session=session)
    file = folder / "saved_model.pb"
    saved = protos.SavedModel.FromString(file.read_bytes())
    saved.meta_graphs[0].asset_file_def.add(tensor_info={"name": "asset:0"}, filename="n.txt")
    saved.meta_graphs[0].collection_def["saved_model_main_op"].node_list.value.append("init")
    file.write_bytes(saved.SerializeToString())
    (folder / "assets").mkdir()
    (folder / "assets" / "n.txt").write_text(str(version) * 4 * size)
    return folder


def answer(model):
    model = model if isinstance(model, ow.Model) else ow.load(model)
    return int(model.signatures["serving_default"]()["y"])


def names_in(folder):
    return sorted(x.relative_to(folder).as_posix() for x in folder.rglob("*") if not x.is_dir())


def stopped_saves(source, old, out, how, lacking=""):
    """Copies of `old`, each after a save of `source` that stopped one step later than the last."""
    subprocess.run([sys.executable, "-P", __file__, source, old, out, how, lacking], check=True)
    return sorted(out.iterdir())


def _is_change(event, arguments):
    if event == "open":
        return arguments[2] & os.O_CREAT
    if event in ("os.mkdir", "os.remove"):  # Many of these find nothing to do.
        return os.path.lexists(arguments[0]) == (event == "os.remove")
    return event in _CHANGES


_loaded = functools.cache(ow.load)


def _save_until(step, source, target, how, lacking):
    model, steps = _loaded(source), itertools.count()
    os.fsync = lambda descriptor: None  # It is slow, and matters only if the power fails.

    def stop(event, arguments):
        if event in lacking.split():
            raise OSError(errno.EPERM, "not on this file system")
        if _is_change(event, arguments) and next(steps) == step:
            if how == "kill":
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
            raise OSError(errno.ENOSPC, "the disk is full")

    sys.addaudithook(stop)
    try:
        ow.save_model(model, target)
    except ow.Error:
        os._exit(2)
    os._exit(3 if next(steps) > step else 0)


if __name__ == "__main__":
    source, old, out, how, lacking = sys.argv[1:]
    ow.save_model(_loaded(source), Path(out, "warm"))  # Children then have nothing to import.
    shutil.rmtree(Path(out, "warm"))
    context = multiprocessing.get_context("spawn" if os.name == "nt" else "fork")
    for step in itertools.count():
        target = shutil.copytree(old, Path(out, f"{step:03}"))
        child = context.Process(target=_save_until, args=(step, source, target, how, lacking))
        child.start()
        child.join()
        assert child.exitcode != 1, "the save raised something that is no opweave.Error"
        if child.exitcode == 0:
            break
