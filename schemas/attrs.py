"""Attr values in memory, and their conversion to and from AttrValue.

In memory a string is `str` (bytes that are not UTF-8 become lone surrogates, so nothing is
lost), a type is `DType`, a shape is `Shape`, a tensor is `Literal`, a func is `FunctionRef`
and a list is a tuple. Every value is immutable.
"""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import dtypes, protos
from .dtypes import DType
from .errors import Error, InvalidArgumentError
from .messages import as_message, is_message
from .public import public
from .shapes import Shape, as_shape
from .tensors import Literal

Attrs: TypeAlias = Mapping[str, Any]


@public("__init__ name attrs")
class FunctionRef:
    """The value of a func attr: a function's name, and values for that function's own attrs."""

    __slots__ = ("attrs", "definition", "name")

    def __init__(self, name: str, attrs: Attrs | None = None, _definition: Any = None) -> None:
        if attrs and not isinstance(attrs, Mapping):
            raise InvalidArgumentError(f"a function's attrs are a dict, not {attrs!r:.60}")
        self.name = name
        """The function's name."""
        self.attrs = {key: coerce_attr(value) for key, value in (attrs or {}).items()}
        """The values for the placeholders in its body."""
        self.definition = _definition
        """The function itself, where it travels with its name and not in a library."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FunctionRef) and attr_key(self) == attr_key(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"FunctionRef({self.name!r}{f', {self.attrs}' if self.attrs else ''})"


@public("__init__ name")
class AttrPlaceholder(NamedTuple):
    """In a function's body, stands for the function's attr of this name."""

    name: str
    """The name by which each call gives the value."""


_KINDS: dict[type, str] = {
    str: "string",
    int: "int",
    float: "float",
    bool: "bool",
    DType: "type",
    Shape: "shape",
    Literal: "tensor",
    FunctionRef: "func",
    AttrPlaceholder: "placeholder",
    type(None): "nothing",
}
SCALAR_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


def kind_of(value: Any) -> str:
    """The kind of a value in memory, as an OpDef spells it. An empty list is just 'list'."""
    if type(value) is tuple:
        return f"list({_KINDS[type(value[0])]})" if value else "list"
    return _KINDS[type(value)]


def attr_key(value: Any) -> Hashable:
    """A key that is equal only for the same value: 1, True and 1.0 differ, as do 0.0 and -0.0."""
    kind: Any = type(value)
    if kind is tuple:
        return tuple([attr_key(item) for item in value])
    if kind is FunctionRef:
        return value.name, frozenset((k, attr_key(v)) for k, v in value.attrs.items())
    return (kind, repr(value)) if kind is float or kind is bool else value


def attr_bytes(text: str) -> bytes:
    """The bytes of a string attr."""
    return text.encode("utf-8", "surrogateescape")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def coerce_attr(value: Any, kind: str | None = None) -> Any:
    """Convert a user's value to an attr value. With no `kind`, the value's own type decides."""
    if isinstance(value, AttrPlaceholder):
        return value
    if is_message(value, "AttrValue"):
        return check_kind(decode_attr(as_message(protos.AttrValue, value)), kind)
    kind = kind or _natural_kind(value)
    if not kind.startswith("list"):
        return _coerce_item(value, kind)
    if isinstance(value, str | bytes) or not isinstance(value, list | tuple | np.ndarray | Shape):
        raise InvalidArgumentError(f"should be a {kind}, but is {value!r:.60}")
    return tuple([_coerce_item(item, kind[5:-1]) for item in value])


def check_kind(value: Any, kind: str | None) -> Any:
    """Return an attr value if it is of this kind, and otherwise raise."""
    actual = kind_of(value)
    if kind is None or actual in (kind, "placeholder"):
        return value
    if kind.startswith("list") and actual in ("list", "nothing"):
        return ()
    raise InvalidArgumentError(f"should be of kind {kind}, but is of kind {actual}")


def _natural_kind(value: Any) -> str:
    if type(value) in _KINDS:
        return _KINDS[type(value)]
    if isinstance(value, list | tuple):
        kinds = {_natural_kind(item) for item in value}
        kinds = {"float"} if kinds == {"int", "float"} else kinds
        if len(kinds) > 1 or any(kind.startswith("list") for kind in kinds):
            raise InvalidArgumentError(f"should list values of one kind, but is {value!r:.60}")
        return f"list({kinds.pop() if kinds else 'int'})"
    if isinstance(value, bytes | np.generic):
        return "string" if isinstance(value, bytes | str) else _natural_kind(value.item())
    if isinstance(value, np.dtype | type):
        return "type"
    if is_message(value, "TensorShapeProto"):
        return "shape"
    return "func" if hasattr(value, "as_function_ref") else "tensor"


def _coerce_item(value: Any, kind: str) -> Any:
    is_bool = isinstance(value, bool | np.bool_)
    if kind == "string" and isinstance(value, str | bytes):
        return _text(attr_bytes(value) if isinstance(value, str) else value)
    if kind == "int" and isinstance(value, numbers.Integral) and not is_bool:
        if not -(1 << 63) <= int(value) < 1 << 63:
            raise InvalidArgumentError(f"should fit in 64 bits, but is {value}")
        return int(value)
    if kind == "float" and isinstance(value, numbers.Real) and not is_bool:
        with np.errstate(over="ignore"):
            return float(np.float32(float(value)))
    if kind == "bool" and is_bool:
        return bool(value)
    if kind == "type":
        return dtypes.as_dtype(value)
    if kind == "shape":
        if isinstance(value, bytes) or is_message(value, "TensorShapeProto"):
            return Shape.from_proto(as_message(protos.TensorShapeProto, value))
        return as_shape(value)
    if kind == "tensor":
        if is_message(value, "TensorProto"):
            return Literal.from_proto(as_message(protos.TensorProto, value))
        return value if isinstance(value, Literal) else Literal.of(value)
    if kind == "func":
        if is_message(value, "NameAttrList"):
            return _decode_function(as_message(protos.NameAttrList, value))
        if hasattr(value, "as_function_ref"):
            return value.as_function_ref()
        if isinstance(value, str | FunctionRef):
            return FunctionRef(value) if isinstance(value, str) else value
    if kind == "nothing":
        return None
    raise InvalidArgumentError(f"should be of kind {kind}, but is {value!r:.60}")


def _decode_function(proto: protos.NameAttrList) -> FunctionRef:
    return FunctionRef(proto.name, decode_attrs(proto.attr))


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": _text,
    "i": int,
    "f": float,
    "b": bool,
    "type": functools.lru_cache(maxsize=256)(dtypes.as_dtype),
    "shape": Shape.from_proto,
    "tensor": Literal.from_proto,
    "func": _decode_function,
    "placeholder": AttrPlaceholder,
}


def decode_attr(proto: protos.AttrValue) -> Any:
    """The value in memory, or None for an AttrValue with nothing set."""
    if enum := proto.type:  # By far the commonest kind.
        return _DECODERS["type"](enum)
    field = proto.WhichOneof("value")
    if field != "list":
        return None if field is None else _DECODERS[field](getattr(proto, field))
    filled = [(part.name, items) for part, items in proto.list.ListFields()]
    if len(filled) > 1:
        raise InvalidArgumentError("should list values of one kind")
    return tuple(map(_DECODERS[filled[0][0]], filled[0][1])) if filled else ()


def decode_attrs(protos_by_name: Mapping[str, protos.AttrValue]) -> dict[str, Any]:
    attrs = {}
    for name in protos_by_name:
        try:
            attrs[name] = decode_attr(protos_by_name[name])
        except Error as error:
            raise error.within(f"attr {name!r}") from None
    return attrs


def encode_attr(value: Any, proto: protos.AttrValue) -> None:
    """Write a value into an empty AttrValue."""
    if type(value) is tuple:
        proto.list.SetInParent()
        for item in value:
            kind = _KINDS[type(item)]
            items = getattr(proto.list, SCALAR_FIELDS.get(kind, kind))
            if kind in ("shape", "tensor", "func"):
                _encode_message(item, items.add())
            else:
                items.append(_scalar(item))
    elif (kind := _KINDS[type(value)]) in ("shape", "tensor", "func"):
        getattr(proto, kind).SetInParent()
        _encode_message(value, getattr(proto, kind))
    elif value is not None:
        setattr(proto, SCALAR_FIELDS.get(kind, kind), _scalar(value))


def encode_attrs(attrs: Attrs, protos_by_name: Mapping[str, protos.AttrValue]) -> None:
    for name, value in attrs.items():
        encode_attr(value, protos_by_name[name])


def _scalar(value: Any) -> Any:
    if type(value) is DType:
        return value.enum
    if type(value) is AttrPlaceholder:
        return value.name
    return attr_bytes(value) if type(value) is str else value


def _encode_message(value: Shape | Literal | FunctionRef, proto: Any) -> None:
    if isinstance(value, Shape):
        proto.CopyFrom(value.as_proto())
    elif isinstance(value, Literal):
        value.write_to(proto)
    else:
        proto.name = value.name
        encode_attrs(value.attrs, proto.attr)


def public_attr(value: Any) -> Any:
    """A value as TensorFlow's `get_attr` gives it: bytes, lists and arrays."""
    if type(value) is tuple:
        return [public_attr(item) for item in value]
    if type(value) is str:
        return attr_bytes(value)
    return value.array if type(value) is Literal else value
