"""What the ops that call functions mean. Their kernels and the inliner share this."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph.body import Body
from ..opdefs.binding import Binding
from ..schemas.attrs import FunctionRef
from ..schemas.dtypes import Array, DType
from ..schemas.errors import InvalidArgumentError, ShapeError

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IFS = frozenset({"If", "StatelessIf"})
CASES = frozenset({"Case", "StatelessCase"})
BRANCHES = IFS | CASES
LOOPS = frozenset({"While", "StatelessWhile"})


def is_true(condition: Array) -> bool:
    """A scalar counts unless it is zero or an empty string; any other tensor unless it is empty."""
    return bool(condition.size if condition.ndim else condition)


def branches_of(binding: Binding) -> tuple[FunctionRef, ...]:
    attrs = binding.attrs
    is_case = binding.spec.name in CASES
    return attrs["branches"] if is_case else (attrs["then_branch"], attrs["else_branch"])


def branch_index(binding: Binding, selector: Array) -> int:
    if binding.spec.name in IFS:
        return 0 if is_true(selector) else 1
    if selector.ndim:
        raise ShapeError(f"needs a scalar branch index, but got shape {list(selector.shape)}")
    count = len(binding.attrs["branches"])
    return int(selector) if 0 <= selector < count else count - 1


def chosen_branch(binding: Binding, selector: Array) -> FunctionRef:
    return branches_of(binding)[branch_index(binding, selector)]


def check_signature(
    function: FunctionRef, body: Body, given: Sequence[DType], wanted: Sequence[DType] | None
) -> None:
    """`wanted` is None for a loop's condition, which returns one tensor of any type."""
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
