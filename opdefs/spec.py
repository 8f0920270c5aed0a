"""An OpDef as plain objects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ..schemas import dtypes, protos
from ..schemas.attrs import AttrPlaceholder, check_kind, decode_attr
from ..schemas.dtypes import DType
from ..schemas.errors import InvalidArgumentError

if TYPE_CHECKING:
    from .effects import Effect


class Argument(NamedTuple):
    """One named input or output, which is a tensor or a list of them."""

    name: str
    dtype: DType | None
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_ref: bool

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)

    @staticmethod
    def from_proto(proto: protos.OpDef.ArgDef) -> Argument:
        dtype = dtypes.as_dtype(proto.type) if proto.type else None
        if not (dtype or proto.type_attr or proto.type_list_attr):
            raise InvalidArgumentError(f"argument {proto.name!r} has no type")
        return Argument(
            proto.name,
            dtype,
            proto.type_attr,
            proto.number_attr,
            proto.type_list_attr,
            proto.is_ref,
        )


class AttrSpec(NamedTuple):
    kind: str
    default: Any
    """None for an attr that is required."""
    allowed: tuple[Any, ...] | None
    minimum: int | None

    @staticmethod
    def from_proto(proto: protos.OpDef.AttrDef) -> AttrSpec:
        has_default = proto.HasField("default_value")
        return AttrSpec(
            proto.type,
            check_kind(decode_attr(proto.default_value), proto.type) if has_default else None,
            decode_attr(proto.allowed_values) or None,
            proto.minimum if proto.has_minimum else None,
        )

    def check(self, value: Any) -> Any:
        """Check a value against this attr's kind and constraints, and return it."""
        value = check_kind(value, self.kind)
        if isinstance(value, AttrPlaceholder):
            return value
        is_list = type(value) is tuple
        for item in value if is_list else (value,):
            if self.allowed is not None and item not in self.allowed:
                choices = ", ".join(map(repr, self.allowed))
                raise InvalidArgumentError(f"cannot be {item!r}; it may be {choices}")
            if type(item) is DType and (item.is_ref or item is dtypes.invalid):
                raise InvalidArgumentError(f"cannot be {item}")
        if self.minimum is not None and is_list and len(value) < self.minimum:
            raise InvalidArgumentError(f"needs at least {self.minimum} items, not {len(value)}")
        if self.minimum is not None and self.kind == "int" and value < self.minimum:
            raise InvalidArgumentError(f"must be at least {self.minimum}, but is {value}")
        return value


class OpSpec:
    """The signature of an op or a function."""

    __slots__ = (
        "attrs",
        "bindings",
        "effects",
        "has_list_input",
        "inputs",
        "is_function",
        "is_stateful",
        "name",
        "op_def",
        "outputs",
        "removed_in",
        "takes_refs",
    )

    def __init__(self, op_def: protos.OpDef, *, is_function: bool = False) -> None:
        self.op_def = op_def
        self.name = op_def.name
        self.is_function = is_function
        self.is_stateful = op_def.is_stateful
        self.effects: Effect | None = None
        """Cached by `effects_of`, which is the way to ask."""
        self.removed_in = op_def.deprecation.version if op_def.HasField("deprecation") else None
        self.inputs = tuple(map(Argument.from_proto, op_def.input_arg))
        self.outputs = tuple(map(Argument.from_proto, op_def.output_arg))
        self.attrs = {attr.name: AttrSpec.from_proto(attr) for attr in op_def.attr}
        self.has_list_input = any(argument.is_list for argument in self.inputs)
        self.takes_refs = any(argument.is_ref for argument in self.inputs)
        self.bindings: dict[Any, Any] = {}
        """Recent results of binding, which most nodes of one type share."""
        for argument in self.inputs + self.outputs:
            self._check_references(argument)

    def _check_references(self, argument: Argument) -> None:
        references = (argument.type_attr, argument.number_attr, argument.type_list_attr)
        for name, kind in zip(references, ("type", "int", "list(type)"), strict=True):
            if name and (name not in self.attrs or self.attrs[name].kind != kind):
                raise InvalidArgumentError(
                    f"argument {argument.name!r} refers to {name!r}, which is not an attr of "
                    f"kind {kind}"
                )

    def __repr__(self) -> str:
        return f"<OpSpec {self.name}>"
