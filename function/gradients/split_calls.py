"""A function that an eager tape records as one step: a forward function, and backward ones.

The forward function also returns its residuals, the values that gradients need. There is a backward
function for each set of results that have gradients and of arguments that want them.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ...graph import ops
from ...graph.library import Definition, FunctionLibrary
from ...graph.operation import GraphTensor, Operation
from ...graph.order import needed_by
from ...graph.rewrites.draft import UNCHANGED
from ...graph.seam import apply, handled_by
from ...graph.tensor import Tensor
from ...opdefs.facts import Fact
from ...schemas import dtypes
from ...schemas.attrs import FunctionRef
from ...schemas.concurrency import Lock
from ...schemas.shapes import Shape
from ..bodies import body_of
from ..inlining import simplify
from ..nesting import one_level_deeper
from ..writing import GraphFunction
from .passes import Backward, Forward
from .registry import Call, Rule
from .replay import apply_copy
from .tools import is_differentiable
from .walk import backpropagate, call_of

_MAX_RESULTS_OF_A_STATEFUL_LOOP = 4
_MAX_VARIANTS = 16
_SCATTERS = ("UnsortedSegmentSum", "ScatterNd")

_splits: weakref.WeakKeyDictionary[Definition, dict[Hashable, Split | None]]
_splits = weakref.WeakKeyDictionary()
_lock = Lock(blocks_fork=True)


def split(
    function: FunctionRef,
    library: FunctionLibrary,
    arguments: Sequence[Tensor],
    watched: Sequence[bool],
) -> Split | None:
    """Split a function for arguments like these, or return None if it must run op by op."""
    if function.definition is None or function.attrs or library.gradients:
        return None
    is_traced = isinstance(function.definition, GraphFunction)
    key = tuple(watched), None if is_traced else repr(list(map(_outline, arguments)))
    variants = _splits.setdefault(function.definition, {})
    if key not in variants and len(variants) < _MAX_VARIANTS:
        try:
            variants[key] = Split(function, library, arguments, watched)
        except Exception:  # Op by op, it is raised only if that op runs or needs a gradient.
            variants[key] = None
    return variants.get(key)


def _outline(argument: Tensor) -> Fact:
    fact = argument.fact
    return (
        fact.as_argument()
        if fact.dtype.is_handle
        else Fact(fact.dtype, Shape.of_rank(argument.ndim))
    )


class _BackwardFunction(NamedTuple):
    definition: Definition
    residuals: list[GraphTensor]
    """The forward tensors that it takes after the seeds."""
    results: list[GraphTensor]
    gradients: list[GraphTensor | None]
    """Each is among the results, or a scatter of them, which an eager update keeps sparse."""


class _Backward(Backward):
    """Passes lists as stacked tensors where it can, since compiled code keeps a list to itself."""

    def __init__(self, forward: Forward, stacked: dict[GraphTensor, Tensor]) -> None:
        super().__init__(forward, set(forward.inputs))
        self._stacked = stacked

    def adopt(self, tensor: Tensor, name: str) -> GraphTensor:
        is_list = tensor.dtype is dtypes.variant and len(tensor.fact.contents) == 1
        if not (is_list and isinstance(tensor, GraphTensor) and tensor.graph is self.forward):
            return super().adopt(tensor, name)
        (item,) = tensor.fact.contents
        if item.dtype.is_handle or not item.shape.is_fully_defined or tensor in self._at_hand:
            return super().adopt(tensor, name)
        shape = np.array(item.shape.sizes, np.int32)
        if tensor not in self._stacked:
            with handled_by(self.forward):
                stacked = ops.raw.TensorListStack(tensor, shape, element_dtype=item.dtype)
            self._stacked[tensor] = stacked
        return self.apply(
            "TensorListFromTensor", [self._stacked[tensor], shape], None, name
        ).outputs[0]


class Split:
    def __init__(
        self,
        function: FunctionRef,
        library: FunctionLibrary,
        arguments: Sequence[Tensor],
        watched: Sequence[bool],
    ) -> None:
        body, is_traced = body_of(function, library), isinstance(function.definition, GraphFunction)
        facts = (
            [x.fact.as_argument() for x in body.inputs]
            if is_traced
            else list(map(_outline, arguments))
        )
        body = simplify(body, UNCHANGED._replace(inline=True), facts)
        label = getattr(function.definition, "label", function.name)
        forward = Forward(GraphFunction(label, body).as_function_ref(), body.graph, facts)
        self._forward, self.count = forward, len(forward.outputs)
        self._results: list[GraphTensor] = list(forward.outputs)
        self._sources = tuple(
            x for x, wanted in zip(forward.inputs, watched, strict=True) if wanted
        )
        self._stacked: dict[GraphTensor, Tensor] = {}
        self._backwards: dict[Hashable, _BackwardFunction] = {}
        stateful = [op for op in forward if _has_state(op)]
        self.is_final = any(op.binding.functions or _makes_resource(op) for op in stateful)
        """Whether a backward function cannot be added later, since it would need a loop with
        effects to run again. It then suits only one question to one tape."""
        seeded = tuple(n for n, y in enumerate(self._results) if is_differentiable(y.dtype))
        choices = [seeded]
        if self.is_final and len(seeded) > 1:
            _check_independent([self._results[n] for n in seeded])
            choices += [(n,) for n in seeded]
        saved = [x for choice in choices for x in self._backward(choice, self._sources).residuals]
        if not self.is_final:  # Anything else can be computed again from these.
            saved += [y for op in stateful for y in op.outputs]
        given = set(forward.inputs)
        residuals = [x for x in dict.fromkeys(saved) if x not in given]
        self._results += residuals
        self.definition: Definition = forward.extended((), residuals).definition

    def call(self, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> Call:
        """The step to record. Results are inputs too, since one may follow from another."""
        inputs = [*arguments, *(results[: self.count] if self.count > 1 else ())]
        return Call(self._forward.label, inputs, results, {}, rule=Rule(self._rule, fills=False))

    def _rule(self, call: Call, *grads: Tensor | None) -> list[Tensor | None]:
        inputs = self._forward.inputs
        values: dict[GraphTensor, Tensor] = dict(zip(self._results, call.outputs, strict=True))
        values.update(zip(inputs, call.inputs, strict=False))
        seeds = {n: grad for n, grad in enumerate(grads) if grad is not None}
        if self.is_final:
            known = (tuple(seeds), self._sources) in self._backwards
            parts = [seeds] if known else [{n: grad} for n, grad in seeds.items()]
            terms = [self._gradients(part, self._sources, values) for part in parts]
            sums = [[part[x] for part in terms if x in part] for x in inputs]
            found = [ops.add_n(x) if len(x) > 1 else next(iter(x), None) for x in sums]
            return found + [None] * (len(call.inputs) - len(inputs))
        sources = tuple(x for x, wanted in zip(inputs, call.wanted, strict=False) if wanted)
        found = list(map((self._gradients(seeds, sources, values) if sources else {}).get, inputs))
        for n, wanted in enumerate(call.wanted[len(inputs) :]):
            others, y = {m: grad for m, grad in seeds.items() if m != n}, self._results[n]
            found.append(self._gradients(others, (y,), values).get(y) if wanted else None)
        return found

    def _gradients(
        self,
        seeds: dict[int, Tensor],
        sources: tuple[GraphTensor, ...],
        values: dict[GraphTensor, Tensor],
    ) -> dict[GraphTensor, Tensor]:
        backward = self._backward(tuple(seeds), sources)
        if not backward.results:
            return {}
        arguments = [*seeds.values(), *_evaluate(backward.residuals, values)]
        outputs = apply(backward.definition, arguments).outputs
        found = {x: y for x, y in zip(sources, backward.gradients, strict=True) if y is not None}
        computed = dict(zip(backward.results, outputs, strict=True))
        return dict(zip(found, _evaluate(list(found.values()), computed), strict=True))

    def _backward(
        self, seeded: tuple[int, ...], sources: tuple[GraphTensor, ...]
    ) -> _BackwardFunction:
        if (seeded, sources) not in self._backwards:
            with _lock:
                self._backwards[seeded, sources] = self._differentiate(seeded, sources)
        return self._backwards[seeded, sources]

    def _differentiate(
        self, seeded: Sequence[int], sources: Sequence[GraphTensor]
    ) -> _BackwardFunction:
        forward, backward = self._forward, _Backward(self._forward, self._stacked)
        seeds = [
            (y, backward.argument(y.fact, "grad")) for y in map(self._results.__getitem__, seeded)
        ]
        with one_level_deeper("differentiated calls"), handled_by(backward):
            grads = backpropagate(list(map(call_of, forward)), seeds, sources)
            gradients = [None if x is None else backward.adopt(x, "grad") for x in grads]
        found = [x for x in gradients if x is not None]
        results = list(dict.fromkeys(y for x in found for y in _before_scatters(x)))
        captures = {x: y for x, y in backward.captures.items() if y.op.name in backward}
        arguments = [*(seed for _, seed in seeds), *captures.values()]
        function = backward.function(f"{forward.label}_grad", arguments, results)
        return _BackwardFunction(function.definition, list(captures), results, gradients)


def _has_state(op: Operation) -> bool:
    takes_resources = any(x.dtype is dtypes.resource for x in op.inputs)
    return op.binding.spec.is_stateful or (takes_resources and op.type != "Identity")


def _makes_resource(op: Operation) -> bool:
    return any(y.dtype is dtypes.resource for y in op.outputs)


def _check_independent(results: Sequence[GraphTensor]) -> None:
    if len(results) > _MAX_RESULTS_OF_A_STATEFUL_LOOP:
        raise NotImplementedError("each result would need a backward function")
    read = {x for op in needed_by([y.op for y in results]) for x in op.inputs}
    if not read.isdisjoint(results):
        raise NotImplementedError("the gradient of one result for another may be asked for")


def _before_scatters(gradient: GraphTensor) -> Sequence[GraphTensor]:
    terms = gradient.op.inputs if gradient.op.type == "AddN" else [gradient]
    if all(term.op.type in _SCATTERS for term in terms):
        return [x for term in terms for x in term.op.inputs]
    return [gradient]


def _evaluate(tensors: Sequence[GraphTensor], values: dict[GraphTensor, Tensor]) -> list[Tensor]:
    """Look tensors up, and apply the ops that lead to those that are missing."""
    pending = [x for x in tensors if x not in values]
    while pending:
        op = pending[-1].op
        if missing := [x for x in op.inputs if x not in values]:
            pending += missing
        elif pending.pop() not in values:
            outputs = apply_copy(op, [values[x] for x in op.inputs]).outputs
            values.update(
                (x, y) for x, y in zip(op.outputs, outputs, strict=True) if x not in values
            )
    return [values[x] for x in tensors]
