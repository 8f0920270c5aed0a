"""Put routines in the place of numpy kernels, and let strings pass between them unboxed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ....graph.body import Body
from ....graph.operation import GraphTensor, Operation
from ....opdefs.binding import Binding
from ....opdefs.calling import attrs_for, flattened, keywords_of, with_keywords
from ....opdefs.kernels import Compute, built_in_kernel, instantiate, is_built_in
from ....opdefs.rules import validated
from ....schemas.dtypes import string
from ....session.plan.backend import Schedule, Substitute
from .calling import SPAN, DeclinedError, Routine, load
from .strings import Strings, cut, find_spans, make_objects, packed, unpacked

F = TypeVar("F", bound=Callable[..., Any])

# Their numpy kernels never look inside a string, so they move spans as well as objects.
_MOVERS = frozenset(
    {"Identity", "Reshape", "ExpandDims", "Squeeze", "Transpose", "Tile", "Shape", "Size"}
    | {"Slice", "StridedSlice", "GatherV2", "GatherNd", "ConcatV2", "Pack", "Unpack", "SelectV2"}
    | {"RaggedGather", "RaggedTensorToTensor", "RaggedTensorToSparse", "EnsureShape"}
    | {"SparseToDense", "SparseReorder"}
)


class _Entry(NamedTuple):
    build: Callable[[Binding], Compute]
    routines: Sequence[Routine]
    applies: Callable[[Operation], object]


_entries: dict[str, _Entry] = {}


def substitute(
    *op_types: str, uses: Sequence[Routine], when: Callable[[Operation], object] = bool
) -> Callable[[F], F]:
    """Register a function with a kernel's convention, whose strings may be `Strings`.

    It must give the numpy kernel's answer or error, or else raise `DeclinedError`.
    """

    def register(function: F) -> F:
        substitute_built(*op_types, uses=uses, when=when)(functools.partial(_bound, function))
        return function

    return register


def substitute_part(
    *op_types: str,
    uses: Sequence[Routine],
    when: Callable[[Operation], object] = bool,
    **parts: Callable[..., Any],
) -> None:
    """Register the numpy kernels themselves, with other functions for their costly `parts`."""

    def build(binding: Binding) -> Compute:
        compute = kernel_with(binding, **parts)
        return lambda *inputs: compute(*map(unpacked, inputs))

    substitute_built(*op_types, uses=uses, when=when)(build)


def substitute_built(
    *op_types: str, uses: Sequence[Routine], when: Callable[[Operation], object] = bool
) -> Callable[[F], F]:
    """Register a function that makes a substitute, with flat inputs and outputs, for a binding."""

    def register(build: F) -> F:
        _entries.update(dict.fromkeys(op_types, _Entry(build, uses, when)))
        return build

    return register


def kernel_with(binding: Binding, **parts: Any) -> Compute:
    """An op's numpy kernel, given keywords beside its attrs."""
    return _bound(built_in_kernel(binding.spec.name)[0], binding, **parts)


def _bound(function: Callable[..., Any], binding: Binding, **parts: Any) -> Compute:
    keywords = attrs_for(keywords_of(function), binding) | parts
    return flattened(with_keywords(function, keywords), binding)


def with_owner(results: Any, owner: object) -> Any:
    """Wrap the spans among a numpy kernel's results as `Strings`."""
    if not isinstance(results, list | tuple):
        return with_owner([results], owner)[0]
    return [Strings(np.asarray(x), owner) if x.dtype == SPAN else x for x in results]


def with_routines(schedule: Schedule, body: Body, check: Callable[[], None]) -> Schedule:
    """Substitute routines for the kernels that a schedule has left to numpy."""
    chosen: dict[Operation, Compute] = {}
    given = set(body.inputs)
    for op in schedule.steps:
        if not isinstance(op, Operation):
            continue
        if run := _compiled(op, check):
            chosen[op] = run
        elif op.type in _MOVERS and _is_ordinary(op):
            sources = {x.op for x in op.inputs if x.dtype is string and x not in given}
            if any(source in chosen for source in sources):
                chosen[op] = _moving(op.binding)
    if not chosen:
        return schedule
    others = (x for x in schedule.steps if not (isinstance(x, Operation) and x in chosen))
    boxed = {x for step in others for x in step.inputs}.union(body.outputs)
    return schedule._replace(
        substitutes={op: _substitute(op, x, boxed) for op, x in chosen.items()}
    )


def substitute_for(op: Operation) -> Substitute | None:
    """An operation's routine, if it has one, with arrays for all its results."""
    run = _compiled(op, lambda: None)
    return _substitute(op, run, op.outputs) if run else None


def _compiled(op: Operation, check: Callable[[], None]) -> Compute | None:
    entry = _entries.get(op.type)
    if not (entry and _is_ordinary(op) and entry.applies(op)):
        return None
    has_strings = any(x.dtype is string for x in (*op.inputs, *op.outputs))
    load([*entry.routines, *[find_spans, make_objects, cut] * has_strings], check)
    return entry.build(op.binding)


def _is_ordinary(op: Operation) -> bool:
    return is_built_in(op.type) and not op.defect and not any(x.dtype.is_ref for x in op.inputs)


def _substitute(op: Operation, run: Compute, boxed: Container[GraphTensor]) -> Substitute:
    return Substitute("native", functools.partial(_wrapped, op, run, boxed))


def _moving(binding: Binding) -> Compute:
    compute, is_text = instantiate(binding), [x is string for x in binding.input_dtypes]

    def move(*inputs: Any) -> Any:
        if Strings not in map(type, inputs):
            raise DeclinedError
        held = [packed(x) if flag else x for x, flag in zip(inputs, is_text, strict=True)]
        return with_owner(compute(*_shaped(held)), held)

    return move


def _shaped(inputs: Sequence[Any]) -> list[Any]:
    return [x.spans if type(x) is Strings else x for x in inputs]


def _wrapped(
    op: Operation, run: Compute, boxed: Container[GraphTensor], kernel: Compute
) -> Compute:
    check = validated(lambda *_: None, op.binding)
    takes_strings = string in op.binding.input_dtypes
    finishers: list[Callable[[Any], Any]] = [
        np.asarray if x.dtype is not string else unpacked if x in boxed else _unchanged
        for x in op.outputs
    ]
    # numpy may give a scalar in place of an array.
    is_finished = all(x.fact.shape.rank and x.dtype is not string for x in op.outputs)

    def compute(*inputs: Any) -> Any:
        check(*(_shaped(inputs) if takes_strings else inputs))
        try:
            results = run(*inputs)
        except DeclinedError:
            results = None
        if results is None:
            return kernel(*map(unpacked, inputs))
        if is_finished:
            return results
        if len(finishers) == 1:
            return finishers[0](results)
        return [finish(x) for finish, x in zip(finishers, results, strict=True)]

    return compute


def _unchanged(value: Any) -> Any:
    return value
