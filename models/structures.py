"""The nested arguments and results that a SavedModel describes, and the values that fit them."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ..function.specs import TensorSpec
from ..function.variable import Variable
from ..graph.operands import as_tensor
from ..graph.tensor import EagerTensor, Operand
from ..schemas import dtypes, protos
from ..schemas.errors import Error, UnimplementedError
from ..schemas.shapes import Shape
from ..schemas.tensors import Literal
from .signatures import Sparse

_Kind = protos.TypeSpecProto
_SCALARS = ("float64_value", "int64_value", "string_value", "bool_value")
_MAX_COMPONENTS = 1024


@dataclasses.dataclass(frozen=True)
class CompositeSpec:
    """A value that is passed as several tensors, such as a sparse or a ragged one."""

    kind: str
    components: tuple[TensorSpec | None, ...]
    """None is a tensor of which only the FunctionDef knows the type."""
    detail: str = ""

    def __repr__(self) -> str:
        return f"{self.kind} {self.detail}".strip()


@dataclasses.dataclass(frozen=True)
class VariableSpec:
    value: TensorSpec

    def __repr__(self) -> str:
        return f"Variable {describe(self.value)}"


class Record(tuple[Any, ...]):
    """A named tuple. `collections.namedtuple` would put a file's names into generated code."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *values: Any, **named: Any) -> Self:
        rest = cls._fields[len(values) :]
        if len(values) > len(cls._fields) or named.keys() != set(rest):
            raise TypeError(f"{cls.__name__} takes the fields {cls._fields}")
        return super().__new__(cls, [*values, *(named[name] for name in rest)])

    @classmethod
    def _make(cls, values: Any) -> Self:
        return cls(*values)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self._asdict() | changes)

    def __reduce__(self) -> Any:
        return _record, (type(self).__name__, self._fields, tuple(self))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({fields})"


@functools.lru_cache(maxsize=256)
def _record_type(name: str, fields: tuple[str, ...]) -> type[Record]:
    getters = {
        field: property(operator.itemgetter(index))
        for index, field in enumerate(fields)
        if not field.startswith("_")
    }
    name = name if name.isidentifier() else "Record"
    return type(name, (Record,), {**getters, "__slots__": (), "_fields": fields})


def _record(name: str, fields: tuple[str, ...], values: Sequence[Any]) -> Record:
    return _record_type(name, fields)(*values)


