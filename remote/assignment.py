"""Inlines a body's calls into a private copy, and assigns a device to each operation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..function.compiling import requested_options
from ..function.functionalize.loops import functionalize_loops
from ..function.inlining import Inliner, unchanged_positions
from ..function.writing import PreparedFunction
from ..graph.body import Body
from ..graph.branching import BRANCHES, LOOPS
from ..graph.liveness import Liveness
from ..graph.operation import GraphTensor, Operation
from ..graph.order import MERGES, SWITCHES
from ..graph.rewrites.draft import Controls, Copied, Draft, Node, Options, joined
from ..graph.rewrites.simplify import Simplifier, Walk
from ..graph.rewrites.simplify_passes import (
    ALL_NODES,
    CALL_NODES,
    Pass,
    eliminate_common_subexpressions,
)
from ..opdefs import registry
from ..opdefs.binding import Binding, bind_node
from ..opdefs.effects import effects_of
from ..opdefs.facts import Fact
from ..opdefs.families.basic import IDENTITIES
from ..schemas import dtypes
from ..schemas.errors import Error, UnimplementedError
from ..session.placer import DeviceRequest, Placer
from .server_def import task_of

ANYWHERE = ""
"""The home of constants and of the caller's inputs, which can be sent to any task up front."""
PACKED = "packed"
_FOLLOWING = frozenset({*IDENTITIES, "NoOp", *SWITCHES, *MERGES})
"""Unless one of these asks for a device, it goes where its input is."""


