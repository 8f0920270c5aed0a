"""Batching of If, Case and While.

With a shared predicate, the op is built again around batched functions. With a batched one, each
branch or step runs on the whole batch, and its results are masked. An example that should not
take it is replaced by one that should, so that it causes no error, endless loop or NaN gradient.
Where masking cannot work, as with lists that grow to different lengths, the op runs in a loop.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...graph import ops
from ...graph.branching import IFS
from ...graph.tensor import Tensor
from ...opdefs.binding import Binding
from ...opdefs.facts import Fact
from ...schemas import dtypes
from ..control_flow import cond, while_loop
from ..gradients.staging import Callee, Loop, as_predicate, branch_callees, choose, dry_run, joined
from .axes import with_unit_axes
from .fallback import loop_over_examples, may_run_twice
from .values import Batch, Batched, Layout, fact_of, layout_of

if TYPE_CHECKING:
    from .batcher import Batcher


class _Slot(NamedTuple):
    """How a result or a loop variable is held, whichever branch or step gave it."""

    fact: Fact
    layout: Layout

    @staticmethod
    def of(x: Tensor) -> _Slot:
        return _Slot(fact_of(x).as_argument(), layout_of(x))

    def join(self, other: _Slot) -> _Slot:
        return _Slot(joined(self.fact, other.fact), max(self.layout, other.layout))

    @property
    def can_be_masked(self) -> bool:
        is_dense = self.layout is not Layout.RAGGED and not self.fact.dtype.is_handle
        return is_dense and self.fact.shape.is_fully_defined


def _unwrap(batch: Batch, xs: Sequence[Tensor], slots: Sequence[_Slot]) -> list[Tensor]:
    return [batch.convert(x, s.layout, s.fact) for x, s in zip(xs, slots, strict=True)]


def _wrap(batch: Batch, values: Sequence[Tensor], slots: Sequence[_Slot]) -> list[Tensor]:
    return [batch.wrap(x, *slot) for x, slot in zip(values, slots, strict=True)]


def batch_branches(batcher: Batcher, binding: Binding, operands: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of an If or a Case."""
    batch, callees, (selector, *inputs) = batcher.batch, branch_callees(binding), operands
    with dry_run():
        results = [map(_Slot.of, batcher.run(callee, inputs)) for callee in callees]
        slots = [functools.reduce(_Slot.join, column) for column in zip(*results, strict=True)]

    def branch(callee: Callee) -> list[Tensor]:
        return _unwrap(batch, batcher.run(callee, inputs), slots)

    if not isinstance(selector, Batched):
        branches = [functools.partial(branch, callee) for callee in callees]
        return _wrap(batch, choose(binding.spec.name, selector, branches), slots)
    if not _can_mask(binding, _Slot.of(selector), inputs, slots):
        return loop_over_examples(batch, binding, operands, [slot.fact for slot in slots])
    if binding.spec.name in IFS:
        masks = [selector.value, ~selector.value]
    else:
        masks = [ops.equal(selector.value, index) for index in range(len(callees) - 1)]
        masks.append((selector.value < 0) | (selector.value >= len(callees) - 1))
    slots = [_Slot(slot.fact, Layout.STACKED) for slot in slots]
    values: list[Tensor] = []
    for mask, callee in zip(masks, callees, strict=True):
        taken = _masked_branch(batcher, callee, inputs, mask, slots)
        values = _select(mask, taken, values, slots) if values else taken
    return _wrap(batch, values, slots)


def _masked_branch(
    batcher: Batcher, callee: Callee, inputs: Sequence[Tensor], mask: Tensor, slots: list[_Slot]
) -> list[Tensor]:
    batch = batcher.batch
    return cond(
        ops.reduce_any(mask),
        lambda: _unwrap(batch, batcher.run(callee, _only_active(batch, inputs, mask)), slots),
        lambda: [ops.zeros([batch.size, *x.shape.sizes], x.dtype) for x, _ in slots],
    )


