import copy
import pickle

import numpy as np
import pytest

import opweave as ow
from opweave import lookup
from support.graphs import refused


def words():
    return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)


def test_a_static_table_works_eagerly_and_in_a_trace():
    table = words()
    concrete = ow.trace(table.lookup).get_concrete_function(ow.TensorSpec([None, 2], "string"))
    for find in (table.__getitem__, concrete):
        assert find([["b", "z"]]).numpy().tolist() == [[2, -1]]
    assert concrete.outputs[0].shape == [None, 2] and int(table.size()) == 2
    with refused("keys of string"):
        table.lookup(ow.ops.constant([1]))


def test_a_table_is_filled_from_a_file(tmp_path):
    (path := tmp_path / "words.txt").write_text("x,5\ny,7\n")
    line = lookup.TextFileIndex.LINE_NUMBER
    source = lookup.TextFileInitializer(path, "string", 0, "int64", line, delimiter=",")
    assert lookup.StaticHashTable(source, -1)[["y", "q"]].numpy().tolist() == [1, -1]


def test_a_mutable_table_changes_in_program_order():
    table = lookup.MutableHashTable("int64", "float32", [0, 0])

    @ow.trace
    def replace(key):
        before = table[key]
        table.insert(key, before + 1)
        table.remove([9])
        return before, table[key]

    table.insert([9], [[5, 5]])
    assert np.array([replace(np.int64([3])) for _ in range(2)])[..., 0].ravel().tolist() == [
        0,
        1,
        1,
        2,
    ]
    assert table.export()[0].numpy().tolist() == [3]


def test_a_table_may_be_created_in_a_first_trace_or_in_a_graph():
    held = []
    find = ow.trace(lambda keys: (held or held.append(words()) or held)[0][keys])
    assert [int(find(np.array(b"b"))) for _ in range(2)] == [2, 2]
    with ow.Graph().as_default() as graph:
        table, other = words(), lookup.MutableHashTable("string", "int32", 7)
        found = table["a"] + other["a"]
    session = ow.Session(graph)
    session.run(table.initializer)
    assert session.run(found) == 8


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_tables_are_copied(clone):
    mutable = lookup.MutableHashTable("string", "int32", 0)
    mutable.insert("a", 4)
    static, twin = clone([words(), mutable])
    mutable.remove("a")
    assert (int(static["b"]), int(twin["a"]), int(twin["b"])) == (2, 4, 0)
