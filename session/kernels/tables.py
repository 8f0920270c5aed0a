"""Lookup table ops. A table's Fact has the Facts of a key and a value as its contents."""

from __future__ import annotations

import codecs
import functools
from typing import Any

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas import dtypes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, OutOfRangeError, ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from .handles import PAIR, Handle, behind, handle_of
from .hash_tables import DenseTable, StaticTable, Table
from .io_ops import read_file

_LINE_NUMBER, _WHOLE_LINE = -1, -2
_KINDS: dict[str, type[Table]] = {
    "HashTable": StaticTable,
    "MutableHashTable": Table,
    "MutableHashTableOfTensors": Table,
    "MutableDenseHashTable": DenseTable,
}


def _versions(name: str) -> tuple[str, str]:
    return name, f"{name}V2"


def _table_shape(handle_shape: Shape, *reserved_keys: Fact, **attrs: Any) -> Fact:
    key_shape = UNKNOWN if reserved_keys else SCALAR
    for key in reserved_keys:
        key_shape = key_shape.merge_with(key.shape, "shapes for the empty and deleted keys")
    if key_shape.with_rank_at_most(1, "an empty key").size == 0:
        raise ShapeError("needs keys of at least one element")
    value_shape = attrs.get("value_shape", SCALAR).with_rank_at_most(1, "values")
    contents = Fact(attrs["key_dtype"], key_shape), Fact(attrs["value_dtype"], value_shape)
    return Fact(dtypes.resource, handle_shape, contents)


def _table(kind: type[Table], *reserved_keys: Array, site: Site) -> Any:
    attrs = site.binding.attrs
    arguments = [attrs["key_dtype"], attrs["value_dtype"], attrs.get("value_shape", SCALAR).sizes]
    if reserved_keys:
        arguments += [reserved_keys, attrs["initial_num_buckets"], attrs["max_load_factor"]]
    create = functools.partial(kind, *arguments)
    if "shared_name" not in attrs:
        table = create()
    elif name := attrs["shared_name"] or (attrs["use_node_name_sharing"] and site.name):
        table = site.runtime.resource(Table, attrs["container"], name, create)
    else:
        table = site.runtime.state_of(site, create)
    _check_types(table, *arguments[:2])
    return handle_of(table, site, is_pair=False)


for _name, _kind in _KINDS.items():
    shape_rule(_name)(functools.partial(_table_shape, PAIR))
    shape_rule(f"{_name}V2", f"Anonymous{_name}")(functools.partial(_table_shape, SCALAR))
    kernel(*_versions(_name), f"Anonymous{_name}", effects=Effect.CREATES_TABLE)(
        functools.partial(_table, _kind)
    )


def _check_types(table: Table, key_dtype: DType, value_dtype: DType) -> None:
    if table.key_dtype is not key_dtype or table.value_dtype is not value_dtype:
        raise InvalidArgumentError(
            f"the table maps {table.key_dtype} to {table.value_dtype}, "
            f"not {key_dtype} to {value_dtype}"
        )


def table_in(handle: Handle, key_dtype: DType, value_dtype: DType) -> Table:
    table = behind(handle, Table)
    _check_types(table, key_dtype, value_dtype)
    return table


def _entry_shapes(handle: Fact) -> tuple[Shape, Shape]:
    if len(handle.contents) != 2:
        return UNKNOWN, UNKNOWN
    return handle.contents[0].shape, handle.contents[1].shape


@shape_rule(*_versions("LookupTableFind"))
def _found_shape(handle: Fact, keys: Fact, default: Fact) -> Shape:
    key_shape, value_shape = _entry_shapes(handle)
    if key_shape.rank is None:
        return UNKNOWN
    return keys.shape[: -key_shape.rank or None] + value_shape


@kernel(*_versions("LookupTableFind"), effects=Effect.READS_TABLE)
def _find(handle: Handle, keys: Array, default: Array, *, Tin: DType, Tout: DType) -> Array:
    return table_in(handle, Tin, Tout).find(keys, default)


@shape_rule(*_versions("LookupTableSize"), "LookupTableRemoveV2")
@shape_rule(*_versions("LookupTableInsert"), *_versions("LookupTableImport"))
def _scalar(handle: Fact, *entries: Fact) -> Shape:
    """The shape rule of ops with a scalar result. The table checks keys and values at run time."""
    return SCALAR


@kernel(*_versions("LookupTableSize"), effects=Effect.READS_TABLE)
def _size(handle: Handle) -> Array:
    return np.array(behind(handle, Table).size(), np.int64)


@kernel(*_versions("LookupTableInsert"), effects=Effect.WRITES_TABLE)
def _insert(handle: Handle, keys: Array, values: Array, *, Tin: DType, Tout: DType) -> None:
    table_in(handle, Tin, Tout).insert(keys, values)


