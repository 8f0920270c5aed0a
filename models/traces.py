"""The traces of a saved function as its file describes them, and which of them a call fits."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from ..schemas import protos
from ..schemas.errors import DataLossError, InvalidArgumentError
from .structures import decode, describe, flat_specs, map_specs, match

Arguments = dict[Hashable, Any]
"""Each argument under its parameter's name. One that `*args` takes is under its position."""


class Parameters(NamedTuple):
    positional: Sequence[str] = ()
    defaults: Mapping[Hashable, Any] = {}

    @staticmethod
    def of(proto: protos.FunctionSpec) -> Parameters:
        if not proto.HasField("fullargspec"):
            return Parameters()
        try:
            spec = decode(proto.fullargspec)
            names, last = [*spec.args], spec.defaults or ()
            defaults = dict(zip(reversed(names), reversed(last), strict=False))
            defaults |= spec.kwonlydefaults or {}
            return Parameters([str(name) for name in names[proto.is_method :]], defaults)
        except (AttributeError, TypeError, ValueError):
            raise DataLossError("the description of its parameters is damaged") from None

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        keys = [*self.positional, *range(len(self.positional), len(args))]
        bound: Arguments = dict(zip(keys, args, strict=False))
        for name, value in kwargs.items():
            if name in bound:
                raise InvalidArgumentError(f"got two values for {name!r}")
            bound[name] = value
        return bound


class Trace:
    """One FunctionDef, the arguments that it was traced for, and the objects that it captures."""

    def __init__(self, name: str, objects: protos.SavedObjectGraph, parameters: Parameters) -> None:
        if name not in objects.concrete_functions:
            raise DataLossError(f"the file does not describe its trace {name!r}")
        proto = objects.concrete_functions[name]
        self.name, self.parameters, self.captured = name, parameters, [*proto.bound_inputs]
        self.inputs = decode(proto.canonicalized_input_signature)
        self.outputs = decode(proto.output_signature)
        match self.inputs:
            case [[*args], dict(kwargs)]:
                self.arguments = parameters.bind(args, kwargs)
            case None:
                self.arguments = {}
            case _:
                raise DataLossError(f"the description of its trace {name!r} is damaged")

    def match(self, given: Arguments, *, converts: bool, is_only: bool = False) -> list[Any] | None:
        """The tensors to pass, if the arguments fit.

        If it `is_only`, the Python values that it was traced for may be left out.
        """
        found: list[Any] = []
        defaults = self.parameters.defaults
        for key, expected in self.arguments.items():
            if key not in given and is_only and not flat_specs(expected):
                continue
            if key not in given and key not in defaults:
                return None
            value = given[key] if key in given else defaults[key]
            if not match(expected, value, found, converts=converts):
                return None
        for key in given.keys() - self.arguments.keys():  # Old files leave out some defaults.
            if key not in defaults or not match(defaults[key], given[key], [], converts=True):
                return None
        return found

    @property
    def is_for_defaults(self) -> bool:
        """Whether a call that gives nothing but tensors can reach it."""
        defaults = self.parameters.defaults
        return all(
            flat_specs(value)
            or (key in defaults and match(value, defaults[key], [], converts=True))
            for key, value in self.arguments.items()
        )

    def __str__(self) -> str:
        return f"{describe_arguments(self.arguments)} -> {describe(self.outputs)}"


def traces_of(node: protos.SavedObject, objects: protos.SavedObjectGraph) -> list[Trace]:
    if node.HasField("function"):
        names, spec = [*node.function.concrete_functions], node.function.function_spec
    else:
        bare = node.bare_concrete_function
        names, spec = [bare.concrete_function_name], bare.function_spec
    parameters = Parameters.of(spec)
    return _distinct([Trace(name, objects, parameters) for name in names])


def _distinct(traces: Sequence[Trace]) -> list[Trace]:
    """Without those that an earlier one for the same arguments hides."""
    found: dict[str, Trace] = {}
    for trace in traces:
        found.setdefault(repr(map_specs(describe, trace.arguments)), trace)
    return [*found.values()]


def usual_traces(traces: Sequence[Trace]) -> list[Trace]:
    """Those for the parameters' defaults, or else all."""
    return [trace for trace in traces if trace.is_for_defaults] or [*traces]


def describe_arguments(arguments: Arguments) -> str:
    named = [f"{key}=" * isinstance(key, str) + describe(x) for key, x in arguments.items()]
    return f"({', '.join(named)})"
