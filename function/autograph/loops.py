"""A Python loop on a tensor, as a While node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...graph.operands import as_tensor
from ...graph.operation import GraphTensor
from ...graph.seam import call
from ...graph.tensor import Operand, Tensor, refusal
from ...schemas import dtypes
from ...schemas.errors import Error
from ...schemas.shapes import Shape, ShapeLike, as_shape
from .. import nest
from ..control_nodes import while_node
from ..portability import Block
from ..variable import Variable
from .analysis import Site
from .operands import described, filler_like, is_convertible, is_same, negation
from .regions import BROADCASTING, Jumps, Region, Variables
from .scope import ConversionError
from .state import MISSING, Attribute, Cell, Contents, Global, Item, Slot

_SAME_TYPES = "Start it as a tensor of the dtype and nesting that the loop gives it."


class _LoopVariable:
    """One tensor that goes from each iteration to the next."""

    def __init__(self, body: Region, start: Any, name: str) -> None:
        self.start: Any = start if type(start) in (int, float) else as_tensor(start)
        fact = as_tensor(self.start).fact.as_argument()
        self.parameter = body.add_parameter(fact, name)
        self.result: Tensor = self.parameter
        self.output: Any = start


class Loop:
    """The body runs once, with a parameter in each slot that it may assign.

    It ends by computing whether to go on, so a `while` test runs exactly when Python would run it.
    """

    def __init__(self, variables: Variables, site: Site, *, runs_once: bool = False) -> None:
        """`runs_once` promises at least one iteration."""
        self._variables, self._site, self._runs_once = variables, site, runs_once
        self._before = variables.snapshot(site.mentioned)
        self._body = Region("while_body", "while", variables.scope, site, self._before)
        self._all: list[_LoopVariable] = []
        self._counter, self._limit = self._add(0, "loop_counter"), self._add(-1, "limit")
        self._has_limit = False
        self._carried: dict[Slot, tuple[Any, nest.Structure, list[Any]]] = {}
        """Each slot's value before the loop, and its leaves: loop variables and constants."""
        self._start = variables.jumps
        self._count: Tensor | None = None

    def open_while(self, condition: Tensor) -> None:
        self._goes_on = self._add(condition, "goes_on")
        self._open()

    def open_for(self, count: Tensor) -> Tensor:
        """Returns the index of the iteration."""
        self._count, self._index = count, self._add(0, "index")
        self._open()
        self._variables.scope.numbers.tensors.add(self._index.parameter)
        return self._index.parameter

    def close(self, condition: Any = None) -> None:
        """`condition` is the truth of a `while` test after the body."""
        variables, site, jumps = self._variables, self._site, self._variables.jumps
        self._counter.result = self._counter.parameter + 1
        if self._count is None:
            self._goes_on.result = as_tensor(condition)
        else:
            self._index.result = self._index.parameter + 1
        live = site.exposed | site.live | variables.after_return
        changes, _ = variables.observable(
            self._before.changes(), site, self._before, live, jumps.result
        )
        plans = {slot: self._plan(slot, *pair) for slot, pair in changes.items()}
        for slot in self._carried.keys() - changes.keys():
            slot.set(self._carried[slot][0])
        stop = self._flag(jumps.stop, self._start.stop)
        is_one_flag = jumps.returned is jumps.stop and self._start.returned is self._start.stop
        returned = stop if is_one_flag else self._flag(jumps.returned, self._start.returned)
        result = self._plan_result(jumps)
        self._body.close()
        self._build(stop)
        for slot, plan in plans.items():
            if isinstance(plan, ConversionError):
                variables.give_up(slot, plan)
            else:
                slot.set(plan())
        has_stopped = stop.output if stop else self._start.stop
        has_returned = returned.output if returned else self._start.returned
        variables.jumps = Jumps(has_stopped, has_stopped, has_returned, result(), jumps.needed)

    def set_options(self, maximum_iterations: Any, invariants: Sequence[tuple[Any, Any]]) -> None:
        if maximum_iterations is not None:
            self._limit.start, self._has_limit = as_tensor(maximum_iterations, dtypes.int32), True
        for tensor, shape in invariants:
            if not any(tensor is x.parameter for x in self._all) or tensor.consumers:
                raise refusal(
                    f"a shape invariant needs an unused loop variable, not {described(tensor)}",
                    "Call set_loop_options first in the loop, with variables that it assigns.",
                )
            tensor.shape.merge_with(as_shape(shape), "shapes for a variable and its invariant")
            tensor.op.set_attr("shape", as_shape(shape))

    def _add(self, start: Any, name: str) -> _LoopVariable:
        self._all.append(_LoopVariable(self._body, start, name))
        return self._all[-1]

    def _open(self) -> None:
        variables, site = self._variables, self._site
        slots = [(x, y) for x, y in self._before.slots() if self._may_assign(x, y)]
        is_shared = not all(variables.is_local(slot) for slot, _ in slots)
        outside = variables.outside(self._before) if is_shared else None
        for slot, value in slots:
            leaves, structure = nest.flatten(value)
            has_tensors = any(isinstance(x, Operand) for x in leaves)
            if outside and outside.reaches(slot) and variables.is_unread(slot) and not has_tensors:
                continue  # Python's own counter, which counts traces.
            name = slot.label if slot.label.isascii() and slot.label[:1].isalpha() else "value"
            # Any other Variable stays one, so that the body sees what is assigned to it.
            kept = () if structure is None and type(slot) is Cell else Variable
            is_carried = [is_convertible(x) and not isinstance(x, kept) for x in leaves]
            pairs = zip(leaves, is_carried, strict=True)
            parts = [self._add(x, name) if carried else x for x, carried in pairs]
            if not any(is_carried):
                self._carried[slot] = value, structure, parts
                continue
            self._carried[slot] = value, structure, parts
            for part in parts:
                if isinstance(part, _LoopVariable) and type(part.start) in (int, float):
                    is_counter = slot.label in site.counters
                    variables.scope.numbers.add_loop_variable(
                        part.parameter, part.start, is_counter
                    )
            slot.set(nest.pack(structure, [_inside(x) for x in parts]))
        variables.jumps = Jumps()
        self._body.open()

    def _may_assign(self, slot: Slot, value: Any) -> bool:
        site, reached = self._site, self._before
        if value is MISSING or type(slot) is Contents:
            return False
        if type(slot) in (Cell, Global):
            is_live = slot.label in site.exposed | site.live | self._variables.after_return
            is_assigned = slot.label in site.assigned or slot.label in reached.stored_variables
            return is_assigned and (is_live or not self._variables.is_local(slot))
        if isinstance(slot, Attribute):
            is_state = slot.key in reached.stored_attributes and _holds_tensors(value)
            return is_state or slot.key in site.attributes
        is_listed = (slot.label, ...) in site.items or (slot.label, slot.key) in site.items
        return is_listed and is_convertible(value)

    def _plan(self, slot: Slot, old: Any, new: Any) -> Callable[[], Any] | ConversionError:
        """How to get a slot's value after the loop, or why it has none."""
        variables, site = self._variables, self._site
        is_read = not variables.is_local(slot) or slot.label in site.exposed
        is_list_item = type(slot) is Item and not isinstance(slot.owner, dict)
        if type(slot) is Contents or (is_list_item and (old is MISSING or new is MISSING)):
            raise variables.mutation_refusal(site, slot, "a loop")
        if is_same(old, new):
            return lambda: old
        if self._runs_once and new is not MISSING and not is_read:
            return self._last_value(new)
        if old is MISSING or new is MISSING:
            problem = f"{slot} has no value if a loop on a tensor runs zero times"
            error = variables.refusal(site, problem, "Assign it before the loop.")
            error = variables.scope.unbound.get(slot.label, error) if new is MISSING else error
        elif slot not in self._carried:
            error = variables.refusal(
                site,
                f"{slot} is changed by a function that a loop on a tensor calls",
                "Assign it in the loop's own body, or keep it in a Variable.",
            )
        else:
            try:
                return self._carry(slot, new, is_read)
            except ConversionError as refused:
                error = refused
        if is_read and old is not MISSING:
            raise error
        return error

    def _carry(self, slot: Slot, new: Any, is_read: bool) -> Callable[[], Any]:
        old, structure, parts = self._carried[slot]
        leaves, given = nest.flatten(new)
        if isinstance(old, list) and isinstance(new, list) and len(old) != len(new):
            raise self._variables.mutation_refusal(self._site, Item(old, 0, slot.label), "a loop")
        problem = (
            f"{slot} is {described(old)} before a loop on a tensor, but {described(new)} in it"
        )
        mismatch = self._variables.refusal(self._site, problem, _SAME_TYPES)
        if nest.loosened(given) != nest.loosened(structure):
            raise mismatch
        if nest.either(structure, given) != structure:
            raise self._variables.refusal(self._site, problem, "Give the keys the same order.")
        results = []
        for part, leaf in zip(parts, leaves, strict=True):
            if not isinstance(part, _LoopVariable):
                if not is_same(part, leaf):
                    raise mismatch
            elif (tensor := self._as_result(part, leaf)) is None:
                raise mismatch
            else:
                results.append((part, self._with_shape(part, tensor, is_read, problem)))
        for part, tensor in results:
            part.result = tensor
        if all(part.result is part.parameter for part, _ in results):
            return lambda: old
        return lambda: nest.pack(structure, [_outside(x) for x in parts])

    def _as_result(self, variable: _LoopVariable, value: Any) -> Tensor | None:
        self._variables.scope.numbers.settle(variable.parameter, value)
        dtype = variable.parameter.dtype
        try:
            tensor = as_tensor(value, dtype) if is_convertible(value) else None
        except Error:
            return None
        return tensor if tensor is not None and tensor.dtype.base is dtype else None

    def _with_shape(
        self, variable: _LoopVariable, tensor: Tensor, is_read: bool, problem: str
    ) -> Tensor:
        parameter, shape = variable.parameter, variable.parameter.shape
        if (
            tensor.shape.is_compatible_with(shape)
            and tensor.shape.merge_with(shape) == tensor.shape
        ):
            return tensor
        if not is_read:
            parameter.op.set_attr("shape", shape.generalize(tensor.shape))
        elif tensor.shape.is_compatible_with(shape):
            return call("EnsureShape", tensor, shape=shape)
        elif type(variable.start) in (int, float) and _is_only_broadcast(parameter, tensor.shape):
            start = np.full(tensor.shape.sizes, variable.start, parameter.dtype.numpy)
            variable.start = as_tensor(start)
            parameter.op.set_attr("shape", tensor.shape)
        else:
            vaguer = shape.generalize(tensor.shape).dims
            raise self._variables.refusal(
                self._site,
                problem,
                "Start it with that shape, or let its shape vary by beginning the loop with opweave"
                f".set_loop_options(shape_invariants=[(x, {vaguer and list(vaguer)})]).",
            )
        return tensor

    def _last_value(self, value: Any) -> Callable[[], Any]:
        """For a value that no iteration reads from the one before."""
        leaves, structure = nest.flatten(value)
        parts = [self._add_unread(x) if self._is_inside(x) else x for x in leaves]
        is_constant = not any(map(self._is_inside, leaves))
        return lambda: value if is_constant else nest.pack(structure, map(_outside, parts))

    def _is_inside(self, leaf: Any) -> bool:
        return isinstance(leaf, GraphTensor) and leaf.graph is self._body

    def _add_unread(self, result: Tensor, start: Any = MISSING) -> _LoopVariable:
        self._body.close()
        variable = self._add(filler_like(result) if start is MISSING else start, "value")
        self._body.open()
        shape = (
            result.shape if start is MISSING else result.shape.generalize(variable.parameter.shape)
        )
        variable.parameter.op.set_attr("shape", shape)
        variable.result = result
        return variable

    def _flag(self, flag: Any, start: Any) -> _LoopVariable | None:
        return None if flag is False else self._add_unread(as_tensor(flag), start)

    def _plan_result(self, jumps: Jumps) -> Callable[[], Any]:
        start = self._start
        if jumps.returned is False:
            return lambda: start.result
        if start.returned is False:
            return self._last_value(jumps.result)
        (leaves, structure), (others, other) = (
            nest.flatten(start.result),
            nest.flatten(jumps.result),
        )
        parts = []
        for a, b in zip(leaves, others, strict=False):
            if is_same(a, b):
                parts.append(a)
            elif is_convertible(a) and is_convertible(b):
                result = as_tensor(b, getattr(a, "dtype", None) if isinstance(a, Operand) else None)
                if (first := as_tensor(a, result.dtype)).dtype is result.dtype:
                    parts.append(self._add_unread(result, first))
        if len(parts) != len(leaves) or nest.loosened(structure) != nest.loosened(other):
            raise self._variables.refusal(
                self._site,
                f"a loop returns both {described(start.result)} and {described(jumps.result)}",
                "Return tensors of the same dtypes and nesting everywhere.",
            )
        return lambda: nest.pack(structure, map(_outside, parts))

    def _build(self, stop: _LoopVariable | None) -> None:
        cond, numbers = Block("while_cond", "while"), self._variables.scope.numbers
        with cond.as_default():
            values = {
                x: cond.add_parameter(x.parameter.fact, x.parameter.op.name) for x in self._all
            }
            if self._count is None:
                test: Tensor = values[self._goes_on]
            else:
                test = values[self._index] < self._count
                test = test & negation(values[stop]) if stop else test
            if self._has_limit:
                test = test & (values[self._counter] < values[self._limit])
        for variable in self._all:
            numbers.unsettled.pop(variable.parameter, None)
        starts = [as_tensor(x.start, x.parameter.dtype) for x in self._all]
        results = [x.result for x in self._all]
        outputs = while_node(cond, test, self._body, results, starts, "while")
        for variable, output in zip(self._all, outputs, strict=True):
            variable.output = output
            numbers.add_if_number(output, [variable.parameter, variable.result])


def _holds_tensors(value: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in nest.flatten(value)[0])


def _inside(part: Any) -> Any:
    return part.parameter if isinstance(part, _LoopVariable) else part


def _outside(part: Any) -> Any:
    return part.output if isinstance(part, _LoopVariable) else part


def _is_only_broadcast(parameter: GraphTensor, shape: Shape) -> bool:
    """Whether a scalar could as well have had this shape from the start, as `total = 0` could."""
    return shape.is_fully_defined and all(
        op.type in BROADCASTING and op.outputs[0].shape == shape for op in parameter.consumers
    )


def set_loop_options(
    *, maximum_iterations: Any = None, shape_invariants: Sequence[tuple[Any, ShapeLike]] = ()
) -> None:
    """Configure the `while` or `for` loop on a tensor of which this call is the first statement.

    `shape_invariants` pairs loop variables with vaguer shapes, which lets their shapes change.
    In a loop that Python runs, it does nothing.
    """
    # Converted code calls `Frame.set_loop_options` in its place.
