"""The handler that turns each op on one example into ops on a batch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from ...graph.branching import CALLS, LOOPS
from ...graph.library import FunctionLibrary
from ...graph.operands import bind_operands, call_failure
from ...graph.overrides import override_of
from ...graph.seam import Applied, Handler, OpType, apply, current_handler, handled_by
from ...graph.tensor import Tensor
from ...opdefs import registry
from ...opdefs.binding import Binding, group
from ...opdefs.facts import Fact
from ...opdefs.rules import infer
from ...schemas.attrs import Attrs
from ...schemas.errors import Error
from ..call_inference import infer_call
from ..gradients.overrides import overridden
from ..gradients.recorder import linked_rule
from ..gradients.registry import Call
from ..gradients.staging import FUNCTIONAL, Callee, Expanded, dry_run, trace_closure
from .axes import NotVectorizedError
from .control_flow import batch_branches, batch_loop
from .custom_gradients import keep_gradient
from .fallback import has_own_resources, loop_over_examples, runs_per_example
from .registry import BatchedOp, Shared, rules_for
from .values import Batch, Batched, Layout, fact_of, layout_of, value_of

# They work on any layout, and each output keeps that of its input.
_IDENTITIES = frozenset({"Identity", "IdentityN", "StopGradient"})
_NEW_LISTS = frozenset({"EmptyTensorList", "TensorListReserve"})


class Batcher:
    """Passes on ops whose inputs are all shared, and applies a batching rule to the others."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.inner: Any = current_handler()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    @property
    def destination(self) -> Handler:
        return self.inner.destination

    def run(self, callee: Callee, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Batch a function's ops into the current handler, which may be a nested block."""
        return callee.run(Batcher(self.batch), inputs)

    def map(self, function: Callable[..., Any], inputs: Sequence[Any], label: str) -> list[Tensor]:
        """Batch a Python function of tensors. It is traced once, for one example."""
        batched = [x for x in inputs if isinstance(x, Batched)]

        def example(*parameters: Tensor) -> Sequence[Tensor]:
            rest = iter(parameters)
            results = function(*[next(rest) if isinstance(x, Batched) else x for x in inputs])
            return [results] if isinstance(results, Tensor) else results

        callee, captures = trace_closure(example, label, [x.fact.without_value() for x in batched])
        return self.run(callee, [*batched, *captures])

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        assert isinstance(op_type, str)  # Only `replay` calls it.
        return self.apply_overridden(self.inner.library, op_type, inputs, attrs, name)

    def apply_overridden(
        self,
        library: FunctionLibrary,
        op_type: str,
        inputs: Sequence[Any],
        attrs: Attrs | None,
        name: str | None,
    ) -> Applied:
        """Apply an op. Its attrs may name a gradient, which may be a function of this library."""
        binding, operands = bind_operands(registry.get_spec(op_type), inputs, attrs)
        with handled_by(self.inner):
            if not runs_per_example(binding) and not any(map(layout_of, operands)):
                return self._pass_on(library, op_type, inputs, attrs, name)
            outputs = self._batch(binding, operands, name)
            call = overridden(Call(op_type, operands, outputs, binding.attrs), library)
            if op_type in CALLS and call.rule is None:
                call = call._replace(rule=linked_rule(binding.attrs["f"], library))
            if call.rule or call.type != op_type:
                outputs = keep_gradient(self, call)
        return Expanded(binding, operands, outputs)

    def _pass_on(self, library: FunctionLibrary, op_type: str, *rest: Any) -> Applied:
        applied: Applied
        if override_of(rest[1] or {}) and library is not self.inner.library:
            handle = getattr(self.inner, "apply_overridden", None)
            applied = handle(library, op_type, *rest) if handle else apply(op_type, *rest)
        else:
            applied = apply(op_type, *rest)
        empty = self.batch.empty_lists
        if op_type in _NEW_LISTS:
            empty[applied.outputs[0]] = applied
        elif op_type == "Identity" and rest[0][0] in empty:
            empty[applied.outputs[0]] = empty[rest[0][0]]
        return applied

    def _batch(
        self, binding: Binding, operands: Sequence[Tensor], name: str | None
    ) -> list[Tensor]:
        op_type, batch = binding.spec.name, self.batch
        if has_own_resources(binding, operands):
            return loop_over_examples(batch, binding, operands, _example_facts(binding, operands))
        if op_type in CALLS:
            return self.run(Callee.of(binding.attrs["f"]), operands)
        if op_type in FUNCTIONAL:
            return (batch_loop if op_type in LOOPS else batch_branches)(self, binding, operands)
        if op_type in _IDENTITIES:
            values = group([value_of(x) for x in operands], binding.input_layout)
            pairs = zip(operands, apply(op_type, values, None, name).outputs, strict=True)
            return [batch.wrap(y, fact_of(x), layout_of(x)) for x, y in pairs]
        try:
            facts = infer(binding, [fact_of(x) for x in operands])
        except Error as error:
            grouped = group(operands, binding.input_layout)
            raise call_failure(error, binding.spec, name, grouped) from None
        op = BatchedOp(self, binding, operands, facts, name)
        for rule in () if Layout.RAGGED in map(layout_of, operands) else rules_for(op_type):
            with contextlib.suppress(NotVectorizedError):
                given = rule(op)
                outputs = [given] if isinstance(given, Tensor) else given
                return [self._output(y, fact) for y, fact in zip(outputs, facts, strict=True)]
        return loop_over_examples(batch, binding, operands, facts)

    def _output(self, y: Tensor | Shared, fact: Fact) -> Tensor:
        if isinstance(y, Shared):
            return y.value
        return y if isinstance(y, Batched) else self.batch.wrap(y, fact)


def _example_facts(binding: Binding, operands: Sequence[Tensor]) -> list[Fact]:
    """What is known of one example's outputs of a call, a branch or a loop."""
    with dry_run() as graph:
        inputs = [graph.add_parameter(fact_of(x).as_argument(), "input") for x in operands]
        op = graph.apply(
            binding.spec.name, group(inputs, binding.input_layout), binding.attrs, None
        )
    return infer_call(op)
