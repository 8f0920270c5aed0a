"""`custom_op`: a numpy function as an op, in one step."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ..graph.ops import raw
from ..opdefs.custom import register_kernel, register_op
from .gradients.registry import register_gradient


def custom_op(
    op_type: str,
    *,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    attrs: Iterable[str] = (),
    shape_fn: Callable[..., Any] | None = None,
    gradient: Callable[..., Any] | None = None,
    stateful: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register an op whose kernel is the decorated function, and give the function that applies it.

    It is `register_op`, `register_kernel` and `register_gradient` together.
    """

    def define(kernel: Callable[..., Any]) -> Callable[..., Any]:
        register_op(
            op_type,
            inputs=inputs,
            outputs=outputs,
            attrs=attrs,
            shape_fn=shape_fn,
            stateful=stateful,
        )
        register_kernel(op_type)(kernel)
        if gradient is not None:
            register_gradient(op_type)(gradient)
        apply = getattr(raw, op_type)
        apply.__name__, apply.__doc__ = (
            getattr(kernel, "__name__", op_type),
            kernel.__doc__ or apply.__doc__,
        )
        return apply

    return define
