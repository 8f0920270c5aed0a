"""The semantics of calls, branches and loops, which kernels and rewrites share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..opdefs.binding import Binding
from ..schemas.attrs import FunctionRef
from ..schemas.dtypes import Array, DType
from ..schemas.errors import InvalidArgumentError, ShapeError

if TYPE_CHECKING:
    from .body import Body

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IFS = frozenset({"If", "StatelessIf"})
CASES = frozenset({"Case", "StatelessCase"})
BRANCHES = IFS | CASES
LOOPS = frozenset({"While", "StatelessWhile"})
LOOP_HEADER = 2
"""TensorFlow's loops start with a counter and maximum_iterations, which others read by position."""
LOWERED = "_lower_using_switch_merge"
"""The attr that lets TensorFlow replace a branch or a loop with Switch and Merge."""


def is_true(condition: Array) -> bool:
    """Evaluate a condition as If and While do.

    A scalar counts unless it is zero or an empty string; any other tensor unless it is empty.
    """
    return bool(condition.size if condition.ndim else condition)


def branches_of(binding: Binding) -> tuple[FunctionRef, ...]:
    attrs = binding.attrs
    is_case = binding.spec.name in CASES
    return attrs["branches"] if is_case else (attrs["then_branch"], attrs["else_branch"])


def function_attrs(op_type: str, functions: Sequence[FunctionRef]) -> dict[str, Any]:
    """The attrs that give these functions to a call, or as branches in `branches_of`'s order."""
    if op_type in CASES:
        return {"branches": tuple(functions)}
    names = ("then_branch", "else_branch") if op_type in IFS else ("f",)
    return dict(zip(names, functions, strict=True))


def call_type(is_stateful: bool) -> str:
    return "StatefulPartitionedCall" if is_stateful else "PartitionedCall"


def branch_index(binding: Binding, selector: Array) -> int:
    if binding.spec.name in IFS:
        return 0 if is_true(selector) else 1
    return case_index(len(binding.attrs["branches"]), selector)


def case_index(count: int, selector: Array) -> int:
    if selector.ndim:
        raise ShapeError(f"needs a scalar branch index, but got shape {list(selector.shape)}")
    return int(selector) if 0 <= selector < count else count - 1


def chosen_branch(binding: Binding, selector: Array) -> FunctionRef:
    return branches_of(binding)[branch_index(binding, selector)]


def check_signature(
    function: FunctionRef, body: Body, given: Sequence[DType], wanted: Sequence[DType] | None
) -> None:
    """Check a function's signature against the node that calls it.

    `wanted` is None for a loop's condition, which returns one tensor of any type.
    """
    takes, returns = ([x.dtype.base for x in tensors] for tensors in (body.inputs, body.outputs))
    subject = f"the function {function.name!r}"
    if takes != list(given):
        raise InvalidArgumentError(
            f"{subject} takes {len(takes)} arguments {takes}, "
            f"but is given {len(given)} {list(given)}"
        )
    if len(returns) != 1 if wanted is None else returns != list(wanted):
        expected = "one condition" if wanted is None else list(wanted)
        raise InvalidArgumentError(f"{subject} returns {returns}, but should return {expected}")
