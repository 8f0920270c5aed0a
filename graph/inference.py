"""Incremental shape inference: bring facts up to date after an edit.

A fact may hold more than inference gave it: a `set_shape`, a file's `_output_shapes`, or the
shapes that a function was traced for. That still holds after an edit, unless the edit may have
changed the shapes that the node sees at run time. Such a node is called reshaped here.

Only the nodes whose facts may change are visited.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ..opdefs.binding import Binding, bind_node
from ..opdefs.facts import Fact
from ..opdefs.failures import INPUT_FAULTS
from ..opdefs.rules import infer
from ..schemas import dtypes, protos
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.messages import as_message
from ..schemas.providers import provider
from ..schemas.shapes import UNKNOWN
from .branching import BRANCHES, CALLS, LOOPS
from .library import SHAPE_HINT, functions_named_by
from .order import is_back_edge, reaches, sources_of
from .records import by_function_name
from .versions import has_ambiguous_shape

if TYPE_CHECKING:
    from .graph import Graph
    from .operation import GraphTensor, Operation


def infer_node(op: Operation, binding: Binding, inputs: Sequence[GraphTensor]) -> list[Fact]:
    """The facts that a node would have with this binding and these inputs."""
    if has_ambiguous_shape(binding, op.graph.versions.producer):
        return unknown_facts(binding.output_dtypes)
    given = [Fact(x.dtype, UNKNOWN) if is_back_edge(x.op, op) else x.fact for x in inputs]
    return infer(binding, given)


def unknown_facts(types: Iterable[dtypes.DType]) -> list[Fact]:
    return [Fact(dtype, UNKNOWN) for dtype in types]


def refines(new: Fact, old: Fact) -> bool:
    """Whether `new` implies all that `old` says of the shape and the contents."""
    if not new.shape.is_compatible_with(old.shape) or new.shape.merge_with(old.shape) != new.shape:
        return False
    return not old.contents or (
        len(new.contents) == len(old.contents)
        and all(
            a.dtype is b.dtype and refines(a, b)
            for a, b in zip(new.contents, old.contents, strict=True)
        )
    )


def shown_fact(tensor: GraphTensor) -> Fact:
    """Its fact, with the shape that a file claims for it."""
    return Fact(tensor.dtype, tensor.shape, tensor.fact.contents)


def may_set_shapes(tensor: GraphTensor, reader: Operation) -> bool:
    """Whether the reader may take the tensor's value as sizes or axes."""
    is_index = tensor.dtype.is_integer and tensor.dtype is not reader.binding.attrs.get("T")
    return is_index or tensor.fact.value_was_wanted


def update_facts(edited: Iterable[Operation], reshaped: Iterable[Operation] = ()) -> None:
    """Infer these nodes again, and then every node whose inputs' facts have changed.

    A node that no longer fits its inputs gets unknown facts, and fails in any run that needs it.
    """
    _Worklist(edited, reshaped).run()


def update_callers(graph: Graph, name: str) -> None:
    """Follow a change in what the function `name` is."""
    library = graph.library
    callers = [op for op in graph if name in library.reachable(functions_named_by(op))]
    for op in callers:
        if op.type == name and name in library and (not op.defect or is_well_connected(op)):
            rebind(op)
    update_facts(callers, callers)


def rebind(op: Operation) -> None:
    """Give a node the signature that its type has now, or else a defect."""
    try:
        binding = bind_node(op.graph.library.get_spec(op.type), op.binding.attrs)
        assume_types(op.inputs, binding)
        binding.check_inputs([tensor.dtype for tensor in op.inputs])
        for tensor in op.outputs:
            given = binding.output_dtypes[tensor.index : tensor.index + 1]
            fits = given and tensor.dtype in (dtypes.invalid, given[0], given[0].base)
            if tensor.consumers and not fits:
                raise InvalidArgumentError(
                    f"gives {list(binding.output_dtypes)}, but output {tensor.index} is read as "
                    f"{tensor.dtype}"
                )
    except Error as error:
        op.defect = error
        return
    op.binding, op.defect = binding, None
    op.set_output_types(binding.output_dtypes)


def is_well_connected(op: Operation) -> bool:
    """Whether all that a node reads is in its graph, and does not depend on it."""
    held, sources = op.graph.nodes.by_name, sources_of(op)
    return all(held.get(x.name) is x for x in sources) and not any(
        reaches(x, op) for x in sources if not is_back_edge(x, op)
    )


def assume_types(inputs: Sequence[GraphTensor | None], binding: Binding) -> None:
    """Give the outputs of an unknown op the dtypes that its consumers expect."""
    for tensor, dtype in zip(inputs, binding.input_dtypes, strict=False):
        if tensor is not None and tensor.dtype is dtypes.invalid:
            tensor.dtype = tensor.fact.dtype = dtype


