import numpy as np

from opweave.graph.ops import raw
from support.op_cases import generates, program

_PAIRS = [("string", "int64"), ("int64", "float32"), ("string", "float32"), ("int32", "int32")]


def _forms(name):
    return name, f"{name}V2", f"Anonymous{name}"


def _version(op):
    return "V2" if op.endswith("V2") or op.startswith("Anonymous") else ""


def _types(key_dtype, value_dtype, op):
    named = {} if op.startswith("Anonymous") else {"shared_name": "table"}
    return {"key_dtype": key_dtype, "value_dtype": value_dtype, **named}


def _keys(draw, shape, dtype):
    """Integers lie close together, or far apart."""
    keys = draw.array(shape, dtype)
    return keys if dtype == "string" or draw.seed % 8 < 4 else keys * 1000


@generates(*_forms("HashTable"), "InitializeTable", "InitializeTableV2")
def static_table(op, draw):
    version, (key_dtype, value_dtype) = (
        _version(op),
        draw.in_turn([*_PAIRS[:3], ("int64", "string")]),
    )
    make = op if "HashTable" in op else f"HashTable{version}"
    keys = _keys(draw, [draw.integer(0, 5)], key_dtype)
    keys = keys if draw.chance(0.2) else np.unique(keys)
    initializations = draw.choice([0, 1, 1, 1, 1, 1, 2, 2])

    def run(keys, values, wanted, default):
        table = getattr(raw, make)(**_types(key_dtype, value_dtype, op))
        for _ in range(initializations):
            getattr(raw, f"InitializeTable{version}")(table, keys, values)
        found = getattr(raw, f"LookupTableFind{version}")(table, wanted, default)
        return found, getattr(raw, f"LookupTableSize{version}")(table)

    wanted = _keys(draw, draw.shape(), key_dtype)
    default = draw.array(draw.choice([[], [], [], [], wanted.shape, [7]]), value_dtype)
    return program(run, keys, draw.array(keys.shape, value_dtype), wanted, default)


@generates(*_forms("MutableHashTable"), *_forms("MutableHashTableOfTensors"), "LookupTableRemoveV2")
@generates(
    *(f"LookupTable{x}{v}" for x in ("Find", "Insert", "Import", "Size") for v in ("", "V2"))
)
def mutable_table(op, draw):
    version, (key_dtype, value_dtype) = _version(op), draw.in_turn(_PAIRS)
    make = op if "HashTable" in op else f"MutableHashTable{draw.choice(['', 'OfTensors'])}{version}"
    attrs = _types(key_dtype, value_dtype, op)
    shape = attrs.setdefault("value_shape", [2]) if "OfTensors" in make else []
    second_write = "Import" if "Import" in op else "Insert"

    def run(keys, values, more_keys, more_values, wanted, default):
        table = getattr(raw, make)(**attrs)
        getattr(raw, f"LookupTableInsert{version}")(table, keys, values)
        if version:
            raw.LookupTableRemoveV2(table, wanted)
        getattr(raw, f"LookupTable{second_write}{version}")(table, more_keys, more_values)
        found = [
            getattr(raw, f"LookupTableFind{version}")(table, x, default) for x in (wanted, keys)
        ]
        return found, getattr(raw, f"LookupTableSize{version}")(table)

    def entries():
        keys = _keys(draw, [4], key_dtype)
        return keys, draw.array([4 + draw.chance(0.05), *shape], value_dtype)

    is_full = draw.chance(0.3)
    wanted = _keys(draw, [4] if is_full else draw.shape(0, 2, max_size=2), key_dtype)
    default = draw.array([4, *shape] if is_full else shape, value_dtype)
    return program(run, *entries(), *entries(), wanted, default)


@generates(*_forms("MutableDenseHashTable")[1:], "LookupTableExportV2")
def dense_table(op, draw):
    """Its export is ordered, so the whole of it can be compared."""
    make = op if "HashTable" in op else "MutableDenseHashTableV2"
    key_dtype, value_dtype = draw.in_turn(_PAIRS)
    key_shape, value_shape = draw.choice([[], [2]]), draw.choice([[], [3]])
    attrs = _types(key_dtype, value_dtype, op) | {"value_shape": value_shape}
    unnamed = {name: value for name, value in attrs.items() if name != "shared_name"}
    reserved = [b"empty", b"deleted"] if key_dtype == "string" else [7, draw.choice([8, 8, 8, 0])]
    keys = draw.array([draw.integer(1, 5), *key_shape], key_dtype)
    if key_dtype == "string":
        keys = keys * draw.integer(1, 4)
    is_text = key_dtype == "string"

    def run(empty, deleted, keys, values, wanted, default):
        source = getattr(raw, make)(empty, deleted, initial_num_buckets=8, **attrs)
        raw.LookupTableInsertV2(source, keys, values)
        buckets = raw.LookupTableExportV2(source, Tkeys=key_dtype, Tvalues=value_dtype)
        table = raw.AnonymousMutableDenseHashTable(empty, deleted, **unnamed)
        raw.LookupTableImportV2(table, *buckets)
        return buckets, raw.LookupTableFindV2(table, wanted, default), raw.LookupTableSizeV2(table)

    marks = [np.full(key_shape, x, object if is_text else key_dtype) for x in reserved]
    values = draw.array([len(keys), *value_shape], value_dtype)
    wanted = np.concatenate([keys[:2], draw.array([2, *key_shape], key_dtype)])
    return program(run, *marks, keys, values, wanted, draw.array(value_shape, value_dtype))


@generates("LookupTableExport")
def export_one_entry(op, draw):
    key_dtype, value_dtype = draw.in_turn(_PAIRS)

    def run(keys, values):
        table = raw.MutableHashTable(key_dtype=key_dtype, value_dtype=value_dtype)
        raw.LookupTableInsert(table, keys, values)
        return raw.LookupTableExport(table, Tkeys=key_dtype, Tvalues=value_dtype)

    shape = [draw.integer(0, 1)]
    return program(run, draw.array(shape, key_dtype), draw.array(shape, value_dtype))
