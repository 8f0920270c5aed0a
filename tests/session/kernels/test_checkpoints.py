import numpy as np
import pytest

import opweave as ow
from opweave import ops

GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


def restore(prefix, name="w", part="", dtype="float32"):
    return np.asarray(ops.raw.RestoreV2(str(prefix), [name], [part], dtypes=[dtype])[0])


def test_a_restore_sees_the_latest_save(tmp_path):
    for step in range(3):
        ops.raw.SaveV2(str(tmp_path / "ck"), ["w"], [""], [GRID + step])
        np.testing.assert_array_equal(restore(tmp_path / "ck"), GRID + step)


def test_shards_merge_into_one_checkpoint(tmp_path):
    base = str(tmp_path / "temp" / "part")
    names = [np.asarray(ops.raw.ShardedFilename(base, shard, 3)).item() for shard in range(3)]
    assert names[1] == f"{base}-00001-of-00003".encode()
    for _ in range(2):
        for row in range(2):
            ops.raw.SaveV2(names[row], ["w"], [f"2 3 {row},1:-"], [GRID[row : row + 1]])
        with pytest.raises(ow.NotFoundError, match="part-00002-of-00003"):
            ops.raw.MergeV2Checkpoints(names, str(tmp_path / "ck"))
        ops.raw.MergeV2Checkpoints(names, str(tmp_path / "ck"), allow_missing_files=True)
        files = ["ck.data-00000-of-00002", "ck.data-00001-of-00002", "ck.index"]
        assert sorted(path.name for path in tmp_path.iterdir()) == files
        np.testing.assert_array_equal(restore(tmp_path / "ck"), GRID)
        np.testing.assert_array_equal(restore(tmp_path / "ck", part="2 3 -:1,2"), GRID[:, 1:])


def test_the_older_ops_and_their_sharded_files(tmp_path):
    base = str(tmp_path / "ck")
    first, second = (ops.raw.ShardedFilename(base, shard, 2) for shard in range(2))
    ops.raw.Save(first, ["b"], [np.int32(7)])
    ops.raw.SaveSlices(second, ["w"], ["2 3 1,1:-"], [GRID[1:]])
    pattern = ops.raw.ShardedFilespec(base, 2)
    assert np.asarray(ops.raw.Restore(pattern, "b", dt="int32")) == 7
    assert np.asarray(ops.raw.RestoreSlice(pattern, "w", "2 3 1,1:0,2", dt="float32")).tolist() == [
        [3, 4]
    ]
    assert restore(base, "b", dtype="int32") == 7


def test_mismatches_are_refused(tmp_path):
    prefix = str(tmp_path / "ck")
    with pytest.raises(ow.NotFoundError, match=r"ck\.index"):
        restore(prefix)
    for names, parts, message in [
        (["a"], [""], "needs 2 names"),
        (["a", "a"], ["", ""], "two tensors are named 'a'"),
        (["a", "b"], ["", "4 3 0,1:-"], r"'b' has shape \[2, 3\], but its slice is \[1, 3\]"),
    ]:
        with pytest.raises(ow.InvalidArgumentError, match=message):
            ops.raw.SaveV2(prefix, names, parts, [GRID, GRID])
    ops.raw.SaveV2(prefix, ["w"], [""], [GRID])
    with pytest.raises(ow.NotFoundError, match="no tensor named 'v'"):
        restore(prefix, "v")
    with pytest.raises(ow.InvalidArgumentError, match="float32, not float64"):
        restore(prefix, dtype="float64")
    with pytest.raises(ow.InvalidArgumentError, match=r"shape \[2, 3\], not \[6\]"):
        restore(prefix, part="6 -")


def test_a_slice_gives_the_restored_shape():
    with ow.Graph().as_default():
        restored = ops.raw.RestoreV2("ck", ["a", "b"], ["4 6 1,2:-", ""], dtypes=["int8"] * 2)
    assert [x.shape for x in restored] == [ow.TensorShape([2, 6]), ow.TensorShape(None)]