def decode(proto: protos.StructuredValue) -> Any:
    """Python values and containers, with specs in place of tensors. Dicts have sorted keys."""
    kind = proto.WhichOneof("kind")
    if kind is None:
        raise UnimplementedError("its description has a value of an unknown kind")
    value = getattr(proto, kind)
    match kind:
        case "list_value":
            return [decode(item) for item in value.values]
        case "tuple_value":
            return tuple(decode(item) for item in value.values)
        case "dict_value":
            return {key: decode(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            items = {item.key: decode(item.value) for item in value.values}
            return _record(value.name, tuple(items), [*items.values()])
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            shape, dtype = Shape.from_proto(value.shape), dtypes.as_dtype(value.dtype)
            return TensorSpec(shape, dtype, value.name or None)
        case "type_spec_value":
            return _type_spec(value)
        case "tensor_shape_value":
            return Shape.from_proto(value)
        case "tensor_dtype_value":
            return dtypes.as_dtype(value)
        case "tensor_value" | "numpy_value":
            return Literal.from_proto(value).array
    return value if kind in _SCALARS else None


def _type_spec(proto: protos.TypeSpecProto) -> CompositeSpec | VariableSpec:
    kind, state = proto.type_spec_class, decode(proto.type_state)
    match kind, state:
        case _Kind.VARIABLE_SPEC, [Shape() as shape, dtypes.DType() as dtype, *_]:
            return VariableSpec(TensorSpec(shape, dtype))
        case _Kind.SPARSE_TENSOR_SPEC, [Shape() as shape, dtypes.DType() as dtype]:
            indices = TensorSpec([None, shape.rank], dtypes.int64)
            parts = indices, TensorSpec([None], dtype), TensorSpec([shape.rank], dtypes.int64)
            return CompositeSpec("sparse", parts, f"{dtype}{shape}")
        case _Kind.RAGGED_TENSOR_SPEC, [Shape() as shape, dtype, int(rank), splits] if (
            0 <= rank < _MAX_COMPONENTS
        ):
            dims = None if shape.dims is None else [None, *shape.dims[rank + 1 :]]
            rows = [TensorSpec([None], splits)] * rank
            return CompositeSpec("ragged", (TensorSpec(dims, dtype), *rows), f"{dtype}{shape}")
    name = proto.type_spec_class_name.removesuffix("Spec").rstrip(".") or "composite"
    if not 0 <= (count := proto.num_flat_components) < _MAX_COMPONENTS:
        raise UnimplementedError(f"it has a {name} of {count} tensors")
    return CompositeSpec(name, (None,) * count, f"of {count} tensors")


def map_specs(change: Callable[[Any], Any], structure: Any) -> Any:
    """Replace each spec, in the order in which the FunctionDef has their tensors."""
    if isinstance(structure, TensorSpec | CompositeSpec | VariableSpec):
        return change(structure)
    if isinstance(structure, dict):
        return {key: map_specs(change, item) for key, item in structure.items()}
    if not isinstance(structure, list | tuple):
        return structure
    items = [map_specs(change, item) for item in structure]
    return structure._make(items) if isinstance(structure, Record) else type(structure)(items)


def flat_specs(structure: Any) -> list[Any]:
    """A spec for each tensor. That of a composite's component may be None."""
    found: list[Any] = []
    map_specs(lambda spec: found.extend(getattr(spec, "components", [spec])), structure)
    return found


def pack(structure: Any, tensors: Iterator[Any]) -> Any:
    """The structure with tensors in place of its specs."""

    def packed(spec: Any) -> Any:
        if not isinstance(spec, CompositeSpec):
            return next(tensors)
        parts = [next(tensors) for _ in spec.components]
        return Sparse(*parts) if spec.kind == "sparse" else tuple(parts)

    return map_specs(packed, structure)


def match(expected: Any, value: Any, found: list[Any], *, converts: bool) -> bool:
    """Whether a value fits a structure. What stands for its tensors is added to `found`.

    Unless it `converts`, tensors must be given as tensors or arrays of the very dtype.
    """
    if isinstance(expected, TensorSpec):
        return _match_tensor(expected, value, found, converts)
    if isinstance(expected, VariableSpec):
        found.append(getattr(value, "handle", None))
        return isinstance(value, Variable) and _fits(expected.value, value)
    if isinstance(expected, CompositeSpec):
        expected, value = expected.components, _components(value)
        if not isinstance(value, tuple) or len(value) != len(expected):
            return False
        pairs = zip(expected, value, strict=True)
        return all(_match_tensor(spec, part, found, converts) for spec, part in pairs)
    if isinstance(expected, dict):
        if not isinstance(value, Mapping) or value.keys() != expected.keys():
            return False
        expected, value = [*expected.values()], [value[key] for key in expected]
    if isinstance(expected, list | tuple):
        if isinstance(expected, Record) and set(getattr(value, "_fields", ())) == {
            *expected._fields
        }:
            value = [value[value._fields.index(field)] for field in expected._fields]
        if not isinstance(value, list | tuple) or len(value) != len(expected):
            return False
        pairs = zip(expected, value, strict=True)
        return all(match(item, part, found, converts=converts) for item, part in pairs)
    return _is_equal(expected, value, converts)


def _components(value: Any) -> Any:
    if hasattr(value, "dense_shape") and hasattr(value, "indices"):
        return tuple(getattr(value, field) for field in Sparse._fields)
    if hasattr(value, "nested_row_splits"):
        return value.flat_values, *value.nested_row_splits
    return value


def _match_tensor(spec: TensorSpec | None, value: Any, found: list[Any], converts: bool) -> bool:
    if spec is not None and spec.dtype is dtypes.resource and isinstance(value, Variable):
        found.append(value.handle)
        return True
    if spec is not None and not isinstance(value, Operand):
        is_exact = isinstance(value, np.ndarray | np.generic) and value.dtype == spec.dtype.numpy
        if not (is_exact or converts) or value is None or isinstance(value, Mapping):
            return False
        try:
            value = as_tensor(value, spec.dtype)
        except Error:
            return False
    found.append(value)
    return spec is None or _fits(spec, value)


def _fits(spec: TensorSpec, value: Any) -> bool:
    return value.dtype.base is spec.dtype and spec.shape.is_compatible_with(value.shape)


def _is_equal(expected: Any, value: Any, converts: bool) -> bool:
    if isinstance(expected, np.ndarray):
        return isinstance(value, np.ndarray | EagerTensor) and np.array_equal(expected, value)
    if isinstance(value, Operand | np.ndarray) or not (converts or type(value) is type(expected)):
        return False
    is_nan = isinstance(value, float) and value != value and expected != expected
    return is_nan or bool(expected == value)


def describe(value: Any) -> str:
    """A structure of specs or of values, with only the types and shapes of its tensors."""
    if isinstance(value, TensorSpec | Operand):
        return f"{value.dtype}{value.shape}"
    if isinstance(value, np.ndarray):
        return f"{'string' if value.dtype.kind in 'OSU' else value.dtype}{Shape(value.shape)}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {describe(x)}' for key, x in value.items())}}}"
    if not isinstance(value, list | tuple):
        return f"{value!r:.60}"
    items = [describe(item) for item in value[:8]] + ["..."] * (len(value) > 8)
    if fields := getattr(value, "_fields", None):
        named = (f"{name}={item}" for name, item in zip(fields, items, strict=False))
        return f"{type(value).__name__}({', '.join(named)})"
    return f"[{', '.join(items)}]" if isinstance(value, list) else f"({', '.join(items)})"
