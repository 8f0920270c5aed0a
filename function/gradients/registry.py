"""The registry of gradient rules, and the `Call` that a rule receives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from ...graph.seam import apply
from ...graph.tensor import Tensor
from ...opdefs import registry
from ...schemas.attrs import Attrs, public_attr
from ...schemas.concurrency import import_module
from ...schemas.errors import AlreadyExistsError, InvalidArgumentError, did_you_mean
from ...schemas.public import public

if TYPE_CHECKING:
    from ...graph.operation import Operation

Gradient: TypeAlias = "Tensor | Callable[[], Tensor | None] | None"
"""A gradient, None for zero, or a thunk that is called only if the gradient is needed."""
Gradients: TypeAlias = Sequence[Gradient]
F = TypeVar("F", bound=Callable[..., Any])

_FAMILIES = (
    *("elementwise", "reductions", "arrays", "indexing", "products", "linalg", "spectral"),
    *("nn", "windows", "images", "lists", "tensor_arrays", "calls", "loops"),
    *("banded", "isotonic", "random"),
    *("sparse", "sparse_matrices", "composites"),
)

# Their outputs are piecewise constant, or do not depend on their inputs' values.
NO_GRADIENT = frozenset(
    (
        *("StopGradient", "ZerosLike", "OnesLike", "Bitcast"),
        *("Floor", "Ceil", "Round", "Rint", "FloorDiv", "TruncateDiv"),
        *("TensorListElementShape", "TensorListLength", "VariableShape"),
        *("EmptyTensorMap", "SparseMatrixZeros"),
        *("TensorArrayGradV3", "TensorArrayGradWithShape"),
        *("Assign", "AssignAdd", "AssignSub", "ScatterAdd", "ScatterSub", "ScatterUpdate"),
    )
)


@public("type inputs outputs attrs get_attr")
class Call(NamedTuple):
    """One use of an op, as its gradient sees it."""

    type: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    attrs: Attrs
    wanted: Sequence[bool] = ()
    """For each input, whether its gradient is needed."""
    op: Operation | None = None
    """The node, in a graph."""
    rule: Rule | None = None
    """A custom gradient, which overrides the op's registered rule."""

    def get_attr(self, name: str) -> Any:
        """An attr as `Operation.get_attr` gives it."""
        if name not in self.attrs:
            hint = did_you_mean(name, self.attrs)
            raise InvalidArgumentError(f"{self.type} has no attr {name!r}", hint=hint)
        return public_attr(self.attrs[name])

    @property
    def node(self) -> Operation:
        """The node of a call, a branch or a loop. Eager tapes record their inner ops instead."""
        assert self.op is not None
        return self.op

    def sibling(self, op_type: str, *inputs: Any, **attrs: Any) -> Tensor:
        """Apply a related op with the attrs that the two share, other than types."""
        return self.siblings(op_type, *inputs, **attrs)[0]

    def siblings(self, op_type: str, *inputs: Any, **attrs: Any) -> Sequence[Tensor]:
        declared = registry.get_spec(op_type).attrs
        shared = {
            name: value
            for name, value in self.attrs.items()
            if name in declared and declared[name].kind != "type"
        }
        return apply(op_type, inputs, shared | attrs).outputs


class Rule(NamedTuple):
    function: Callable[..., Any]
    fills: bool = True
    """Whether an output that nothing depends on gets zeros for a gradient, and not None."""
    is_trusted: bool = True
    """False for a user's rule, whose results are checked."""


_rules: dict[str, Rule] = {}


def gradient(*op_types: str, fills: bool = True) -> Callable[[F], F]:
    """Register `rule(call, *output_gradients)`, which returns the gradients of the inputs.

    None says that the results do not vary with an input. Inputs past the end of what it returns
    have no known gradient, and to ask for one is an error. Nobody asks for an integer's.
    """

    def register(function: F) -> F:
        for op_type in op_types:
            _add(op_type, Rule(function, fills))
        return function

    return register


def register_gradient(op_type: str) -> Callable[[F], F]:
    """Decorate the gradient of an op that has none: `function(op, *output_gradients)`.

    `op` is a `types.Call`. The function is written in `ops`, and returns a
    gradient for each input, or None where the outputs do not vary with it.
    """
    registry.get_spec(op_type)

    def register(function: F) -> F:
        _load_families()
        _add(op_type, Rule(function, is_trusted=False))
        return function

    return register


def find_rule(op_type: str) -> Rule | None:
    _load_families()
    return _rules.get(op_type)


def ops_with_gradients() -> list[str]:
    """The op types that have a built-in gradient."""
    _load_families()
    return sorted(name for name, rule in _rules.items() if rule.is_trusted)


def _add(op_type: str, rule: Rule) -> None:
    if op_type in NO_GRADIENT or _rules.setdefault(op_type, rule) is not rule:
        raise AlreadyExistsError(
            f"the gradient of {op_type} is already defined",
            hint="opweave.custom_gradient replaces it for one use.",
        )


@functools.cache
def _load_families() -> None:
    for family in _FAMILIES:
        import_module(f".rules.{family}", __package__)
