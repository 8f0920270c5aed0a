"""Every registered op under its own name: `ops.raw.Conv2D(input=x, filter=w, strides=...)`.

Inputs go by position or by their OpDef names, and attrs by keyword. The result is the op's one
output, or a named tuple of its outputs; a list argument gives a list. An op with no outputs
gives its Operation in a graph.
"""

from __future__ import annotations

import collections
import keyword
import typing  # Importing its Any would hide the op of that name.
from collections.abc import Callable

from ...opdefs import registry
from ...opdefs.binding import group
from ...opdefs.spec import OpSpec
from ...schemas.errors import InvalidArgumentError, NotFoundError, did_you_mean
from ..operation import Operation
from ..seam import apply


class _NoSuchOpError(NotFoundError, AttributeError):
    """An AttributeError too, so that `hasattr` works."""


def __getattr__(op_type: str) -> Callable[..., typing.Any]:
    spec = None if op_type.startswith("__") else registry.find_spec(op_type)
    if spec is None:
        hint = lambda: did_you_mean(op_type, registry.list_ops())  # noqa: E731
        raise _NoSuchOpError(f"there is no op named {op_type!r}", hint=hint)
    globals()[op_type] = function = _function_for(spec)
    return function


def __dir__() -> list[str]:
    return registry.list_ops()


def _function_for(spec: OpSpec) -> Callable[..., typing.Any]:
    names = [argument.name for argument in spec.inputs]
    fields = [argument.name for argument in spec.outputs]
    shapes = {key for key, attr in spec.attrs.items() if attr.kind == "shape"}
    results: typing.Any = collections.namedtuple("Outputs", fields, rename=True)  # type: ignore[misc]

    def function(
        *inputs: typing.Any, name: str | None = None, **keywords: typing.Any
    ) -> typing.Any:
        # None asks for an attr's default, except that as a shape it means an unknown rank.
        given = {_unescaped(k): v for k, v in keywords.items() if v is not None or k in shapes}
        for key in given:
            if key not in names[len(inputs) :] and key not in spec.attrs and key[0] != "_":
                raise InvalidArgumentError(
                    f"{spec.name}: has no attr or further input named {key!r}",
                    hint=did_you_mean(key, [*names, *spec.attrs]),
                )
        if missing := [key for key in names[len(inputs) :] if key not in given]:
            raise InvalidArgumentError(f"{spec.name}: needs the input {missing[0]!r}")
        inputs += tuple(given.pop(key) for key in names[len(inputs) :])
        applied = apply(spec.name, inputs, given, name)
        if not fields:
            return applied if isinstance(applied, Operation) else None
        outputs = group(applied.outputs, applied.binding.output_layout)
        return outputs[0] if len(fields) == 1 else results(*outputs)

    function.__name__ = function.__qualname__ = spec.name
    attrs = [f"{key}: {attr.kind}" for key, attr in spec.attrs.items()]
    function.__doc__ = f"{spec.name}({', '.join([*names, '*', *attrs])}) -> {', '.join(fields)}"
    return function


def _unescaped(key: str) -> str:
    """`lambda_` stands for `lambda`, which Python does not allow as a keyword argument."""
    return key[:-1] if key.endswith("_") and keyword.iskeyword(key[:-1]) else key
