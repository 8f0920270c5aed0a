"""A Python branch on a tensor, as an If node."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

from ...graph.operands import as_tensor
from ...graph.operation import GraphTensor
from ...graph.seam import call
from ...graph.tensor import Tensor
from ...schemas import dtypes
from ...schemas.errors import Error
from .. import nest
from ..control_nodes import branch_node
from ..variable import Variable
from .analysis import Names, Site
from .operands import described, filler_like, is_convertible, is_same
from .regions import Changes, Jumps, Region, Variables
from .scope import ConversionError
from .state import MISSING, Contents, Item, Slot

_UNUSED: Any = object()
"""Stands for a value that nothing reads if its arm runs."""
_Plan = Callable[[], Any]
"""Gives a merged value, once the node is built."""


class _MismatchError(Exception):
    pass


class Branch:
    """Both arms run from the same Python state. What they leave different becomes an output."""

    def __init__(
        self, variables: Variables, site: Site, predicate: Tensor, jumped: Tensor | None = None
    ) -> None:
        """If the first arm is what a jump skips, `jumped` is the negation of the predicate."""
        self._variables, self._site = variables, site
        self._predicate, self._negation = predicate, jumped
        self._before = variables.snapshot(site.mentioned)
        scope, start = variables.scope, variables.jumps
        self._arms = [Region(x, "if", scope, site, self._before) for x in ("if_true", "if_false")]
        self._other_start = start
        if jumped is not None:
            skip, stop, returned = (True if flag is jumped else flag for flag in start[:3])
            self._other_start = start._replace(skip=skip, stop=stop, returned=returned)
            variables.jumps = Jumps()
        self._changes: list[Changes] = []
        self._jumps: list[Jumps] = []
        self._pairs: dict[tuple[int, int], tuple[Any, Any, int]] = {}
        self._results: tuple[list[Tensor], list[Tensor]] = [], []
        self._outputs: Sequence[Tensor] = ()
        self._arms[0].open()

    def switch(self) -> None:
        self._close_arm()
        for slot, (old, _) in self._changes[0].items():
            slot.set(old)
        self._variables.jumps = self._other_start
        self._arms[1].open()

    def join(self, values: Sequence[Any]) -> Any:
        """Build the node, and merge the two states and the values of the two arms."""
        self._close_arm()
        plans = {slot: self._merge_slot(slot, *pair) for slot, pair in self._observable(values)}
        self._check_order_of_new_keys(plans)
        value = self._merge_or_refuse("this expression", *values)
        a, b = self._jumps
        flags = [self._merge(x, y) for x, y in zip(a[:3], b[:3], strict=True)]
        results = [_UNUSED if x.returned is False else x.result for x in self._jumps]
        result = self._merge_or_refuse("the function's result", *results)
        if self._pairs or any(op.binding.spec.is_stateful for arm in self._arms for op in arm):
            self._outputs = branch_node("If", self._predicate, self._arms, self._results, "if")
        for slot, plan in plans.items():
            if isinstance(plan, ConversionError):
                self._variables.give_up(slot, plan)
            else:
                slot.set(plan())
        skip, stop, returned = (flag() for flag in flags)
        self._variables.jumps = Jumps(skip, stop, returned, result(), a.needed | b.needed)
        return value()

    def _check_order_of_new_keys(self, slots: Container[Slot]) -> None:
        first, second = (
            [x for x, (old, _) in arm.items() if old is MISSING and type(x) is Item and x in slots]
            for arm in self._changes
        )
        for a, b in zip(first, second, strict=False):
            if a != b:
                problem = f"the branches of a condition on a tensor fill `{a.label}` in two orders"
                raise self._variables.refusal(self._site, problem, "Add its keys in one order.")

    def _close_arm(self) -> None:
        self._arms[len(self._changes)].close()
        self._changes.append(self._before.changes())
        self._jumps.append(self._variables.jumps)

    def _live(self, jumps: Jumps) -> Names:
        live = jumps.needed | self._variables.after_return
        return live if jumps.skip is True else live | self._site.live

    def _observable(self, values: Sequence[Any]) -> list[tuple[Slot, list[Any]]]:
        """Each slot that later code may see, with its value in either arm."""
        variables, (first, second) = self._variables, self._changes
        lives = [self._live(jumps) for jumps in self._jumps]
        changes, kept = first | second, (values, [x.result for x in self._jumps])
        live = lives[0] | lives[1]
        seen, side_effects = variables.observable(changes, self._site, self._before, live, kept)
        for slot in filter(first.__contains__, side_effects):
            if slot in second:
                _repeat_side_effect(slot, *first[slot])
            else:
                slot.set(first[slot][1])
        found = []
        for slot, (old, _) in seen.items():
            pair = [arm.get(slot, (old, old))[1] for arm in self._changes]
            if variables.is_local(slot):
                pair = [x if slot.label in y else _UNUSED for x, y in zip(pair, lives, strict=True)]
            found.append((slot, pair))
        return found

    def _merge_slot(self, slot: Slot, a: Any, b: Any) -> _Plan | ConversionError:
        variables, site = self._variables, self._site
        is_partial = (a is MISSING) != (b is MISSING) and a is not _UNUSED and b is not _UNUSED
        is_list_item = type(slot) is Item and not isinstance(slot.owner, dict)
        if type(slot) is Contents or (is_partial and is_list_item):
            raise variables.mutation_refusal(site, slot, "a branch")
        if is_partial:
            problem = f"{slot} has a value in only one branch of a condition on a tensor"
            return variables.refusal(site, problem, "Assign it before, or in both branches.")
        try:
            return self._merge_or_refuse(str(slot), a, b)
        except ConversionError as error:
            return error

    def _merge_or_refuse(self, subject: str, a: Any, b: Any) -> _Plan:
        try:
            return self._merge(a, b)
        except (_MismatchError, Error):
            raise self._variables.refusal(
                self._site,
                f"{subject} is {described(a)} in one branch of a condition on a tensor, and "
                f"{described(b)} in the other",
                "Give it tensors of the same dtypes and nesting in both branches.",
            ) from None

    def _merge(self, a: Any, b: Any) -> _Plan:
        if is_same(a, b):
            return lambda: a
        if a is _UNUSED or b is _UNUSED:
            used = b if a is _UNUSED else a
            leaves, structure = nest.flatten(used)
            if not any(map(self._is_inside, leaves)):
                return lambda: used
            plans = [self._merge_leaf(*((a, x) if a is _UNUSED else (x, b))) for x in leaves]
        else:
            (leaves, structure), (others, other) = nest.flatten(a), nest.flatten(b)
            if nest.loosened(structure) != nest.loosened(other):
                raise _MismatchError
            structure = nest.either(structure, other)
            plans = [self._merge_leaf(x, y) for x, y in zip(leaves, others, strict=True)]

        def packed() -> Any:
            copy = nest.pack(structure, [plan() for plan in plans])
            for original in (a, b) if structure else ():
                if id(original) in self._before.objects:
                    error = self._copy_refusal(type(original).__name__)
                    self._variables.scope.copies.add_container(original, copy, error)
            return copy

        return packed

    def _is_inside(self, leaf: Any) -> bool:
        return isinstance(leaf, GraphTensor) and leaf.graph in self._arms

    def _merge_leaf(self, a: Any, b: Any) -> _Plan:
        used = [x for x in (a, b) if x is not _UNUSED]
        if is_same(a, b) or (len(used) == 1 and not self._is_inside(used[0])):
            return lambda: used[0]
        if a is True and b is False:
            return lambda: self._predicate
        if a is False and b is True:
            return self._negated
        if (id(a), id(b)) not in self._pairs:
            tensors = self._as_tensors(a, b, used)
            self._pairs[id(a), id(b)] = a, b, len(self._pairs)
            for results, tensor in zip(self._results, tensors, strict=True):
                results.append(tensor)
        index = self._pairs[id(a), id(b)][2]

        def output() -> Tensor:
            if len(used) == 1:  # The filler's shape does not count.
                self._outputs[index].fact.shape = used[0].shape
            self._note_origins(self._outputs[index], used)
            return self._outputs[index]

        return output

    def _note_origins(self, output: Tensor, values: list[Any]) -> None:
        scope = self._variables.scope
        scope.numbers.add_if_number(output, values)
        for variable in [x for x in values if isinstance(x, Variable)]:
            scope.copies.add_read(variable, output, self._copy_refusal("Variable"))

    def _copy_refusal(self, kind: str) -> ConversionError:
        return self._variables.refusal(
            self._site,
            f"a branch on a tensor chooses a {kind} that is changed later, but can only copy it",
            "Make the change inside the branches, or choose after the change.",
        )

    def _negated(self) -> Tensor:
        if self._negation is None:
            self._negation = call("LogicalNot", self._predicate)
        return self._negation

    def _as_tensors(self, a: Any, b: Any, used: list[Any]) -> list[Tensor]:
        if not all(map(is_convertible, used)):
            raise _MismatchError
        self._variables.scope.numbers.settle(a, b)
        typed = [x for x in used if hasattr(x, "dtype")]
        typed.sort(key=lambda x: not isinstance(x.dtype, dtypes.DType))
        widest = max(used, key=lambda x: (type(x) is complex, type(x) is float, type(x) is int))
        dtype = dtypes.as_dtype(typed[0].dtype).base if typed else as_tensor(widest).dtype
        tensors = []
        for arm, value in zip(self._arms, (a, b), strict=True):
            with arm.as_default():
                tensors.append(
                    filler_like(used[0]) if value is _UNUSED else as_tensor(value, dtype)
                )
        if any(tensor.dtype.base is not dtype for tensor in tensors):
            raise _MismatchError
        return tensors


def _repeat_side_effect(slot: Slot, old: Any, new: Any) -> None:
    """Both arms added to one log or counter, and what the first added was taken back."""
    if type(slot) is Item and old is MISSING and not isinstance(slot.owner, dict):
        slot.owner.insert(slot.key, new)
    elif type(old) is type(new) is int and type(slot) is not Contents and type(slot.get()) is int:
        slot.set(slot.get() + new - old)