class DeviceAssignment:
    """The device of each operation and tensor. `place` sets each `op.device` to a full name."""

    def __init__(
        self, placer: Placer, default: str, pinned: Mapping[str, str] | None = None
    ) -> None:
        """`pinned` places top-level nodes, by name."""
        self.homes: dict[GraphTensor, str] = {}
        self.aliases: dict[GraphTensor, GraphTensor] = {}
        """Tensors that are aliases of others, as the inputs of a branch are."""
        self.deviceless: set[Operation] = set()
        """Operations that need no device: constants, and those that forward values or edges."""
        self.distributed: dict[Operation, list[str]] = {}
        """The branches and loops that are split, each with the devices that take part."""
        self.pinned, self.enclosing, self.followers = pinned or {}, [default], set[Operation]()
        self._placer = placer

    def place(self, body: Body, homes: Sequence[str], facts: Sequence[Fact]) -> Body:
        flat = _Flattener(self).flatten(body, facts)
        self.homes.update(zip(flat.inputs, homes, strict=True))
        self._place_all(flat)
        return flat

    def granted(self, op: Operation) -> str | None:
        """The device that a node asks for, inside the call that is being copied."""
        request = DeviceRequest.of(op, is_hint=True)  # Firm requests have been checked.
        return next(iter(self._placer.candidates(request, self.enclosing[-1])), None)

    def root_of(self, tensor: GraphTensor) -> GraphTensor:
        while tensor in self.aliases:
            tensor = self.aliases[tensor]
        return tensor

    def home_of(self, tensor: GraphTensor) -> str:
        return self.homes.get(self.root_of(tensor), ANYWHERE)

    def _place_all(self, body: Body) -> list[str]:
        """Place a body's operations, and return the devices that they use."""
        operations = body.operations()
        liveness = Liveness(operations)
        used: list[str] = []
        reads: dict[tuple[GraphTensor, Controls], GraphTensor] = {}
        for op in operations:
            _check_constant(op)
            if not liveness.of(op) and self._needs_no_device(op):
                self.deviceless.add(op)
                self.aliases.update(zip(op.outputs, op.inputs, strict=False))
                continue
            if bodies := inner_bodies(op):
                self._place_control_flow(op, bodies)
                if op.type in LOOPS and op in self.distributed:
                    self._pass_on_invariants(op, may_be_dead=bool(liveness.of(op)))
            else:
                op.device = self._device_for(op)
            for tensor in op.outputs:
                self.homes.setdefault(tensor, op.device)
            used += self.distributed.get(op, [op.device])
            used += self._read_refs_at_home(op, reads)
        return list(dict.fromkeys(used))

    def _needs_no_device(self, op: Operation) -> bool:
        if op.defect or op.type in ("Const", "NoOp"):
            return not op.defect
        is_passing = op.type in IDENTITIES and (op in self.followers or _is_handle(op.inputs[0]))
        return is_passing and self.home_of(op.inputs[0]) in (ANYWHERE, PACKED)

    def _homes_of(self, tensors: Sequence[GraphTensor]) -> list[str]:
        return [home for home in map(self.home_of, tensors) if home not in (ANYWHERE, PACKED)]

    def _device_for(self, op: Operation) -> str:
        pairs = zip(op.inputs, op.binding.input_dtypes, strict=False)
        bound = self._homes_of([x for x, y in pairs if y.is_ref or x.dtype is dtypes.resource])
        if op.binding.functions and not op.defect:
            bound += self._placer.requested_inside(
                op.binding.functions, op.graph.library, op.device
            )
            if len(tasks := dict.fromkeys(map(task_of, bound))) > 1:
                raise op.failure(
                    UnimplementedError(
                        f"must run on one task, but needs {' and '.join(tasks)}",
                        hint="A call cannot be split if it is recursive, is compiled as a whole or "
                        "lies behind a Switch. Nor can an Enter/Exit loop of an unusual form.",
                    )
                )
        if not bound and (op in self.followers or not op.device):
            bound = self._homes_of(op.inputs) or [x.device for x in op.control_inputs if x.device]
        return bound[0] if bound else op.device or self.enclosing[0]

    def _place_control_flow(self, op: Operation, bodies: Sequence[Body]) -> None:
        is_loop = op.type in LOOPS
        changing = changing_positions(op) if is_loop else []
        for body in bodies:
            arguments = op.inputs if is_loop else op.inputs[1:]
            self.aliases.update(zip(body.inputs, arguments, strict=True))
            self.aliases.update({body.inputs[index]: op.outputs[index] for index in changing})
        for index in changing:
            if _is_handle(op.inputs[index]):
                self.homes[op.outputs[index]] = self.home_of(op.inputs[index])
        used = [device for body in bodies for device in self._place_all(body)]
        used += self._homes_of([x for x in op.inputs if x.dtype is dtypes.resource])
        results = bodies[1:] if is_loop else bodies
        is_packed = PACKED in map(self.home_of, op.inputs)
        if len(set(used if is_packed else map(task_of, used))) <= 1:
            op.device = used[0] if used and op.device not in used else op.device
            return
        for index in changing if is_loop else range(len(op.outputs)):
            homes = self._homes_of([body.outputs[index] for body in results]) or used
            used.append(self.homes.setdefault(op.outputs[index], homes[0]))
        op.device, self.distributed[op] = used[0], list(dict.fromkeys(used))

    def _pass_on_invariants(self, loop: Operation, *, may_be_dead: bool) -> None:
        """Alias loop invariants to their inputs, unless they must be dead when the loop is."""
        for index in unchanged_positions(inner_bodies(loop)[1]):
            home = self.home_of(loop.inputs[index])
            if home == PACKED or not may_be_dead:
                self.aliases[loop.outputs[index]] = loop.inputs[index]
            elif _is_handle(loop.inputs[index]):
                self.homes[loop.outputs[index]] = home

    def _read_refs_at_home(
        self, op: Operation, reads: dict[tuple[GraphTensor, Controls], GraphTensor]
    ) -> list[str]:
        """Insert a read on a ref's own task, timed as its remote consumer would read it."""
        inputs, used = list(op.inputs), []
        for index, tensor in enumerate(inputs):
            home = self.home_of(tensor)
            if tensor.dtype.is_ref and (
                op in self.distributed or task_of(home) != task_of(op.device)
            ):
                key = tensor, op.control_inputs
                if key not in reads:
                    name = op.graph.nodes.free_name(f"{tensor.op.name}/read")
                    facts = [Fact(tensor.dtype.base, tensor.fact.shape)]
                    read = Operation(
                        op.graph, name, _identity(tensor), (tensor,), facts, key[1], home
                    )
                    op.graph.nodes.add(read)
                    reads[key], self.homes[read.outputs[0]] = read.outputs[0], home
                inputs[index] = reads[key]
                used.append(home)
        if used:
            op.graph.nodes.rewire(op, tuple(inputs), op.control_inputs)
        return used