@kernel("LookupTableRemoveV2", effects=Effect.WRITES_TABLE)
def _remove(handle: Handle, keys: Array, *, Tin: DType) -> None:
    table_in(handle, Tin, behind(handle, Table).value_dtype).remove(keys)


@kernel(*_versions("LookupTableImport"), effects=Effect.INITIALIZES_TABLE)
def _import(handle: Handle, keys: Array, values: Array, *, Tin: DType, Tout: DType) -> None:
    table_in(handle, Tin, Tout).load(keys, values)


@shape_rule(*_versions("LookupTableExport"))
def _export_shapes(handle: Fact) -> tuple[Shape, Shape]:
    """The shapes of an export. A dense table, known only by the op that made it, has matrices."""
    maker = handle.origin[0].spec.name if isinstance(handle.origin, tuple) else ""
    if "HashTable" not in maker:
        return UNKNOWN, UNKNOWN
    if "Dense" in maker:
        return Shape.of_rank(2), Shape.of_rank(2)
    return Shape([None]), Shape([None]) + _entry_shapes(handle)[1]


@kernel(*_versions("LookupTableExport"), effects=Effect.READS_TABLE)
def _export(handle: Handle, *, Tkeys: DType, Tvalues: DType) -> tuple[Array, Array]:
    return table_in(handle, Tkeys, Tvalues).export()


@shape_rule(*_versions("InitializeTable"))
def _initialize_shape(handle: Fact, keys: Fact, values: Fact) -> None:
    keys.shape.with_rank(1, "keys").merge_with(values.shape, "shapes for the keys and values")


@kernel(*_versions("InitializeTable"), effects=Effect.INITIALIZES_TABLE)
def _initialize(handle: Handle, keys: Array, values: Array, *, Tkey: DType, Tval: DType) -> None:
    table = behind(handle, StaticTable)
    _check_types(table, Tkey, Tval)
    table.load(keys, values)


@shape_rule(*_versions("InitializeTableFromTextFile"))
def _from_file_shape(handle: Fact, name: Fact, *, delimiter: str) -> None:
    name.shape.with_rank(0, "a file name")
    if len(delimiter.encode(errors="surrogateescape")) != 1:
        raise InvalidArgumentError(f"needs a delimiter of one byte, but got {delimiter!r}")


@kernel(
    *_versions("InitializeTableFromTextFile"), effects=Effect.INITIALIZES_TABLE | Effect.READS_FILE
)
def _from_file(
    handle: Handle,
    name: Array,
    *,
    site: Site,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
) -> None:
    table = behind(handle, StaticTable)
    if table.is_initialized:
        return
    text = read_file(name, site=site).item()
    separator = delimiter.encode(errors="surrogateescape")
    try:
        lines = _lines(text, vocab_size)
        keys = _column(lines, key_index, table.key_dtype, separator, offset)
        values = _column(lines, value_index, table.value_dtype, separator, offset)
    except (InvalidArgumentError, OutOfRangeError) as error:
        raise error.within(repr(name.item().decode(errors="replace"))) from None
    table.load(keys, values)


def _lines(text: bytes, count: int) -> list[bytes]:
    """Split a vocabulary file into lines of bytes, without what an editor adds around them."""
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and b"\0" in text:
        raise InvalidArgumentError("it is UTF-16 text", hint="Save it with the UTF-8 encoding.")
    if not (text := text.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")):
        raise OutOfRangeError("the file is empty")
    lines = [line.rstrip(b"\r") for line in text.split(b"\n" if b"\n" in text else b"\r")]
    if len(lines) < count:
        raise InvalidArgumentError(f"needs {count} lines, but the file has {len(lines)}")
    if b"" in (lines := lines if count == -1 else lines[:count]):
        raise InvalidArgumentError(f"line {lines.index(b'') + 1} is empty")
    return lines


def _column(lines: list[bytes], index: int, dtype: DType, separator: bytes, offset: int) -> Array:
    if index == _LINE_NUMBER:
        if dtype is not dtypes.int64:
            raise InvalidArgumentError(f"line numbers are int64, but the table needs {dtype}")
        return np.arange(len(lines), dtype=np.int64) + offset
    parse = int if dtype.is_integer else float if dtype.is_floating else bytes
    if dtype is dtypes.bool_:
        raise InvalidArgumentError("cannot read bool values from a file")
    if dtype is dtypes.string and index == _WHOLE_LINE:
        return np.array(lines, object)
    column = np.empty(len(lines), dtype.numpy)
    for number, line in enumerate(lines):
        try:
            column[number] = parse(line if index == _WHOLE_LINE else line.split(separator)[index])
        except (IndexError, ValueError, OverflowError):
            place = "" if index == _WHOLE_LINE else f" in column {index}"
            raise InvalidArgumentError(f"line {number + 1} has no {dtype}{place}") from None
    return column + np.int32(offset) if dtype is dtypes.int32 else column
