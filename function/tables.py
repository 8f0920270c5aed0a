"""Lookup tables as objects that traces capture and that are saved with a Module."""

from __future__ import annotations

import enum
import os
from typing import Any

from ..graph.graph import Graph
from ..graph.operands import as_tensor
from ..graph.operation import GraphTensor, Operation
from ..graph.seam import apply, call, current_handler
from ..graph.tensor import EagerTensor, Tensor
from ..schemas.dtypes import DType, DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError
from ..schemas.public import public
from .assets import Asset
from .lifting import creating
from .tracing import FunctionGraph


@public("WHOLE_LINE LINE_NUMBER")
class TextFileIndex(enum.IntEnum):
    """What a TextFileInitializer can take from a line, besides a column by its number."""

    WHOLE_LINE = -2
    """The line's text."""
    LINE_NUMBER = -1
    """Its number, from 0."""


@public("__init__")
class KeyValueTensorInitializer:
    """Fills a static table from a vector of keys and one of values."""

    def __init__(
        self,
        keys: Any,
        values: Any,
        key_dtype: DTypeLike | None = None,
        value_dtype: DTypeLike | None = None,
    ) -> None:
        pairs = (keys, key_dtype), (values, value_dtype)
        self.inputs = [as_tensor(x, None if kind is None else as_dtype(kind)) for x, kind in pairs]
        self.key_dtype, self.value_dtype = (x.dtype for x in self.inputs)
        self.op_type, self.attrs = "LookupTableImportV2", dict[str, Any]()

    def __repr__(self) -> str:
        return f"<KeyValueTensorInitializer from {self.key_dtype} to {self.value_dtype}>"


@public("__init__")
class TextFileInitializer:
    """Fills a static table from a file's lines. Each index is a column or a `TextFileIndex`.

    The file is saved with the model, as an asset.
    """

    def __init__(
        self,
        filename: str | os.PathLike[str] | Asset,
        key_dtype: DTypeLike,
        key_index: int,
        value_dtype: DTypeLike,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        *,
        value_index_offset: int = 0,
    ) -> None:
        self.inputs = [(filename if isinstance(filename, Asset) else Asset(filename)).asset_path]
        self.key_dtype, self.value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)
        self.op_type = "InitializeTableFromTextFileV2"
        self.attrs = {
            "key_index": int(key_index),
            "value_index": int(value_index),
            "vocab_size": -1 if vocab_size is None else vocab_size,
            "delimiter": delimiter,
            "offset": value_index_offset,
        }

    def __repr__(self) -> str:
        return f"<TextFileInitializer of {self.inputs[0].numpy().item()!r}>"


Initializer = KeyValueTensorInitializer | TextFileInitializer


@public("key_dtype value_dtype resource_handle lookup size export")
class Table:
    """What static and mutable tables share. `table[keys]` is `table.lookup(keys)`."""

    def __init__(self, key_dtype: DType, value_dtype: DType, default_value: Any) -> None:
        self.key_dtype = key_dtype
        """The type of its keys."""
        self.value_dtype = value_dtype
        """The type of its values."""
        self.resource_handle: Tensor
        """Its resource, for the ops that take one."""
        self._default = _typed(default_value, value_dtype, "a default value")

    def _create(self, kind: str, **attrs: Any) -> None:
        attrs |= {"key_dtype": self.key_dtype, "value_dtype": self.value_dtype}
        is_in_graph = isinstance(current_handler().destination, Graph)
        self.resource_handle = call(f"{kind}V2" if is_in_graph else f"Anonymous{kind}", **attrs)

    def lookup(self, keys: Any) -> Tensor:
        """The value for each key, or the default value where it has none."""
        keys = self._keys(keys)
        values = call("LookupTableFindV2", self.resource_handle, keys, self._default)
        if isinstance(values, GraphTensor):
            values.fact.shape = keys.shape + self._default.shape
        return values

    __getitem__ = lookup
    __iter__ = None

    def size(self) -> Tensor:
        """The number of keys."""
        return call("LookupTableSizeV2", self.resource_handle)

    def export(self) -> tuple[Tensor, Tensor]:
        """All its keys, and their values."""
        types = {"Tkeys": self.key_dtype, "Tvalues": self.value_dtype}
        keys, values = apply("LookupTableExportV2", [self.resource_handle], types).outputs
        return keys, values

    def _keys(self, keys: Any) -> Tensor:
        return _typed(keys, self.key_dtype, "keys")

    def _contents(self) -> list[Any]:
        if not isinstance(self.resource_handle, EagerTensor):
            raise InvalidArgumentError(f"{self!r} is part of a graph, and has no contents")
        return [x.numpy() for x in self.export()]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} from {self.key_dtype} to {self.value_dtype}>"


