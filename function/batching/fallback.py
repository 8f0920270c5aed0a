"""Run an op once for each example, and decide which effects vmap can keep."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...graph.operation import Operation
from ...graph.order import SWITCHES
from ...graph.seam import apply
from ...graph.tensor import Tensor
from ...opdefs.binding import Binding, group
from ...opdefs.effects import Effect, effects_of, is_known_to
from ...opdefs.facts import Fact
from ...opdefs.spec import OpSpec
from ...schemas import dtypes
from ...schemas.errors import UnimplementedError
from ..gradients.staging import FUNCTIONAL, Callee
from ..inlining import with_definitions
from .values import Batch, Batched, Layout, fact_of, layout_of, list_item

_WRITES = Effect.WRITES_VARIABLE | Effect.WRITES_TABLE | Effect.WRITES_RESOURCE
_WRITES |= Effect.INITIALIZES_TABLE
_OBSERVABLE = _WRITES | Effect.EXTERNAL | Effect.WRITES_FILE | Effect.COLLECTIVE
# They write a generator's state. In any order, each example gets numbers of its own.
_ADVANCE_GENERATOR = frozenset({"RngReadAndSkip", "RngSkip"})


def runs_per_example(binding: Binding) -> bool:
    """Whether an op must be batched even if all its inputs are shared."""
    return any(effects_of(x) & (_OBSERVABLE | Effect.RANDOM) for x in _ops_within(binding))


def may_run_twice(binding: Binding) -> bool:
    """Whether nobody could tell if an op ran again for some example."""
    return not any(effects_of(x) & _OBSERVABLE for x in _ops_within(binding))


def has_own_resources(binding: Binding, operands: Sequence[Tensor]) -> bool:
    """Whether its functions make TensorFlow 1's TensorArrays or stacks, and are given none.

    Each example needs its own, so the whole op runs in a loop.
    """
    return (
        binding.spec.name in FUNCTIONAL
        and all(x.ndim == 0 for x in operands if x.dtype is dtypes.resource)
        and any(effects_of(x) is Effect.CREATES_RESOURCE for x in _ops_within(binding))
    )


def _ops_within(binding: Binding) -> list[OpSpec]:
    """The op itself, or all the ops that its functions reach."""
    found, pending, seen = [], [binding], set()
    while pending:
        binding = pending.pop()
        if binding.spec.name not in FUNCTIONAL:
            found.append(binding.spec)
            continue
        for body in (Callee.of(function).body for function in binding.functions):
            if body.graph not in seen:
                seen.add(body.graph)
                pending += [_resolved(op) for op in body.operations() if not op.defect]
    return found


def _resolved(op: Operation) -> Binding:
    has_functions = op.binding.functions or op.binding.spec.is_function
    return with_definitions(op.binding, op.graph.library) if has_functions else op.binding


def _check_no_shared_writes(binding: Binding, operands: Sequence[Tensor]) -> None:
    writes = _WRITES ^ Effect.WRITES_RESOURCE if has_own_resources(binding, operands) else _WRITES
    for spec in _ops_within(binding):
        if is_known_to(spec, writes) and spec.name not in _ADVANCE_GENERATOR:
            raise UnimplementedError(
                f"vmap cannot run {spec.name}, which changes state that all the examples share",
                hint="Return the value and assign it afterwards, or use opweave.map_fn, which "
                "takes the examples in turn.",
            )


def loop_over_examples(
    batch: Batch,
    binding: Binding,
    operands: Sequence[Tensor],
    facts: Sequence[Fact],
    invariant: Collection[int] = (),
) -> list[Tensor]:
    """An op's outputs, of which `facts` are known. `invariant` ones are their inputs again."""
    op_type = binding.spec.name
    _check_no_shared_writes(binding, operands)
    if op_type in SWITCHES or any(
        x.dtype is dtypes.resource for i, x in enumerate(facts) if i not in invariant
    ):
        raise UnimplementedError(f"vmap cannot give each example its own result of {op_type}")
    batch.looped_ops.add(op_type)
    lists = {x: batch.convert(x, Layout.RAGGED) for x in operands if layout_of(x)}
    attrs = {name: binding.attrs[name] for name in binding.spec.attrs}
    positions = [i for i in range(len(facts)) if i not in invariant]

    def example(index: Tensor) -> list[Tensor]:
        inputs = [list_item(lists[x], index, x.fact) if x in lists else x for x in operands]
        outputs = apply(op_type, group(inputs, binding.input_layout), attrs).outputs
        return [outputs[i] for i in positions]

    found = batch.for_each(
        example, [facts[i] for i in positions], f"vmap_loop_{op_type.strip('_')}"
    )
    may_differ = op_type in FUNCTIONAL or _may_differ_in_shape(operands)
    results: dict[int, Tensor] = {i: operands[i] for i in invariant}
    for i, items in zip(positions, found, strict=True):
        fact = facts[i].without_value()
        results[i] = batch.wrap(items, fact, Layout.RAGGED)
        if not (fact.dtype.is_handle or (may_differ and not fact.shape.is_fully_defined)):
            results[i] = batch.wrap(batch.stack(results[i]), fact)
    return [results[i] for i in range(len(facts))]


def _may_differ_in_shape(operands: Sequence[Tensor]) -> bool:
    """Whether an unknown output size may come from an example's values, and not from its shapes."""
    return all(fact_of(x).shape.is_fully_defined for x in operands) or any(
        layout_of(x) is Layout.RAGGED or x.dtype.is_integer or x.dtype is dtypes.bool_
        for x in operands
        if isinstance(x, Batched)
    )
