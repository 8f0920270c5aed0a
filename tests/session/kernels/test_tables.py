import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph.ops import raw

LINES = b"a\t7\t0.5\r\nb c\t-8\t1e3\nd\t9\t2"
COLUMNS = [
    ("string", "int64", {"key_index": -2, "value_index": -1}, b"b c\t-8\t1e3", 1),
    ("string", "int64", {"key_index": 0, "value_index": -1, "offset": 5}, b"d", 7),
    ("string", "int64", {"key_index": 0, "value_index": 1, "offset": 5}, b"d", 9),
    ("string", "int32", {"key_index": 0, "value_index": 1, "offset": 5}, b"d", 14),
    ("string", "int64", {"key_index": 0, "value_index": 1, "vocab_size": 2}, b"d", 0),
    ("int64", "float32", {"key_index": 1, "value_index": 2}, -8, 1000),
    ("int64", "string", {"key_index": -1, "value_index": 2}, 0, b"0.5"),
    ("int64", "string", {"key_index": -1, "value_index": 0, "delimiter": " "}, 1, b"b"),
]
each_column = pytest.mark.parametrize(
    ("key_dtype", "value_dtype", "attrs", "key", "value"), COLUMNS
)


def lookup_in_file(path, key_dtype, value_dtype, attrs, key, version="V2"):
    with ow.Graph().as_default() as graph:
        table = getattr(raw, f"HashTable{version}")(key_dtype=key_dtype, value_dtype=value_dtype)
        fill = getattr(raw, f"InitializeTableFromTextFile{version}")(table, str(path), **attrs)
        default = ops.constant(b"" if value_dtype == "string" else 0, value_dtype)
        found = getattr(raw, f"LookupTableFind{version}")(
            table, ops.constant(key, key_dtype), default
        )
        found.op.set_control_inputs([fill])
    return graph, found.name


def run(graph, name):
    with ow.Session(graph) as session:
        session.run(name)
        return session.run(name)  # Initializing from a file again is harmless.


@each_column
@pytest.mark.parametrize(
    "op_type", ["InitializeTableFromTextFile", "InitializeTableFromTextFileV2"]
)
def test_reads_columns_of_a_file(tmp_path, op_type, key_dtype, value_dtype, attrs, key, value):
    (path := tmp_path / "words").write_bytes(LINES)
    version = op_type.partition("File")[2]
    assert run(*lookup_in_file(path, key_dtype, value_dtype, attrs, key, version)) == value


@pytest.mark.parametrize(
    "text", ["\ufeffé\nb", "é\r\nb\r\n", "é\rb\r", "é\nb\n\n\r\n", "é\nc\rd\nb\n"]
)
def test_a_vocabulary_as_editors_save_it(tmp_path, text):
    (path := tmp_path / "mots clés").write_bytes(text.encode())
    attrs = {"key_index": -1, "value_index": -2}
    words = run(*lookup_in_file(path, "int64", "string", attrs, [0, 1, 2])).tolist()
    assert words == ["é".encode(), *([b"c\rd", b"b"] if "c" in text else [b"b", b""])]


@each_column
@pytest.mark.tensorflow
def test_tensorflow_reads_the_same(tmp_path, key_dtype, value_dtype, attrs, key, value):
    from support import oracle

    (path := tmp_path / "words").write_bytes(LINES)
    assert oracle.run(*lookup_in_file(path, key_dtype, value_dtype, attrs, key)) == value


@pytest.mark.parametrize(
    ("text", "size", "message"),
    [
        (None, -1, "cannot read .*words"),
        (b"", -1, "words.*is empty"),
        (b"a\t1\n\nb\t2\n", -1, "words.*line 2 is empty"),
        ("a\t1\n".encode("utf-16"), -1, "words.*UTF-16"),
        (b"a\t1\nb\n", -1, "line 2 has no int64 in column 1"),
        (b"a\tone\n", -1, "line 1 has no int64 in column 1"),
        (b"a\t1\n", 3, "needs 3 lines, but the file has 1"),
        (b"a\t1\na\t2\n", -1, "b'a' has two values: 1 and 2"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, size, message):
    if text is not None:
        (tmp_path / "words").write_bytes(text)
    attrs = {"key_index": 0, "value_index": 1, "vocab_size": size}
    with pytest.raises(ow.Error, match=message):
        run(*lookup_in_file(tmp_path / "words", "string", "int64", attrs, b"a"))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_many_integer_keys_are_told_from_all_others(dtype):
    limits = np.iinfo(dtype)
    keys = np.random.default_rng(0).integers(limits.min, limits.max, 4000, dtype)
    keys[:2], keys[-1] = (limits.min, limits.max), 0
    model = dict(zip(keys[:2000].tolist(), range(2000), strict=True))
    table = raw.AnonymousHashTable(key_dtype=dtype, value_dtype="int64")
    raw.LookupTableImportV2(table, keys[:2000], np.arange(2000))
    found = raw.LookupTableFindV2(table, keys.reshape(2, -1), np.int64(-1))
    assert np.asarray(found).ravel().tolist() == [model.get(key, -1) for key in keys.tolist()]


def test_a_mutable_table_behaves_as_a_dict():
    random, model = np.random.default_rng(0), {}
    table = raw.AnonymousMutableHashTable(key_dtype="int64", value_dtype="int64")
    for _ in range(40):
        keys, values, removed = random.integers(0, 30, (3, random.integers(0, 12)))
        raw.LookupTableInsertV2(table, keys, values)
        raw.LookupTableRemoveV2(table, removed)
        model = {
            k: v for k, v in [*model.items(), *zip(keys, values, strict=True)] if k not in removed
        }
        exported = raw.LookupTableExportV2(table, Tkeys="int64", Tvalues="int64")
        assert dict(zip(*map(np.asarray, exported), strict=True)) == model


@pytest.mark.parametrize(("name", "size"), [("", 0), ("shared", 1)])
def test_only_named_tables_are_shared(name, size):
    with ow.Graph().as_default() as graph, ow.Session(graph) as session:
        attrs = {"key_dtype": "int64", "value_dtype": "float32", "shared_name": name}
        first, second = (raw.MutableDenseHashTable(np.int64(-1), **attrs) for _ in range(2))
        session.run(raw.LookupTableInsert(first, np.int64([3]), [1.0]))
        assert session.run([raw.LookupTableSize(x) for x in (first, second)]) == [1, size]


def test_unnamed_tables_in_two_functions_are_two_tables():
    @ow.trace
    def look_up(key, value):
        table = ow.ops.raw.HashTableV2(key_dtype="int32", value_dtype="int32")
        ow.ops.raw.LookupTableImportV2(table, [1], [value])
        return ow.ops.raw.LookupTableFindV2(table, key, -1)

    assert [int(look_up(np.int32(1), value)) for value in (10, 20, 10)] == [10, 20, 10]
