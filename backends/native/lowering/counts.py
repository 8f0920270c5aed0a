"""Arithmetic on the lengths of lists, which is done now for sizes and else by the program."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ..expressions import Literal, Load, Node, Store, apply
from ..kernels.check import Check
from ..kernels.elementwise import Map
from ..memory import MisfitError, View, allocate, sizes_in
from ..sizes import is_guess, maximum, same
from .handles import Capacity, Count
from .scope import Scope, holding

_ON_SIZES: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Maximum": maximum,
}


def as_count(view: View) -> Count:
    """Read a scalar of integers."""
    view = view.reshaped(())
    known = view.read() if view.is_constant else sizes_in(view)
    count: Count = view if known is None else known.item()
    return count


def as_view(count: Count) -> View:
    return count if isinstance(count, View) else holding([count], (), "int32")


def _node(count: Count) -> Node:
    return Load(count) if isinstance(count, View) else Literal("int32", count)


def combined(scope: Scope, formula: str, a: Count, b: Count) -> Count:
    """Apply a formula. Lists of one length get the very same view, and so share their work."""
    if not (isinstance(a, View) or isinstance(b, View)):
        return _ON_SIZES[formula](a, b)
    if formula in ("Add", "Sub") and b == 0:
        return a
    node = apply(formula, _node(a), _node(b))
    return scope.once((formula, a, b), lambda: scope.builder.compute(node, allocate("int32", ())))


def require_at_most(scope: Scope, a: Count, b: Count) -> None:
    """Leave to numpy, which knows the error, a run in which `a` exceeds `b`."""
    if isinstance(a, View) or isinstance(b, View):
        if a != b:
            scope.once(
                ("at most", a, b), lambda: _check(scope, apply("LessEqual", *map(_node, (a, b))))
            )
    elif is_guess(a - b):
        _check(scope, apply("LessEqual", _node(a), _node(b)))
    elif a > b:
        raise MisfitError("an index or a length does not fit its list")


def require_equal(scope: Scope, a: Count, b: Count) -> None:
    if isinstance(a, View) or isinstance(b, View):
        require_at_most(scope, a, b)
        require_at_most(scope, b, a)
    elif not same(a, b):
        raise MisfitError("its lists differ in length")


def require_within_limit(scope: Scope, length: Count, limit: Count) -> None:
    """A limit of -1 is none."""
    if isinstance(limit, View):
        fits = apply("LessEqual", _node(length), Load(limit))
        is_free = apply("Equal", Load(limit), _node(-1))
        scope.once(
            ("limit", length, limit), lambda: _check(scope, apply("LogicalOr", fits, is_free))
        )
    elif limit != -1:
        require_at_most(scope, length, limit)


def _check(scope: Scope, condition: Node) -> None:
    scope.builder.add(Check(scope.builder.compute(condition, allocate("bool", ()))))


def with_room(scope: Scope, capacity: Capacity, count: Count, extra: int) -> View:
    """Note that `count + extra` rows are needed. Whatever uses the result comes after the note."""
    peak, result = capacity.peak, allocate("int32", ())
    scope.declare_state(peak)
    highest = apply("Maximum", Load(peak), apply("Add", _node(count), _node(extra)))
    scope.builder.add(Map([Store(peak, highest), Store(result, _node(count))]))
    return result
