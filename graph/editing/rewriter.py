"""Replace nodes of a private graph, keeping their names, control edges, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...schemas import dtypes
from ...schemas.attrs import Attrs
from ...schemas.errors import Error, InvalidArgumentError
from ...schemas.tensors import Literal
from ..builder import add_constant
from ..graph import Graph
from ..operation import GraphTensor, Operation
from ..order import SWITCHES, sources_of
from .regions import Regions, is_unread


class Rewriter:
    """Replaces nodes in a private graph.

    A replacement takes over the old node's name. The old one stays, for the caller to prune.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.regions = Regions(graph)
        self.ends: dict[str, None] = {}
        """The names that must survive. What they do not need may go."""

    def add(
        self,
        op_type: str,
        inputs: Sequence[Any],
        beside: Operation,
        attrs: Attrs | None = None,
        controls: Iterable[Operation] = (),
    ) -> Operation:
        """A node in the scope of `beside`, on its device, and listed where it is."""
        with self.graph.as_default(), self._scope(beside, tuple(controls)):
            op = self.graph.apply(op_type, inputs, attrs, None)
        op.serial, op.location = beside.serial, beside.location
        self.regions.add(op)
        return op

    def _scope(self, op: Operation, controls: tuple[Operation, ...] = ()) -> Any:
        return self.graph.scopes.using(prefix=f"{op.name}/", device=op.device, controls=controls)

    def rename(self, op: Operation, name: str) -> None:
        names = self.graph.nodes
        del names.by_name[op.name]
        op.name, names.by_name[name] = name, op
        names.reserve(name)

    def wait_for(self, op: Operation, controls: Iterable[Operation]) -> None:
        self.graph.nodes.rewire(
            op, op.inputs, tuple(dict.fromkeys((*op.control_inputs, *controls)))
        )

    def pivot(self, tensor: GraphTensor) -> Operation:
        """An operation that runs exactly when the tensor is live."""
        if tensor.op.type not in SWITCHES:
            return tensor.op
        plain = (x for x in tensor.consumers if x.type == "Identity" and not x.control_inputs)
        return next(plain, None) or self.add("Identity", [tensor], tensor.op)

    def redirect(
        self, old: GraphTensor, new: GraphTensor, spared: Sequence[Operation] = ()
    ) -> None:
        """Make the readers of one tensor read another."""
        for reader in [reader for reader in old.consumers if reader not in spared]:
            self.graph.nodes.redirect(reader, old, new)

    def transfer_name(self, old: Operation, new: Operation) -> None:
        """Give `new` the name and the control outputs of `old`."""
        name = old.name
        self.rename(old, self.graph.nodes.free_name(f"{name}/original"))
        self.rename(new, name)
        for waiting in old.control_outputs:
            controls = (new if source is old else source for source in waiting.control_inputs)
            self.graph.nodes.rewire(waiting, waiting.inputs, tuple(dict.fromkeys(controls)))

    def replace_node(
        self, old: Operation, new: Operation, spared: Sequence[Operation] = ()
    ) -> None:
        for before, after in zip(old.outputs, new.outputs, strict=False):
            self.redirect(before, after, (new, *spared))
        self.transfer_name(old, new)

    def detach(self, start: Operation) -> None:
        """Remove a replaced node and what only it read, so that they count as readers no more."""
        nodes, pending = self.graph.nodes, [start]
        while pending:
            op = pending.pop()
            if nodes.by_name.get(op.name) is op and op.name not in self.ends and is_unread(op):
                nodes.remove(op)
                pending += sources_of(op)

    def substitute(self, item: Operation | GraphTensor, build: Callable[[Any], Any]) -> bool:
        """Replace a node or one of its results by what `build` makes of it, unless that is None.

        The replacement runs when the node would have: after its control inputs, in its branch,
        and in its loop.
        """
        nodes = self.graph.nodes
        old = item if isinstance(item, Operation) else item.op
        replaced = old.outputs if isinstance(item, Operation) else (item,)
        mark = nodes.mark()
        with self.graph.as_default(), self._scope(old):
            proposal = build(item)
        if proposal is None or proposal is item:
            nodes.roll_back(mark)
            return False
        results = self._as_tensors(proposal, replaced, old)
        fresh = nodes.added_since(mark)[::-1]
        for op in fresh:
            op.serial, op.location = old.serial, old.location
            if not op.inputs and self.regions.loop_of(old):
                self.wait_for(op, [*map(self.pivot, old.inputs[:1]), *old.control_inputs])
            elif op.inputs and not any(tensor.op in fresh for tensor in op.inputs):
                self.wait_for(op, old.control_inputs)
            self.regions.add(op)
        head = results[0].op if results else proposal
        if head not in fresh or head.outputs[: len(results)] != tuple(results):
            head = self.identity_of(results, old)
        self._inherit_conditions(head, old)
        if old.type in SWITCHES and len(replaced) == 1:
            fresh.append(self.add("Identity", replaced, old))
            self.wait_for(head, fresh[-1:])
        if len(replaced) == len(old.outputs):
            self.replace_node(old, head, fresh)
        else:
            self.redirect(replaced[0], head.outputs[0], (head, *fresh))
        return True

    def identity_of(self, tensors: Sequence[GraphTensor], beside: Operation) -> Operation:
        if len(tensors) > 1:
            return self.add("IdentityN", [list(tensors)], beside)
        return self.add("Identity" if tensors else "NoOp", tensors, beside)

    def _inherit_conditions(self, head: Operation, old: Operation) -> None:
        liveness = self.regions.liveness
        self.wait_for(head, old.control_inputs)
        self.regions.add(head)
        for source in old.inputs:
            if (liveness.of(source) & liveness.of(old)) - liveness.of(head):
                self.wait_for(head, [self.pivot(source)])
                self.regions.add(head)

    def _as_tensors(
        self, proposal: Any, replaced: Sequence[GraphTensor], old: Operation
    ) -> list[GraphTensor]:
        if isinstance(proposal, Operation):
            proposal = proposal.outputs
        is_several = isinstance(proposal, list | tuple) and (
            not replaced or any(isinstance(item, GraphTensor) for item in proposal)
        )
        items = list(proposal) if is_several else [proposal]
        try:
            if len(items) > len(replaced) or any(x.consumers for x in replaced[len(items) :]):
                raise InvalidArgumentError(
                    f"has {len(replaced)} outputs, but its replacement has {len(items)}"
                )
            return [
                self._as_tensor(item, like) for item, like in zip(items, replaced, strict=False)
            ]
        except Error as error:
            raise old.failure(error) from None

    def _as_tensor(self, item: Any, like: GraphTensor) -> GraphTensor:
        dtype = None if like.dtype is dtypes.invalid else like.dtype.base
        if not isinstance(item, GraphTensor):
            return add_constant(self.graph, Literal.of(item, dtype), f"{like.op.name}/value")
        if item.graph is not self.graph:
            raise InvalidArgumentError(
                f"cannot be replaced by {item.name!r}, which is a tensor of another graph",
                hint="An edit works on a copy. Give the tensor's name, or reach it from the node.",
            )
        if dtype not in (None, item.dtype.base) and like.consumers:
            raise InvalidArgumentError(f"gives {dtype}, but its replacement is {item.describe()}")
        return item