class _Worklist:
    def __init__(self, edited: Iterable[Operation], reshaped: Iterable[Operation]) -> None:
        self._reshaped = set(reshaped)
        self._heap: list[tuple[int, int, Operation]] = []
        self._queued: set[Operation] = set()
        for op in edited:
            self._push(op)

    def run(self) -> None:
        while self._heap:
            op = heapq.heappop(self._heap)[-1]
            self._queued.remove(op)
            facts = self._inferred(op)
            is_reshaped = op in self._reshaped
            for tensor, fact in zip(op.outputs, facts, strict=True):
                self._update(tensor, fact, is_reshaped)
            if is_reshaped:
                _drop_hints(op)

    def _push(self, op: Operation) -> None:
        if op not in self._queued:
            self._queued.add(op)
            heapq.heappush(self._heap, (op.graph.nodes.rank(op), id(op), op))

    def _inferred(self, op: Operation) -> Sequence[Fact]:
        facts: Sequence[Fact] | None
        if op not in self._reshaped:
            facts = try_infer(op)
            pairs = zip(op.outputs, facts or (), strict=False)
            if facts is not None and all(x.shape.is_compatible_with(y.shape) for x, y in pairs):
                return facts
            if not op.defect:
                self._reshaped.add(op)
        has_functions = op.binding.functions or op.binding.spec.is_function
        facts = _generalize_call(op) if has_functions and not op.defect else try_infer(op)
        return unknown_facts(x.dtype for x in op.outputs) if facts is None else facts

    def _update(self, tensor: GraphTensor, new: Fact, is_reshaped: bool) -> None:
        old = tensor.fact
        if is_reshaped:
            is_reshaped = not (_is_complete(new) and refines(shown_fact(tensor), new))
        else:
            new.shape = new.shape.merge_with(old.shape)
            new.contents = new.contents if refines(new, old) else old.contents
        is_changed = not (new.dtype is old.dtype and refines(new, old) and refines(old, new))
        is_changed |= (new.origin is None) != (old.origin is None)
        has_value = new.origin is not None or old.origin is not None
        for reader in tensor.consumers:
            sets_shapes = has_value and may_set_shapes(tensor, reader)
            if (is_reshaped or sets_shapes) and reader not in self._reshaped:
                self._reshaped.add(reader)
                self._push(reader)
            elif is_back_edge(tensor.op, reader) or reader.defect:
                continue  # It takes nothing from this fact, and may close a cycle.
            elif is_changed or sets_shapes or (has_value and _was_evaluated(reader)):
                self._push(reader)
        if is_changed:
            tensor.fact, tensor.dtype = new, new.dtype
        else:
            # Readers that are not visited work out their values from this same object.
            old.origin, old.partial, old.value_was_dropped = new.origin, None, False


def try_infer(op: Operation) -> list[Fact] | None:
    """The node's facts by its shape rule, or None if it is defective or misfits its inputs."""
    try:
        return None if op.defect else infer_node(op, op.binding, op.inputs)
    except INPUT_FAULTS:
        return None


def _is_complete(fact: Fact) -> bool:
    has_contents = bool(fact.contents) or not fact.dtype.is_handle
    return fact.shape.is_fully_defined and has_contents and all(map(_is_complete, fact.contents))


def _was_evaluated(op: Operation) -> bool:
    facts = (tensor.fact for tensor in op.outputs)
    return any(x.partial is not None or x.value_was_dropped or x.value_was_wanted for x in facts)


def _generalize_call(op: Operation) -> Sequence[Fact] | None:
    """Drop the shapes that a node's functions were made for, and infer through their bodies."""
    library, spec = op.graph.library, op.binding.spec
    library.forget_shapes(functions_named_by(op))
    op.binding = Binding(spec, by_function_name(op.binding.attrs))
    if not (spec.is_function or spec.name in CALLS | BRANCHES | LOOPS):
        return try_infer(op)
    facts: Sequence[Fact] = provider("infer_call")(op)
    shapes = tuple(fact.shape for fact in facts)
    if spec.name in BRANCHES | LOOPS and shapes != op.binding.attrs["output_shapes"]:
        op.binding = Binding(spec, {**op.binding.attrs, "output_shapes": shapes})
        op.graph.nodes.note_edit(op)
    return facts


def _drop_hints(op: Operation) -> None:
    for tensor in op.outputs:
        tensor.shape_hint = None
    if SHAPE_HINT in op.binding.attrs:
        attrs = {name: x for name, x in op.binding.attrs.items() if name != SHAPE_HINT}
        op.binding = bind_node(op.binding.spec, attrs)
    if op.source is not None and SHAPE_HINT in op.source.attr:
        op.source = as_message(protos.NodeDef, op.source)  # Other graphs may share it.
        del op.source.attr[SHAPE_HINT]
