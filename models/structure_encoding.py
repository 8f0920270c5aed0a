"""The arguments and results of traced functions, as a SavedModel describes them."""

from __future__ import annotations

import collections
import inspect
from collections.abc import Mapping
from typing import Any

from ..function import containers, nest
from ..function.concrete import ConcreteFunction
from ..function.keys import TensorKey, key_of, path_text
from ..function.specs import TensorSpec
from ..function.values import PLAIN, ValueKey
from ..schemas import protos
from ..schemas.dtypes import DType
from ..schemas.errors import Error, UnimplementedError
from ..schemas.shapes import Shape

_FIELDS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}


class IndescribableError(UnimplementedError):
    """A value for which the format has no form."""


def encode(value: Any, proto: protos.StructuredValue) -> list[TensorSpec]:
    """Fill an empty message. Returns the TensorSpecs, in the order in which TensorFlow has them."""
    kind = type(value)
    if isinstance(value, TensorSpec):
        spec = proto.tensor_spec_value
        spec.name, spec.dtype = value.name or "", value.dtype.enum
        spec.shape.CopyFrom(value.shape.as_proto())
        return [value]
    if value is None:
        proto.none_value.SetInParent()
    elif kind in _FIELDS:
        try:
            setattr(proto, _FIELDS[kind], value)
        except ValueError:
            raise _indescribable(value) from None
    elif isinstance(value, DType):
        proto.tensor_dtype_value = value.enum
    elif isinstance(value, Shape):
        proto.tensor_shape_value.CopyFrom(value.as_proto())
    elif containers.is_container(kind):
        return [spec for item, part in _items(value, proto) for spec in encode(item, part)]
    else:
        raise _indescribable(value)
    return []


def _items(value: Any, proto: protos.StructuredValue) -> list[tuple[Any, protos.StructuredValue]]:
    """A container's items, each with its empty message. A dataclass becomes a dict."""
    _, keys, items, _, _ = containers.take_apart(value)
    if keys is None:
        sequence = proto.tuple_value if isinstance(value, tuple) else proto.list_value
        sequence.SetInParent()
        return [(item, sequence.values.add()) for item in items]
    pairs = zip(keys, items, strict=True)
    if isinstance(value, tuple) and not any(key.startswith("_") for key in keys):
        proto.named_tuple_value.name = type(value).__name__
        return [(item, proto.named_tuple_value.values.add(key=key).value) for key, item in pairs]
    if not all(isinstance(key, str) for key in keys):
        raise IndescribableError("a SavedModel cannot describe a dict whose keys are no strings")
    proto.dict_value.SetInParent()
    entries = dict(pairs)
    return [(entries[key], proto.dict_value.fields[key]) for key in sorted(entries)]


def _indescribable(value: Any) -> IndescribableError:
    return IndescribableError(f"a SavedModel cannot describe {value!r:.60}")


def arguments_of(function: ConcreteFunction) -> inspect.BoundArguments:
    """What a trace was made for, with its `inputs` in place of the tensors."""
    key, signature = function.key, function.python_signature
    names, specs, leaves = [*signature.parameters], iter(function.inputs), list[Any]()
    for path, leaf in zip(nest.paths(key.structure), key.leaves, strict=True):
        default = signature.parameters[names[path[0]]].default
        if type(leaf) is TensorKey:
            leaves.append(next(specs))
        elif type(leaf) is ValueKey and leaf.kind is float:
            leaves.append(float(str(leaf.value)))
        elif type(leaf) is ValueKey and (leaf.kind in PLAIN or leaf.kind in (DType, Shape)):
            leaves.append(leaf.value)
        elif len(path) == 1 and _has_key(default, leaf):
            leaves.append(default)
        else:
            raise IndescribableError(
                f"a SavedModel cannot describe the argument {path_text(path, names)}, {leaf!r}"
            )
    values = dict(zip(names, nest.pack(key.structure, leaves), strict=True))
    return inspect.BoundArguments(signature, values)


def _has_key(value: Any, key: Any) -> bool:
    try:
        return bool(key_of(value) == key)
    except Error:
        return False


def call_structure(arguments: inspect.BoundArguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and keyword arguments that TensorFlow will make of such a call."""
    signature = arguments.signature
    values = {
        name: _described_default(value) if value is signature.parameters[name].default else value
        for name, value in arguments.arguments.items()
    }
    bound = inspect.BoundArguments(signature, values)
    return bound.args, bound.kwargs


def _described_default(value: Any) -> Any:
    """None stands for a default that is code or an object, so that callers can leave it out."""
    try:
        encode(value, protos.StructuredValue())
    except IndescribableError:
        return None
    return value


def encode_parameters(
    signature: inspect.Signature, input_signature: Any, proto: protos.FunctionSpec
) -> None:
    by_kind: Mapping[str, list[inspect.Parameter]] = collections.defaultdict(list)
    for parameter in signature.parameters.values():
        by_kind[parameter.kind.name].append(parameter)
    positional = by_kind["POSITIONAL_ONLY"] + by_kind["POSITIONAL_OR_KEYWORD"]

    def defaults(parameters: list[inspect.Parameter]) -> dict[str, Any]:
        return {
            x.name: _described_default(x.default) for x in parameters if x.default is not x.empty
        }

    spec = inspect.FullArgSpec(
        [x.name for x in positional],
        next((x.name for x in by_kind["VAR_POSITIONAL"]), None),
        next((x.name for x in by_kind["VAR_KEYWORD"]), None),
        tuple(defaults(positional).values()) or None,
        [x.name for x in by_kind["KEYWORD_ONLY"]],
        defaults(by_kind["KEYWORD_ONLY"]) or None,
        {},
    )
    encode(spec, proto.fullargspec)
    encode(input_signature, proto.input_signature)
