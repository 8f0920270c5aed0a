"""Bind an op's attrs: infer them from its inputs, fill in defaults, and check them all."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

from ..schemas.attrs import AttrPlaceholder, Attrs, FunctionRef, attr_key, coerce_attr
from ..schemas.dtypes import DType
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.limits import limits, over_limit
from ..schemas.tensors import Literal
from .spec import Argument, OpSpec

T = TypeVar("T")
Layout: TypeAlias = tuple[int | None, ...]
"""For each argument, the length of its list, or None where it is a single tensor."""
InputTypes: TypeAlias = tuple[DType | tuple[DType, ...], ...]

_OWN_KEYS = frozenset({DType, int, str})
_MAX_CACHED = 512
_INPUTS_ALWAYS_ALLOWED = 1 << 20


class Binding:
    """An op with all its attrs bound, and so with definite input and output types."""

    __slots__ = (
        "attrs",
        "functions",
        "input_dtypes",
        "input_layout",
        "is_template",
        "key",
        "output_dtypes",
        "output_layout",
        "rule",
        "spec",
    )

    def __init__(self, spec: OpSpec, attrs: Attrs) -> None:
        self.spec = spec
        self.attrs = settled = dict(attrs)
        for name, attr in spec.attrs.items():
            if name not in attrs and attr.default is None:
                raise InvalidArgumentError(f"needs the attr {name!r}, of kind {attr.kind}")
            try:
                settled[name] = attr.check(attrs[name]) if name in attrs else attr.default
            except Error as error:
                raise type(error)(f"attr {name!r} {error.message}") from None
        # A file has to list a node's inputs, but a function's arguments become nodes by a number.
        allowed = 0 if spec.is_function else _INPUTS_ALWAYS_ALLOWED
        self.input_dtypes, self.input_layout = _flatten(spec.inputs, settled, allowed)
        self.output_dtypes, self.output_layout = _flatten(spec.outputs, settled, 0)
        declared = [settled[name] for name in spec.attrs]
        self.key: Hashable = (spec, *map(attr_key, declared))
        """Equal for bindings that compute the same thing."""
        self.functions = tuple(x for x in _items(declared) if type(x) is FunctionRef)
        self.is_template = any(type(value) is AttrPlaceholder for value in declared)
        self.rule: Callable[..., Any] | None = None
        """The shape rule with these attrs applied, once it has been needed."""

    def check_inputs(self, dtypes: Sequence[DType]) -> None:
        """Raise unless tensors of these types can be the flat inputs."""
        if len(dtypes) != len(self.input_dtypes):
            raise InvalidArgumentError(
                f"takes {len(self.input_dtypes)} inputs, but was given {len(dtypes)}"
            )
        for index, (given, wanted) in enumerate(zip(dtypes, self.input_dtypes, strict=True)):
            if given is not wanted and given.base is not wanted:
                name = self.input_names()[index]
                hint = (
                    "It changes a variable, and freezing a graph leaves constants in their place."
                )
                raise InvalidArgumentError(
                    f"needs {wanted} for input {name!r}, but got {given}",
                    hint=hint if wanted.is_ref and wanted.base is given else "",
                )

    def input_names(self) -> list[str]:
        """A label for each flat input, such as 'axis' or 'values[1]'."""
        return [
            argument.name if length is None else f"{argument.name}[{index}]"
            for argument, length in zip(self.spec.inputs, self.input_layout, strict=True)
            for index in range(1 if length is None else length)
        ]


def bind_node(spec: OpSpec, attrs: Attrs) -> Binding:
    """Bind attrs that are complete and in their form in memory, as those from a file are."""
    values = attrs.values()
    if _OWN_KEYS.issuperset(map(type, values)):
        key = frozenset(attrs.items())
    elif any(type(item) in (Literal, FunctionRef) for item in _items(values)):
        return Binding(spec, attrs)  # Caching these would keep weights and functions alive.
    else:
        key = frozenset(zip(attrs, map(attr_key, values), strict=True))
    return spec.bindings.get(key) or _remember(spec, key, Binding(spec, attrs))


def bind_call(spec: OpSpec, input_types: InputTypes, attrs: Attrs | None) -> Binding:
    """Bind a user's call, inferring the attrs that its inputs imply."""
    if not attrs:
        return spec.bindings.get(input_types) or _remember(
            spec, input_types, _bind_call(spec, input_types, {})
        )
    return _bind_call(spec, input_types, coerce_attrs(spec, attrs))


