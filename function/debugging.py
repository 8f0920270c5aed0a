"""Printing and assertions that happen each time that a graph runs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.operation import Operation
from ..graph.seam import apply, call
from ..graph.tensor import Operand, Tensor
from ..schemas import dtypes
from ..schemas.errors import InvalidArgumentError
from . import nest

_MARK = "\uf8ff"  # A private-use character, where a tensor goes in a template.


class _Placeholder:
    def __init__(self, tensor: Any, shown: list[Tensor]) -> None:
        self._tensor, self._shown = tensor, shown

    def __repr__(self) -> str:
        self._shown.append(
            as_tensor(self._tensor)
        )  # A dict is not shown in the order of its leaves.
        return _MARK


def print(
    *inputs: Any,
    output_stream: Any = "stderr",
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> Operation | None:
    """Print tensors and other values, which may be nested, when the graph runs.

    `output_stream` is `sys.stdout`, `sys.stderr`, either's name, or 'file://PATH'. `summarize` is
    how many elements to show at each end of an axis, or -1 for all. A plain graph has to run the
    Operation that is returned.
    """
    stream = {id(sys.stdout): "stdout", id(sys.stderr): "stderr"}.get(
        id(output_stream), output_stream
    )
    parts: list[Any] = []
    for value in inputs:
        parts += [sep, _text(value, summarize)] if parts else [_text(value, summarize)]
    text = parts[0] if len(parts) == 1 else call("StringJoin", parts or [""])
    return _effect("PrintV2", [text], {"output_stream": stream, "end": end}, name)


def _text(value: Any, summarize: int) -> Any:
    if isinstance(value, Operand) and value.dtype.base is dtypes.string and value.ndim == 0:
        return value
    shown: list[Tensor] = []
    if any(isinstance(leaf, Operand) for leaf in nest.flatten(value)[0]):
        value = nest.map_leaves(
            lambda x: _Placeholder(x, shown) if isinstance(x, Operand) else x, value
        )
    template = str(value)
    if not shown:
        return template
    return call("StringFormat", shown, template=template, placeholder=_MARK, summarize=summarize)


def _effect(op_type: str, inputs: Any, attrs: Any, name: str | None) -> Operation | None:
    applied = apply(op_type, inputs, attrs, name)
    return applied if isinstance(applied, Operation) else None


def Assert(  # noqa: N802
    condition: Any, data: Sequence[Any], summarize: int | None = None, name: str | None = None
) -> Operation | None:
    """Fail the run with an InvalidArgumentError that shows `data`, unless `condition` holds.

    `summarize` is how many elements of each tensor to show. A plain graph has to run the Operation
    that is returned.
    """
    attrs = {"summarize": 3 if summarize is None else summarize}
    return _effect("Assert", (condition, list(data) or [""]), attrs, name)


def _assert_all(holds: Tensor, claim: str, values: Sequence[Any], *rest: Any) -> Operation | None:
    message, summarize, name = rest
    shown = [part for label, x in zip("xy", values, strict=False) for part in (f"{label} =", x)]
    data = [*([] if message is None else [message]), f"{claim} does not hold:", *shown]
    return Assert(ops.reduce_all(holds), data, summarize, name)


def _comparison(name: str, op_type: str, symbol: str) -> Callable[..., Operation | None]:
    def check(
        x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
    ) -> Operation | None:
        applied = apply(op_type, (x, y))
        claim = f"x {symbol} y"
        return _assert_all(applied.outputs[0], claim, applied.inputs, message, summarize, name)

    check.__name__ = check.__qualname__ = name
    check.__doc__ = f"Assert that `x {symbol} y` for every element."
    return check


assert_equal = _comparison("assert_equal", "Equal", "==")
assert_none_equal = _comparison("assert_none_equal", "NotEqual", "!=")
assert_less = _comparison("assert_less", "Less", "<")
assert_less_equal = _comparison("assert_less_equal", "LessEqual", "<=")
assert_greater = _comparison("assert_greater", "Greater", ">")
assert_greater_equal = _comparison("assert_greater_equal", "GreaterEqual", ">=")


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Operation | None:
    """Assert that `abs(x - y) <= atol + rtol * abs(y)`. Both default to ten times epsilon."""
    applied = apply("Sub", (x, y))
    distance = abs(applied.outputs[0])
    if not distance.dtype.is_floating:
        raise InvalidArgumentError(f"assert_near needs floats, but got {distance.dtype}")
    default = 10 * float(np.spacing(np.ones((), distance.dtype.numpy)))
    rtol, atol = (default if given is None else given for given in (rtol, atol))
    is_near = distance <= atol + rtol * abs(applied.inputs[1])
    return _assert_all(is_near, "x close to y", applied.inputs, message, summarize, name)


def check_numerics(tensor: Any, message: str, name: str | None = None) -> Tensor:
    """The same tensor. A NaN or an infinity in it fails the run."""
    return call("CheckNumerics", tensor, message=message, name=name)