def inner_bodies(op: Operation) -> list[Body]:
    """The branches, or the condition and the body, if they are this node's own copies."""
    if op.defect or op.type not in BRANCHES | LOOPS:
        return []
    definitions = [function.definition for function in op.binding.functions]
    is_own = all(isinstance(x, PreparedFunction) for x in definitions)
    return [x.body for x in definitions] if is_own else []


def changing_positions(loop: Operation) -> list[int]:
    unchanged = set(unchanged_positions(inner_bodies(loop)[1]))
    return [index for index in range(len(loop.inputs)) if index not in unchanged]


class _Flattener:
    """Inlines calls, giving each node the device that it asks for, or else that of its call."""

    def __init__(self, assignment: DeviceAssignment) -> None:
        self._assignment = assignment
        self._inliner = Inliner(
            prepare=lambda _, body: functionalize_loops(body),
            keeps_call=lambda function: requested_options(function) is not None,
            keeps_gradients=False,
        )

    def flatten(self, body: Body, facts: Sequence[Fact]) -> Body:
        passes = (
            Pass(self._inline_on_device, CALL_NODES),
            Pass(self._keep_transfers, IDENTITIES),
            Pass(self._reuse_on_same_device, ALL_NODES),
        )
        simplifier = Simplifier(Options(fold=False, on_place=self._assign_device), passes)
        return simplifier.simplify(functionalize_loops(body), facts)

    def _inline_on_device(self, copy: Simplifier, node: Node) -> Walk:
        """Inline so that later nodes wait only for the call's effects, and calls can overlap."""
        enclosing = self._assignment.enclosing
        enclosing.append(self._device_of(node.source))
        try:
            outputs, done = yield copy.copy_call(node, self._inliner.passes)
        finally:
            enclosing.pop()
        results = {tensor.op for tensor in outputs if not copy.liveness.of(tensor)}
        effects = [
            x
            for x in done
            if x not in results or x.defect or x.binding.functions or effects_of(x.binding.spec)
        ]
        return Copied(outputs, joined(node.controls, effects))

    def _keep_transfers(self, draft: Draft, node: Node) -> Copied | None:
        """Keep an Identity that asks for a device, since that is how a transfer is requested."""
        if not self._asked_by(node.source):
            return None
        return draft.add(node._replace(binding=_identity(node.inputs[0])))

    def _reuse_on_same_device(self, draft: Draft, node: Node) -> Copied:
        """Eliminate a common subexpression, unless the earlier node is on another device."""
        copied = eliminate_common_subexpressions(draft, node)
        if all(op.device == self._device_of(node.source) for op in copied.done or ()):
            return copied
        return draft.emit_with(node, [tensor.fact.without_value() for tensor in copied.outputs])

    def _assign_device(self, op: Operation, source: Operation) -> None:
        op.device = self._device_of(source)
        if op.type in _FOLLOWING and not (source.type in _FOLLOWING and self._asked_by(source)):
            self._assignment.followers.add(op)

    def _asked_by(self, op: Operation) -> str | None:
        assignment = self._assignment
        pinned = None if self._inliner.active else assignment.pinned.get(op.name)
        return pinned or assignment.granted(op)

    def _device_of(self, op: Operation) -> str:
        return self._asked_by(op) or self._assignment.enclosing[-1]


def _check_constant(op: Operation) -> None:
    """Decode a constant now, while an error can still name its node."""
    if op.type == "Const" and not op.defect:
        try:
            _ = op.attrs["value"].array
        except Error as error:
            raise op.failure(error) from None


def _is_handle(tensor: GraphTensor) -> bool:
    return tensor.dtype is dtypes.resource


def _identity(tensor: GraphTensor) -> Binding:
    return bind_node(registry.get_spec("Identity"), {"T": tensor.dtype.base})
