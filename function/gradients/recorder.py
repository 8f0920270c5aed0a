"""The handler behind a tape: it passes each op on, and records those that need gradients."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...graph.branching import BRANCHES, CALLS, LOOPS, check_signature, chosen_branch, is_true
from ...graph.graph import Graph
from ...graph.library import FunctionLibrary
from ...graph.operands import bind_operands
from ...graph.operation import Operation
from ...graph.overrides import override_of
from ...graph.seam import Applied, Handler, OpType, current_handler, handled_by
from ...graph.taping import open_tapes, own_tapes
from ...graph.tensor import Operand, Tensor
from ...opdefs.binding import Binding
from ...schemas import dtypes
from ...schemas.attrs import Attrs, FunctionRef
from ...schemas.errors import Error, InvalidArgumentError, NotFoundError
from ..bodies import body_of
from ..inlining import with_definitions
from ..tracing import FunctionGraph
from ..variable import Variable, variable_of
from .overrides import overridden
from .registry import NO_GRADIENT, Call, Rule
from .replay import apply_link, linked_gradient, replay
from .split_calls import split
from .tools import is_differentiable
from .walk import Seeds, backpropagate, call_of

_FUNCTIONAL = CALLS | BRANCHES | LOOPS | {"SymbolicGradient"}


class _Replayed(NamedTuple):
    binding: Binding
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


class _Unrecorded(NamedTuple):
    """A tensor that was computed from watched tensors by a step that the tape did not record."""

    how: str
    sources: tuple[Tensor, ...]
    alive: weakref.ref[Tensor]


class Recorder:
    def __init__(self, *, watches_variables: bool, is_persistent: bool = False) -> None:
        self.inner: Any = current_handler()
        self.watches_variables = watches_variables
        self.is_persistent, self.is_paused = is_persistent, False
        self.entries: list[Call | Operation] = []
        """The recorded ops. A node is kept as it is, because its gradient may add outputs to it."""
        self.tracked: set[Tensor | Operation] = set()
        self.handles: dict[Tensor, None] = {}
        """The variables that are watched, in the order of their first use."""
        self._unrecorded: dict[int, _Unrecorded] = {}
        """Keyed by the tensor's id. Most belong to other threads, and never reach this tape."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    @property
    def destination(self) -> Handler:
        return self.inner.destination

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Stand in front of the current handler for the duration of a block."""
        self.inner = current_handler()
        with handled_by(self):
            if not isinstance(self.destination, Graph):
                open_tapes.append(self)
                own_tapes.set((*own_tapes.get(), self))
            try:
                yield
            finally:
                if self in open_tapes:
                    open_tapes.remove(self)
                    own_tapes.set(tuple(x for x in own_tapes.get() if x is not self))

    def watch(self, tensor: Tensor) -> None:
        graph = self.destination
        inside = in_graph(graph, tensor) if isinstance(graph, Graph) else tensor
        self.tracked.add(inside)
        if tensor.dtype is dtypes.resource:
            self.handles[inside] = None

    def gradients(self, seeds: Seeds, sources: Sequence[Tensor]) -> list[Tensor | None]:
        seeds = list(seeds)
        self._claim_unrecorded([y for y, _ in seeds])
        calls = [call_of(x) if isinstance(x, Operation) else x for x in self.entries]
        captures = graph.captures if isinstance(graph := self.destination, FunctionGraph) else {}
        inside = [captures.get(x, x) for x in sources]
        followed = [x for x in inside if self.is_tracked(x)]
        found = dict(zip(followed, backpropagate(calls, seeds, followed), strict=True))
        return [found.get(x) for x in inside]

    def variables(self) -> list[Variable]:
        return [x for x in map(self._variable_of, self.handles) if x is not None]

    def _variable_of(self, handle: Tensor) -> Variable | None:
        graph = getattr(handle, "graph", None)
        captures = graph.captures.items() if isinstance(graph, FunctionGraph) else ()
        return variable_of(next((outer for outer, inner in captures if inner is handle), handle))

    def forget(self) -> None:
        self.entries.clear()
        self.tracked.clear()
        self._unrecorded.clear()

    def is_tracked(self, tensor: Tensor) -> bool:
        return tensor in self.tracked or getattr(tensor, "op", None) in self.tracked

    def follows(self, tensor: Tensor) -> bool:
        return not self.is_paused and bool(self._followed_behind(tensor))

    def _followed_behind(self, x: Tensor) -> tuple[Tensor, ...]:
        """The tensor if it is watched, or else the watched sources of an unrecorded one."""
        is_variable = x.dtype is dtypes.resource and self.watches_variables and self._may_train(x)
        if is_variable or (x in self.tracked and is_differentiable(x.dtype)):
            return (x,)
        return found.sources if (found := self._unrecorded.get(id(x))) else ()

    def record_step(self, source: Tensor, result: Tensor, back: Callable[[Tensor], Tensor]) -> None:
        self.record(Call("a copy", [source], [result], {}, rule=Rule(lambda _, g: [back(g)])))

    def note_unrecorded(
        self, how: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        sources = tuple(dict.fromkeys(y for x in inputs for y in self._followed_behind(x)))
        table = self._unrecorded
        for y in outputs if sources and not self.is_paused else ():
            if is_differentiable(y.dtype) and y not in self.tracked:
                forget = functools.partial(table.pop, id(y))  # The reference is its default.
                table[id(y)] = _Unrecorded(how, sources, weakref.ref(y, forget))

    def _claim_unrecorded(self, tensors: Sequence[Tensor]) -> None:
        """For each unrecorded tensor among these, record a step whose gradient is an error."""
        for x in tensors:
            if (found := self._unrecorded.pop(id(x), None)) and x not in self.tracked:
                self.tracked.update((x, *found.sources))
                self.handles.update({y: None for y in found.sources if y.dtype is dtypes.resource})
                self.entries.append(Call(found.how, found.sources, [x], {}, rule=Rule(_refuse)))

    def apply_overridden(self, library: FunctionLibrary, op_type: str, *rest: Any) -> Applied:
        """Run an op whose attrs name its gradient, which may be a function of this library."""
        applied = self.destination.apply(op_type, *rest)
        call = Call(op_type, applied.inputs, applied.outputs, applied.binding.attrs)
        for recorder in reversed(recorders()):
            recorder.record(overridden(call, library))
        return applied

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        is_overridden = bool(attrs and override_of(attrs))
        if is_overridden and isinstance(op_type, str) and not isinstance(self.destination, Graph):
            return self.apply_overridden(self.inner.library, op_type, inputs, attrs, name)
        if self.is_paused:
            return self._pass_on(op_type, inputs, attrs, name)
        if self._runs_a_function(op_type):
            return self._step_through(op_type, inputs, attrs, name)
        applied = self._pass_on(op_type, inputs, attrs, name)
        if (is_overridden or op_type not in NO_GRADIENT) and self._needs(applied.inputs):
            if isinstance(applied, Operation):
                self.entries.append(applied)
                self.tracked.add(applied)
            else:
                self.record(
                    Call(str(op_type), applied.inputs, applied.outputs, applied.binding.attrs)
                )
        return applied

    def _pass_on(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        applied: Applied = self.inner.apply(op_type, inputs, attrs, name)
        are_others_open = len(open_tapes) > (self in open_tapes)
        is_last = are_others_open and not isinstance(self.inner, Recorder | Graph)
        if is_last and op_type not in NO_GRADIENT:
            for tape in set(open_tapes).difference(recorders()):
                how = "an op under the tape of another thread or context"
                tape.note_unrecorded(how, applied.inputs, applied.outputs)
        return applied

    def record(self, call: Call) -> None:
        outputs = [y for y in call.outputs if is_differentiable(y.dtype)]
        if outputs and not self.is_paused and self._needs(call.inputs):
            self.entries.append(call)
            self.tracked.update(outputs)

    def _needs(self, inputs: Sequence[Tensor]) -> bool:
        if self._unrecorded:
            self._claim_unrecorded(inputs)
        is_needed = False
        for x in inputs:
            if self.is_tracked(x):
                is_needed = is_needed or is_differentiable(x.dtype)
            elif x.dtype is dtypes.resource and self.watches_variables and self._may_train(x):
                self.handles[x] = None
                self.tracked.add(x)
                is_needed = True
        return is_needed

    def _may_train(self, handle: Tensor) -> bool:
        variable = self._variable_of(handle)
        return variable is None or (variable.trainable and is_differentiable(variable.dtype))

    def _runs_a_function(self, op_type: OpType) -> bool:
        context: Any = self.destination
        is_function = not isinstance(op_type, str) or op_type in _FUNCTIONAL
        return (is_function or op_type in context.library) and not isinstance(context, Graph)

    def _step_through(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        """Run a call, a branch or a loop so as to record the values that its gradient needs."""
        library: FunctionLibrary = self.inner.library
        try:
            spec = library.get_spec(op_type) if isinstance(op_type, str) else op_type.spec
            binding, operands = bind_operands(spec, inputs, attrs)
        except Error:
            return self._pass_on(op_type, inputs, attrs, name)  # It explains the failure.
        if not self._needs(operands):
            return self._pass_on(op_type, inputs, attrs, name)
        if isinstance(op_type, str):
            resolved = with_definitions(binding, library)
            function = resolved.attrs.get("f")
        else:
            resolved, function = binding, op_type.as_function_ref()
        if function and (rule := linked_rule(function, library)):
            applied = self._pass_on(op_type, inputs, attrs, name)
            self.record(Call(function.name, applied.inputs, applied.outputs, {}, rule=rule))
            return applied
        if function and (results := self._call_as_one_step(function, library, operands)):
            return _Replayed(binding, operands, results)
        with handled_by(self):
            run = functools.partial(_run, library, binding)
            outputs = run(function, operands) if function else _steer(run, resolved, operands)
        return _Replayed(binding, operands, outputs)

    def _call_as_one_step(
        self, function: FunctionRef, library: FunctionLibrary, operands: Sequence[Tensor]
    ) -> Sequence[Tensor] | None:
        """Run a function's forward part and record it on every tape, unless it cannot be split."""
        chain = [self]
        while type(chain[-1].inner) is Recorder:
            chain.append(chain[-1].inner)
        is_direct = type(self) is Recorder and chain[-1].inner is self.destination
        if not (is_direct and all(x.is_plain for x in operands)):
            return None
        tapes = [x for x in chain if not x.is_paused and x._needs(operands)]
        watched = [any(tape.is_tracked(x) for tape in tapes) for x in operands]
        parts = split(function, library, operands, watched)
        if parts is None or not parts.count:
            return None
        if parts.is_final and (len(chain) > 1 or self.is_persistent):
            return None
        results = chain[-1]._pass_on(parts.definition, operands, None, None).outputs
        for tape in tapes:
            tape.record(parts.call(operands, results))
        return results[: parts.count]