def batch_loop(batcher: Batcher, binding: Binding, operands: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of a While."""
    batch, loop = batcher.batch, Loop(binding, operands)
    slots, predicate = _fixed_point(batcher, loop)
    if predicate.layout is Layout.SHARED:
        return loop.complete(_shared_loop(batcher, loop, slots))
    if _can_mask(binding, predicate, operands, slots):
        return loop.complete(_masked_loop(batcher, loop, slots))
    facts = loop.complete([slot.fact for slot in slots], [fact_of(x) for x in operands])
    invariant = set(range(len(operands))).difference(loop.carried)
    return loop_over_examples(batch, binding, operands, facts, invariant)


def _fixed_point(batcher: Batcher, loop: Loop) -> tuple[list[_Slot], _Slot]:
    """How the carried variables and the predicate are held at every step."""
    batch, slots = batcher.batch, [_Slot.of(x) for x in loop.select(loop.inputs)]
    while True:
        with dry_run() as graph:
            values = [graph.add_parameter(batch.physical(*slot), "value") for slot in slots]
            inputs = loop.complete(_wrap(batch, values, slots))
            results = loop.select(batcher.run(loop.body, inputs))
            widened = [slot.join(_Slot.of(y)) for slot, y in zip(slots, results, strict=True)]
            if repr(widened) == repr(slots):
                return slots, _Slot.of(batcher.run(loop.cond, inputs)[0])
        slots = widened


def _shared_loop(batcher: Batcher, loop: Loop, slots: list[_Slot]) -> list[Tensor]:
    batch = batcher.batch

    def run(callee: Callee, values: Sequence[Tensor]) -> list[Tensor]:
        return batcher.run(callee, loop.complete(_wrap(batch, values, slots)))

    values = while_loop(
        lambda *values: as_predicate(run(loop.cond, values)[0]),
        lambda *values: _unwrap(batch, loop.select(run(loop.body, values)), slots),
        _unwrap(batch, loop.select(loop.inputs), slots),
        [batch.physical(*slot).shape for slot in slots],
    )
    return _wrap(batch, values, slots)


def _masked_loop(batcher: Batcher, loop: Loop, slots: list[_Slot]) -> list[Tensor]:
    """The examples that still run have all taken as many steps, so a counter stays shared."""
    batch, start = batcher.batch, loop.select(loop.inputs)
    stacked = [_Slot(slot.fact, Layout.STACKED) for slot in slots]
    is_shared = [slot.layout is Layout.SHARED for slot in slots]

    def test(inputs: Sequence[Tensor]) -> Tensor:
        return batch.stack(batcher.run(loop.cond, inputs)[0])

    def step(active: Tensor, shared: dict[int, Tensor], latest: list[Tensor]) -> Any:
        state = [shared.get(i, x) for i, x in enumerate(_wrap(batch, latest, stacked))]
        inputs = _only_active(batch, loop.complete(state), active)
        results = loop.select(batcher.run(loop.body, inputs))
        return (
            active & test(loop.complete(results, inputs)),
            {i: results[i] for i in shared},
            _select(active, _unwrap(batch, results, stacked), latest, stacked),
        )

    shared = {i: x for i, x in enumerate(start) if is_shared[i]}
    first = test(loop.inputs), shared, _unwrap(batch, start, stacked)
    values = while_loop(lambda active, *_: ops.reduce_any(active), step, first)[2]
    return _wrap(batch, values, stacked)


def _can_mask(
    binding: Binding, selector: _Slot, inputs: Sequence[Tensor], slots: Sequence[_Slot]
) -> bool:
    wanted = dtypes.int32 if "branches" in binding.attrs else dtypes.bool_
    batched = [x for x in inputs if isinstance(x, Batched)]
    return (
        selector.can_be_masked
        and (selector.fact.dtype, selector.fact.shape.rank) == (wanted, 0)
        and all(slot.can_be_masked for slot in slots)
        and all(x.layout is Layout.STACKED and not x.dtype.is_handle for x in batched)
        and may_run_twice(binding)
    )


def _only_active(batch: Batch, inputs: Sequence[Tensor], mask: Tensor) -> list[Tensor]:
    """The inputs, with the first active example in place of each inactive one."""
    first = ops.argmax(ops.cast(mask, dtypes.int32), 0, dtypes.int32)
    rows = ops.where(mask, ops.range(batch.size), first)
    return [
        batch.wrap(ops.gather(x.value, rows), x.fact) if isinstance(x, Batched) else x
        for x in inputs
    ]


def _select(
    mask: Tensor, chosen: Sequence[Tensor], others: Sequence[Tensor], slots: Sequence[_Slot]
) -> list[Tensor]:
    return [
        ops.where(with_unit_axes(mask, 1, len(slot.fact.shape)), x, y)
        for x, y, slot in zip(chosen, others, slots, strict=True)
    ]
