import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave.schemas import dtypes
from opweave.schemas.checkpoints.reading import open_checkpoint
from opweave.schemas.checkpoints.shards import is_immutable
from opweave.schemas.checkpoints.slices import Slice
from opweave.schemas.checkpoints.writing import (
    Item,
    merge_checkpoints,
    write_checkpoint,
    write_v1_checkpoint,
)
from opweave.schemas.pinned_files import SMALL_BYTES
from opweave.schemas.sorted_table import extend_crc, masked, read_table, write_table
from support.checkpoint_values import VALUES, assert_same_values

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture
def prefix(tmp_path):
    return str(tmp_path / "ck")


def write_v1(prefix, items):
    write_v1_checkpoint(Path(prefix), items)


def parts(*specs):
    slices = map(Slice.parse, specs)
    return [Item("w", GRID[x.within(Slice.whole(GRID.shape))], dtypes.float32, x) for x in slices]


def edit_index(prefix, key, message_class, **fields):
    index = Path(f"{prefix}.index")
    table = read_table(index.read_bytes())
    message = message_class.FromString(table[key])
    for name in fields:
        message.ClearField(name)
    message.MergeFrom(message_class(**fields))
    index.write_bytes(write_table({**table, key: message.SerializeToString()}))


@pytest.mark.parametrize("write", [write_checkpoint, write_v1])
def test_every_kind_of_value_survives(prefix, write):
    write(prefix, [Item(name, x, dtypes.of_numpy(x.dtype)) for name, x in VALUES.items()])
    assert_same_values(ow.load_checkpoint(prefix), VALUES)


def test_is_a_mapping_that_suggests_names(prefix):
    ow.save_checkpoint({"dense/kernel": GRID}, prefix)
    checkpoint = ow.load_checkpoint(f"{prefix}.index")
    assert (len(checkpoint), checkpoint.get("bias"), "" in checkpoint) == (1, None, False)
    with pytest.raises(ow.NotFoundError, match="Did you mean 'dense/kernel'"):
        checkpoint["kernel"]
    with pytest.raises(ow.InvalidArgumentError, match="stored as float32, not int32"):
        checkpoint.read("dense/kernel", dtypes.int32)


@pytest.mark.parametrize("write", [write_checkpoint, write_v1])
def test_any_part_can_be_read_however_it_was_partitioned(prefix, write):
    write(prefix, parts("4 6 0,1:-", "4 6 1,3:0,2", "4 6 1,3:2,4"))
    checkpoint = open_checkpoint(prefix)
    assert list(checkpoint) == ["w"]
    np.testing.assert_array_equal(checkpoint["w"], GRID)
    np.testing.assert_array_equal(
        checkpoint.read("w", part=Slice.parse("4 6 0,2:1,3")), GRID[:2, 1:4]
    )


def test_a_missing_slice_is_not_made_up(prefix):
    write_checkpoint(prefix, parts("4 6 0,1:-"))
    with pytest.raises(ow.NotFoundError, match="do not make up"):
        open_checkpoint(prefix)["w"]


@pytest.mark.parametrize("spec", ["4", "4 6 -", "4 2,3", "4 -1,2", "x 0,1", "4 0,1,2", "-"])
def test_malformed_slices_are_refused(spec):
    with pytest.raises(ow.InvalidArgumentError):
        Slice.parse(spec)


def test_an_open_checkpoint_can_be_saved_over_and_keeps_its_values(prefix, tmp_path):
    large = np.arange(SMALL_BYTES // 4, dtype=np.float32)
    ow.save_checkpoint({"flag": True, "large": large}, prefix)
    unread, read = ow.load_checkpoint(prefix), ow.load_checkpoint(prefix)["large"]
    assert is_immutable(read) and read.flags.aligned and not is_immutable(large)
    ow.save_checkpoint({"large": large + 1}, prefix)
    np.testing.assert_array_equal([read, unread["large"]], [large, large])
    np.testing.assert_array_equal(ow.load_checkpoint(prefix)["large"], large + 1)


def test_a_folder_means_its_highest_step_or_else_its_newest_checkpoint(tmp_path):
    for name, latest in ("ck-9", 9), ("ck-10", 10), ("ck-2", 10), ("best-1", 1):
        ow.save_checkpoint({"step": int(name.split("-")[1])}, tmp_path / name)
        assert ow.load_checkpoint(tmp_path)["step"] == latest
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    with pytest.raises(ow.InvalidArgumentError, match="best-1, ck-10"):
        ow.load_checkpoint(tmp_path)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ck-2"')
    assert ow.load_checkpoint(tmp_path)["step"] == 2


def test_threads_that_save_and_load_one_prefix_see_whole_checkpoints(prefix, tmp_path):
    def work(value):
        for _ in range(15):
            ow.save_checkpoint({"a": value, "b": np.full(value, value)}, prefix)
            checkpoint = ow.load_checkpoint(prefix)
            assert checkpoint["b"].tolist() == [a := int(checkpoint["a"])] * a

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [1, 2, 3]))
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_reading_moves_no_offset_that_a_forked_child_would_share(prefix):
    ow.save_checkpoint({"a": np.ones(SMALL_BYTES), "b": 2}, prefix)
    checkpoint = ow.load_checkpoint(prefix)
    descriptor = checkpoint.source.files[Path(f"{prefix}.data-00000-of-00001")]._descriptor
    assert checkpoint["b"] == 2 and os.lseek(descriptor, 0, os.SEEK_CUR) == 0


