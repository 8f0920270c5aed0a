import numpy as np
import pytest

import opweave as ow
from opweave import lookup
from support.graphs import refused


def build(library, start):
    """The same objects in TensorFlow or opweave, with values that count up from `start`."""
    values = iter(range(start, start + 10))
    root, layer = library.Module(), library.Module()
    layer.w = library.Variable(np.full((2, 2), next(values), np.float32))
    root.layers = [layer, (library.Variable(next(values)),)]
    root.named = {"a/b.c": library.Variable(str(next(values))), "tied": layer.w}
    root.rng = getattr(library, "random", library).Generator.from_seed(next(values))
    tables = getattr(library.lookup, "experimental", library.lookup)
    root.table = tables.MutableHashTable(*map(library.as_dtype, ("int64", "int64")), -1)
    root.table.insert(np.int64([next(values)]), np.int64([7]))
    return root


def state(root):
    tensors = [*root.variables, root.rng.state, *root.table.export()]
    return [np.asarray(x.numpy()).tolist() for x in tensors]


@pytest.mark.parametrize("wrap", [lambda root: root, lambda root: {"model": root}])
def test_a_module_is_saved_and_restored(tmp_path, wrap):
    source, target = build(ow, 1), build(ow, 20)
    ow.save_checkpoint(wrap(source), tmp_path / "ckpt")
    assert ow.restore_checkpoint(wrap(target), tmp_path) == ([], [])
    assert state(target) == state(source) != state(build(ow, 20))


@pytest.mark.tensorflow
def test_checkpoints_move_both_ways(tf, tmp_path):
    theirs, ours, step = build(tf, 1), build(ow, 20), ow.Variable(0)
    tf.train.Checkpoint(model=theirs, step=tf.Variable(9)).save(tmp_path / "theirs" / "ckpt")
    ow.restore_checkpoint({"model": ours, "step": step}, tmp_path / "theirs")
    assert state(ours) == state(theirs) and int(step) == 9

    ow.save_checkpoint(ours := build(ow, 40), tmp_path / "ours")
    tf.train.Checkpoint(theirs).read(str(tmp_path / "ours")).assert_consumed()
    assert state(theirs) == state(ours)
    late = tf.Module()  # TensorFlow restores what is created later, too.
    tf.train.Checkpoint(late).read(str(tmp_path / "ours")).expect_partial()
    late.named = {"a/b.c": tf.Variable("")}
    assert late.named["a/b.c"].numpy() == b"42"


def test_what_does_not_match_is_named_and_nothing_changes(tmp_path):
    ow.save_checkpoint(build(ow, 1), tmp_path / "ckpt")
    target = build(ow, 20)
    target.extra, target.layers = ow.Variable(0.0), []
    before = state(target)
    with refused("no value for 'extra'", "its 'layers/1/0'", "partial", code=ow.Code.NOT_FOUND):
        ow.restore_checkpoint(target, tmp_path)
    with refused("{'model': m}", code=ow.Code.NOT_FOUND):
        ow.restore_checkpoint({"other": target}, tmp_path, partial=True)
    target.layers = [None, [ow.Variable([1.0])]]
    with refused("'layers/1/0' needs float32[1] but is stored as int32[]"):
        ow.restore_checkpoint(target, tmp_path, partial=True)
    target.layers = []
    assert state(target) == before
    assert ow.restore_checkpoint(target, tmp_path, partial=True) == (["extra"], ["layers/1/0"])
    assert target.named["tied"].numpy()[0, 0] == 1  # It was found by its other path.


def test_a_checkpoint_by_name_restores_by_path_or_name(tmp_path):
    ow.save_checkpoint({"w": ow.Variable(2.0), "dense/kernel": np.float32(3)}, tmp_path / "ckpt")
    assert sorted(ow.load_checkpoint(tmp_path)) == ["dense/kernel", "w"]
    target = {"w": ow.Variable(0.0), "k": ow.Variable(0.0, name="dense/kernel")}
    ow.restore_checkpoint(target, tmp_path)
    assert [float(x) for x in target.values()] == [2, 3]


def test_a_value_that_would_be_lost_is_refused(tmp_path):
    with refused("'step'", "Variable"):
        ow.save_checkpoint({"model": build(ow, 1), "step": 7}, tmp_path / "ckpt")
    optimizer = ow.Module()
    optimizer.slots = {ow.Variable(1.0): [ow.Variable(0.0)]}
    with refused("'slots' has objects as keys"):
        ow.save_checkpoint(optimizer, tmp_path / "ckpt")
    table = lookup.MutableHashTable("int64", "int64", 0)
    ow.save_checkpoint({"_CHECKPOINTABLE_OBJECT_GRAPH": b"\xff"}, tmp_path / "damaged")
    with refused("damaged", code=ow.Code.DATA_LOSS):
        ow.restore_checkpoint({"table": table}, tmp_path / "damaged")