def coerce_attrs(spec: OpSpec, attrs: Attrs) -> dict[str, Any]:
    coerced = {}
    for name, value in attrs.items():
        try:
            coerced[name] = coerce_attr(
                value, spec.attrs[name].kind if name in spec.attrs else None
            )
        except Error as error:
            raise error.within(f"attr {name!r}") from None
    return coerced


def group(flat: Sequence[T], layout: Layout) -> list[Any]:
    """Gather flat inputs or outputs by argument."""
    grouped: list[Any] = []
    start = 0
    for length in layout:
        grouped.append(flat[start] if length is None else list(flat[start : start + length]))
        start += 1 if length is None else length
    return grouped


def ungroup(grouped: Sequence[Any], layout: Layout) -> list[Any]:
    flat: list[Any] = []
    for item, length in zip(grouped, layout, strict=True):
        flat += [item] if length is None else item
    return flat


def _bind_call(spec: OpSpec, input_types: InputTypes, attrs: dict[str, Any]) -> Binding:
    sources = dict.fromkeys(attrs, "")
    flat: list[DType] = []
    for argument, given in zip(spec.inputs, input_types, strict=True):
        types = given if isinstance(given, tuple) else (given,)
        flat += types
        for name, value in _implied_attrs(argument, types):
            if attrs.setdefault(name, value) != value:
                origin = f"input {sources[name]!r}" if sources[name] else f"attr {name!r}"
                raise InvalidArgumentError(
                    f"input {argument.name!r} makes {name} {value}, but {origin} makes it "
                    f"{attrs[name]}"
                )
            sources.setdefault(name, argument.name)
    binding = bind_node(spec, attrs)
    binding.check_inputs(flat)
    return binding


def _implied_attrs(argument: Argument, types: tuple[DType, ...]) -> list[tuple[str, Any]]:
    if argument.type_list_attr:
        return [(argument.type_list_attr, tuple(dtype.base for dtype in types))]
    implied: list[tuple[str, Any]] = []
    if argument.type_attr:
        implied += [(argument.type_attr, dtype.base) for dtype in dict.fromkeys(types)]
    if argument.number_attr:
        implied.append((argument.number_attr, len(types)))
    return implied


def _flatten(
    arguments: tuple[Argument, ...], attrs: Attrs, always_allowed: int
) -> tuple[tuple[DType, ...], Layout]:
    flat: list[DType] = []
    layout = []
    for argument in arguments:
        for name in (argument.type_attr, argument.number_attr, argument.type_list_attr):
            if name and type(attrs[name]) is AttrPlaceholder:
                raise InvalidArgumentError(f"attr {name!r} types {argument.name!r} but is unbound")
        if argument.type_list_attr:
            types = list(attrs[argument.type_list_attr])
        else:
            count = attrs[argument.number_attr] if argument.number_attr else 1
            if count > always_allowed and count > limits.node_outputs and argument.number_attr:
                problem = f"attr {argument.number_attr!r} gives {argument.name!r} {count:,} tensors"
                raise over_limit("node_outputs", problem)
            types = [argument.dtype or attrs[argument.type_attr]] * count
        flat += [dtype.ref for dtype in types] if argument.is_ref else types
        layout.append(len(types) if argument.is_list else None)
    return tuple(flat), tuple(layout)


def _items(values: Any) -> list[Any]:
    return [item for value in values for item in (value if type(value) is tuple else (value,))]


def _remember(spec: OpSpec, key: Hashable, binding: Binding) -> Binding:
    if len(spec.bindings) >= _MAX_CACHED:
        spec.bindings.clear()
    spec.bindings[key] = binding
    return binding