def test_big_endian_values_are_swapped(prefix):
    ow.save_checkpoint({"w": GRID.byteswap()}, prefix)
    edit_index(prefix, b"", ow.protos.BundleHeaderProto, endianness="BIG")
    np.testing.assert_array_equal(ow.load_checkpoint(prefix)["w"], GRID)


@pytest.mark.parametrize("value", [GRID, np.ones(SMALL_BYTES, np.uint8), ["ab", "c"]])
def test_a_damaged_truncated_or_missing_shard_is_named(prefix, value):
    ow.save_checkpoint({"w": value}, prefix)
    shard = Path(f"{prefix}.data-00000-of-00001")
    data = shard.read_bytes()
    for changed, cause in (
        (data[:-1] + b"?", "damaged"),
        (b"?" + data[1:], "damaged"),
        (data[:-1], "truncated"),
    ):
        shard.write_bytes(changed)
        with pytest.raises(ow.DataLossError, match=f"'w'.*{shard.name}' is {cause}"):
            ow.load_checkpoint(prefix)["w"]
    shard.unlink()
    with pytest.raises(ow.NotFoundError, match=shard.name):
        ow.load_checkpoint(prefix)["w"]


@pytest.mark.parametrize("value", [GRID, ["a"]])
def test_an_entry_cannot_claim_more_than_its_shard_holds(prefix, value):
    ow.save_checkpoint({"w": value}, prefix)
    edit_index(prefix, b"w", ow.protos.BundleEntryProto, shape={"dim": [{"size": 1 << 42}]})
    with pytest.raises(ow.DataLossError):
        ow.load_checkpoint(prefix)["w"]


def test_any_byte_is_a_proper_bool(prefix):
    ow.save_checkpoint({"w": np.uint8([0, 7])}, prefix)
    edit_index(
        prefix,
        b"w",
        ow.protos.BundleEntryProto,
        dtype="DT_BOOL",
        crc32c=masked(extend_crc(0, b"\0\7")),
    )
    assert ow.load_checkpoint(prefix)["w"].view(np.uint8).tolist() == [0, 1]


@pytest.mark.parametrize(("write", "suffix"), [(write_checkpoint, ".index"), (write_v1, "")])
def test_mutated_entries_are_read_or_refused(prefix, write, suffix):
    strings = Item("s", VALUES["strings"], dtypes.string)
    write(prefix, [*parts("4 6 0,1:-", "4 6 1,3:-"), strings])
    path, draw, refusals = Path(prefix + suffix), random.Random(0), 0
    table = read_table(path.read_bytes())
    for _ in range(400):
        key = draw.choice(list(table))
        value = bytearray(table[key])
        value[draw.randrange(len(value))] = draw.choice(
            [0, 1, 7, 20, 127, 255, draw.randrange(256)]
        )
        path.unlink()  # Some file systems flush a file that is overwritten.
        path.write_bytes(write_table({**table, key: bytes(value)}))
        try:
            dict(ow.load_checkpoint(prefix))
        except ow.Error:
            refusals += 1
    assert refusals > 100


@pytest.mark.parametrize("values", [{"": 1}, {3: 1}, {"a": [[1], [2, 3]]}, {"a": object()}, [1]])
def test_a_refused_save_keeps_the_old_checkpoint(prefix, tmp_path, values):
    ow.save_checkpoint({"w": GRID}, prefix)
    with pytest.raises(ow.InvalidArgumentError):
        ow.save_checkpoint(values, prefix)
    assert_same_values(ow.load_checkpoint(prefix), {"w": GRID})
    assert len(list(tmp_path.iterdir())) == 2


def test_a_save_cut_off_at_any_rename_leaves_a_whole_checkpoint(prefix, tmp_path, monkeypatch):
    replace, seen = Path.replace, []

    def look_then_replace(source, target):
        seen.append(int(ow.load_checkpoint(prefix)["step"]))
        return replace(source, target)

    ow.save_checkpoint({"step": 1}, prefix)
    monkeypatch.setattr(Path, "replace", look_then_replace)
    ow.save_checkpoint({"w": GRID, "step": 2}, prefix)
    assert [step for step, _ in itertools.groupby(seen)] == [1, 2]
    assert sorted(x.name for x in tmp_path.iterdir()) == ["ck.data-00000-of-00001", "ck.index"]


def test_a_checkpoint_can_be_merged_onto_itself(prefix):
    def merge(*sources):
        merge_checkpoints([open_checkpoint(x) for x in sources], prefix, lambda path: None)

    for source, name, row in (("1", "z", GRID[0]), ("2", "y", GRID[1])):
        write_checkpoint(prefix + source, [Item(name, row, dtypes.float32)])
    merge(prefix + "1", prefix + "2")
    merge(prefix)  # The first name is in the second shard, so the shards change places.
    np.testing.assert_array_equal([open_checkpoint(prefix)[name] for name in "zy"], GRID[:2])
    assert len(list(Path(prefix).parent.iterdir())) == 3


def test_overlapping_slices_do_not_pass_for_a_whole_tensor(prefix):
    parts = [Slice.parse(f"4 6 {start},2:-") for start in (0, 1)]
    write_checkpoint(prefix, [Item("v", GRID[:2], dtypes.float32, part) for part in parts])
    with pytest.raises(ow.DataLossError, match="overlap"):
        open_checkpoint(prefix)["v"]