@public("__init__ initializer")
class StaticHashTable(Table):
    """A table that is filled once, by a KeyValueTensorInitializer or a TextFileInitializer."""

    def __init__(self, initializer: Initializer, default_value: Any) -> None:
        if not isinstance(initializer, Initializer):
            raise InvalidArgumentError(
                f"a StaticHashTable needs an initializer, not {initializer!r:.60}",
                hint="Pass opweave.lookup.KeyValueTensorInitializer(keys, values).",
            )
        super().__init__(initializer.key_dtype, initializer.value_dtype, default_value)
        self._default.shape.with_rank(0, "a default value")
        self.source = initializer
        with creating("a table", self._default, *initializer.inputs) as (self._default, *inputs):
            self._create("HashTable")
            filled = apply(initializer.op_type, (self.resource_handle, *inputs), initializer.attrs)
        self.initializer = filled if isinstance(filled, Operation) else None
        """In a graph, the operation that fills it."""

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticHashTable:
        return self  # It never changes.

    def __reduce__(self) -> Any:
        keys, values = self._contents()
        source = KeyValueTensorInitializer(keys, values, self.key_dtype, self.value_dtype)
        return StaticHashTable, (source, self._default.numpy())


@public("__init__ insert remove")
class MutableHashTable(Table):
    """A table that can be changed. Its values are scalars or vectors, as the default value is."""

    def __init__(self, key_dtype: DTypeLike, value_dtype: DTypeLike, default_value: Any) -> None:
        super().__init__(as_dtype(key_dtype), as_dtype(value_dtype), default_value)
        with creating("a table", self._default) as (self._default,):
            if (shape := self._default.shape).rank == 0:
                self._create("MutableHashTable")
            else:
                self._create("MutableHashTableOfTensors", value_shape=shape)

    def insert(self, keys: Any, values: Any) -> Operation | None:
        """Add or replace entries. In a plain graph it returns the Operation to run."""
        values = _typed(values, self.value_dtype, "values")
        return self._write("LookupTableInsertV2", self._keys(keys), values)

    def remove(self, keys: Any) -> Operation | None:
        """Remove those of the keys that it has. It returns what `insert` does."""
        return self._write("LookupTableRemoveV2", self._keys(keys))

    def _write(self, op_type: str, *inputs: Tensor) -> Operation | None:
        op = apply(op_type, (self.resource_handle, *inputs))
        return op if isinstance(op, Operation) and not isinstance(op.graph, FunctionGraph) else None

    def __reduce__(self) -> Any:
        arguments = self.key_dtype.name, self.value_dtype.name, self._default.numpy()
        return MutableHashTable, arguments, self._contents()

    def __setstate__(self, contents: list[Any]) -> None:
        self.insert(*contents)


def _typed(value: Any, dtype: DType, subject: str) -> Tensor:
    tensor = as_tensor(value, dtype)
    if tensor.dtype.base is not dtype:
        raise InvalidArgumentError(f"the table needs {subject} of {dtype}, not {tensor.describe()}")
    return tensor