def _refuse(call: Call, grad: Tensor) -> None:
    raise NotFoundError(
        "the tape could not record that step",
        hint="Compute it in the tape's own thread and context, or give its result to "
        "ops.stop_gradient.",
    )


def linked_rule(function: FunctionRef, library: FunctionLibrary) -> Rule | None:
    """The gradient rule of a call, if the library links its function to a gradient function."""
    if (link := linked_gradient(function, library)) is None:
        return None
    return Rule(lambda call, *grads: apply_link(link, call.inputs, call.outputs, grads))


def _run(
    library: FunctionLibrary,
    binding: Binding,
    function: FunctionRef,
    inputs: Sequence[Tensor],
    is_condition: bool = False,
) -> Sequence[Tensor]:
    body, results = body_of(function, library), None if is_condition else binding.output_dtypes
    check_signature(function, body, [x.dtype for x in inputs], results)
    return replay(body, inputs)[0]


def _steer(
    run: Callable[..., Sequence[Tensor]], binding: Binding, inputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    if binding.spec.name in BRANCHES:
        return run(chosen_branch(binding, inputs[0].numpy()), inputs[1:])
    while is_true(run(binding.attrs["cond"], inputs, is_condition=True)[0].numpy()):
        inputs = run(binding.attrs["body"], inputs)
    return inputs


def recorders() -> list[Recorder]:
    """The recorders in front of the current graph or context, innermost first."""
    found, handler = [], current_handler()
    while isinstance(handler, Recorder):
        found.append(handler)
        handler = handler.inner
    return found


def in_graph(graph: Graph, tensor: Tensor) -> Tensor:
    """The tensor as the graph's nodes see it: its capture, if it is from outside a trace."""
    if isinstance(graph, FunctionGraph):
        return graph.adopt(tensor, "watched")
    if getattr(tensor, "graph", None) is not graph:
        raise InvalidArgumentError(f"{tensor.describe()} is not part of the graph")
    return tensor


def source_tensor(value: Any) -> Tensor:
    """A tensor as it is, or a Variable's handle."""
    if not isinstance(value, Operand):
        raise InvalidArgumentError(
            f"gradients need tensors or Variables, not {value!r:.60}",
            hint="Convert it with ops.constant, and use the result.",
        )
    return value.handle if isinstance(value, Variable) else value.as_tensor()
