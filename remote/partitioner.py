"""Partitions a placed body by task, with sends and receives between the partitions.

A branch or a loop that spans tasks becomes a step in the partition of each. The task that computes
its predicate sends it to the others, so the client takes no part in the iterations.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ..graph.body import Body
from ..graph.branching import CASES, LOOPS
from ..graph.liveness import Liveness
from ..graph.operation import GraphTensor, Operation
from ..schemas import dtypes
from ..schemas.errors import InvalidArgumentError
from .assignment import ANYWHERE, DeviceAssignment, changing_positions, inner_bodies
from .ordering import EARLIER, END, ControlDependencies, LogicalTime, Scheduler
from .partitions import (
    Branch,
    Constant,
    LivenessGuard,
    Loop,
    Move,
    Partition,
    PartitionStep,
    Port,
    Receive,
    Send,
    with_frees,
)
from .server_def import task_of
from .stages import Dependency, Slots, StageMaker

Steps: TypeAlias = dict[str, list[PartitionStep]]
"""By task."""
_RECEIVING, _COMPUTING, _SENDING = range(3)


class _Need(NamedTuple):
    source: Dependency
    task: str
    time: LogicalTime = END


def split(
    body: Body,
    assignment: DeviceAssignment,
    default: str,
    collector: str | None,
    labels: Sequence[str],
) -> tuple[dict[str, Partition], dict[int, int]]:
    """Return each task's partition, and the input position of each result that is an input.

    Results go to the device `collector`. With none, each stays where it is produced.
    """
    slots = Slots(assignment)
    block = _Block(body, slots)
    results: dict[str, list[Port]] = collections.defaultdict(list)
    positions = {tensor: index for index, tensor in enumerate(body.inputs)}
    passed_on, needs = {}, []
    for index, tensor in enumerate(body.outputs):
        if (root := assignment.root_of(tensor)) in positions:
            passed_on[index] = positions[root]
            continue
        device = collector or assignment.home_of(tensor) or default
        needs.append(_Need(source := slots.source(tensor, device), task_of(device)))
        port = Port(index, slots.of(source.key), device, tensor.dtype.base, labels[index])
        results[task_of(device)].append(port)
    block.finish(needs)
    inputs: dict[str, list[Port]] = collections.defaultdict(list)
    for source, task, _ in block.outer_needs:
        assert source.tensor is not None
        slot, dtype = slots.of(source.key), source.tensor.dtype
        inputs[task].append(Port(positions[source.tensor], slot, source.device or task, dtype))
    return {
        task: Partition(
            inputs[task],
            with_frees(steps, [port.slot for port in results[task]]),
            results[task],
        )
        for task, steps in block.steps.items()
    }, passed_on


class _Block:
    """Builds the steps of one body. Values from enclosing bodies are listed in `outer_needs`."""

    def __init__(self, body: Body, slots: Slots, state: Iterable[GraphTensor] = ()) -> None:
        self.steps: Steps = collections.defaultdict(list)
        self.outer_needs: list[_Need] = []
        self._slots, self._assignment = slots, slots.assignment
        operations = body.operations()
        self._liveness, self._waits = (
            Liveness(operations),
            ControlDependencies(operations, self._assignment),
        )
        self._stages = StageMaker(body, operations, self._liveness, slots)
        self._own: set[Hashable] = {
            *operations,
            *state,
            *(x for y in operations for x in y.outputs),
        }
        self._present: set[tuple[Hashable, str]] = set()
        self._pending: list[Operation] = []
        for op in operations:
            if op in self._assignment.distributed:
                self._add_distributed(op)
            elif op not in self._assignment.deviceless:
                self._pending.append(op)

    def finish(self, needs: Sequence[_Need], reports: Sequence[_Need] = ()) -> None:
        """Schedule the pending operations, and then send each value in `needs` to its task.

        Each of `reports` signals to its task that the device of its source has finished them.
        """
        operations, self._pending = self._pending, []
        scheduler, needs = Scheduler(), list(needs)
        for op in operations:
            sources = self._sources(op, op.device)
            time = scheduler.add(op, [(source.op, source.device) for source in sources])
            needs += [_Need(x, task_of(op.device), time) for x in sources if not x.is_constant]
        times = scheduler.times
        last = {op.device: op for op in sorted(operations, key=times.__getitem__)}
        for source, task, _ in reports:
            needs.append(_Need(source._replace(op=last.get(source.device, source.op)), task))
        events = self._messages(needs, times)
        for op in operations:
            events[task_of(op.device)].append((times[op], _COMPUTING, op.device, op))
        for task, entries in events.items():
            entries.sort(key=lambda entry: entry[:3])
            for device, run in itertools.groupby(entries, key=lambda entry: entry[2]):
                items = [entry[3] for entry in run]
                self.steps[task] += [self._stages.make(device, items)] if device else items  # type: ignore[arg-type]

    def _sources(self, op: Operation, device: str) -> list[Dependency]:
        sources = [self._slots.source(tensor, device) for tensor in op.inputs]
        return sources + self._control_sources(op)

    def _control_sources(self, op: Operation) -> list[Dependency]:
        maybe_dead_inputs = [x for x in op.control_inputs if self._liveness.of(x)]
        waits = self._waits.of(op)
        return [Dependency(x, x, x.device) for x in maybe_dead_inputs] + [
            Dependency(None, *x) for x in waits
        ]

    def _messages(
        self, needs: Sequence[_Need], times: dict[Operation, LogicalTime]
    ) -> dict[str, list[tuple[LogicalTime, int, str, Operation | PartitionStep]]]:
        """Make the sends and receives: one message for each sender, receiver and time."""
        events: dict[str, list[tuple[LogicalTime, int, str, Operation | PartitionStep]]]
        events = collections.defaultdict(list)
        messages: dict[tuple[str, LogicalTime, str], Send] = {}
        signalled: dict[tuple[str, str], LogicalTime] = {}
        for need in sorted(needs, key=lambda x: (x.time, x.source.key is None)):
            source, task, time = need
            events[task] += []
            if source.key is not None and not self._is_to_be_sent(need, events[task]):
                continue
            origin, made = task_of(source.device), times.get(source.op, EARLIER)
            is_known = (origin, task) in signalled and signalled[origin, task] >= made
            if origin == task or (source.key is None and is_known):
                continue
            if (origin, made, task) not in messages:
                messages[origin, made, task] = send = Send(task, self._slots.fresh(), [], set())
                events[origin].append((made, _SENDING, "", send))
                events[task].append((time, _RECEIVING, "", Receive(send.number, send.slots)))
                signalled[origin, task] = max(made, signalled.get((origin, task), made))
            if source.key is not None:
                self._add_to_send(source, messages[origin, made, task])
        return events

    def _is_to_be_sent(
        self, need: _Need, events: list[tuple[LogicalTime, int, str, Operation | PartitionStep]]
    ) -> bool:
        """False if the task has the value, can make it, or gets it before this body starts."""
        source, task, time = need
        if (source.key, task) in self._present:
            return False
        self._present.add((source.key, task))
        if source.is_constant:
            constant = Constant(self._slots.of(source.key), source.op.attrs["value"])
            events.append((time, _RECEIVING, "", constant))
        elif source.key not in self._own:
            self.outer_needs.append(need._replace(time=END))
        return not source.is_constant and source.key in self._own

    def _add_to_send(self, source: Dependency, send: Send) -> None:
        slot = self._slots.of(source.key)
        send.slots.append(slot)
        if source.tensor is not None and source.tensor.dtype is dtypes.resource:
            if not source.is_for_liveness:
                raise InvalidArgumentError(
                    f"the resource {source.tensor.name!r} cannot leave {task_of(source.device)}, "
                    f"but is needed on {send.task or 'the client'}"
                )
            send.handles.add(slot)

    def _add_distributed(self, op: Operation) -> None:
        devices = self._assignment.distributed[op]
        tasks = list(dict.fromkeys(map(task_of, devices)))
        steps, needs = (self._loop if op.type in LOOPS else self._branch)(op, tasks)
        maybe_dead_inputs = [
            self._slots.source(x, op.device)._replace(is_for_liveness=True)
            for x in op.inputs
            if self._liveness.of(x)
        ]
        controls = self._control_sources(op)
        self.finish(
            [*needs, *(_Need(x, task) for x in (*maybe_dead_inputs, *controls) for task in tasks)]
        )
        if guards := [
            self._slots.of(x.key) for x in (*maybe_dead_inputs, *controls) if x.key is not None
        ]:
            outputs, ran = [self._slots.of(x) for x in op.outputs], self._slots.of(op)
            steps = {task: [LivenessGuard(guards, steps[task], outputs, ran)] for task in tasks}
        for task in tasks:
            self.steps[task] += steps[task]

    def _branch(self, op: Operation, tasks: Sequence[str]) -> tuple[Steps, list[_Need]]:
        selector = self._slots.source(op.inputs[0], op.device)
        needs = [_Need(selector, task) for task in tasks]
        blocks = []
        for body in inner_bodies(op):
            blocks.append(block := _Block(body, self._slots))
            block.finish_into(op.outputs, body.outputs)
            needs += block.outer_needs
        slot, is_case = self._slots.of(selector.key), op.type in CASES
        return {x: [Branch(slot, is_case, [y.steps[x] for y in blocks])] for x in tasks}, needs

    def _loop(self, op: Operation, tasks: Sequence[str]) -> tuple[Steps, list[_Need]]:
        cond, body = inner_bodies(op)
        changing = changing_positions(op)
        state = [op.outputs[index] for index in changing]
        test, step = _Block(cond, self._slots, state), _Block(body, self._slots, state)
        condition = self._slots.source(cond.outputs[0], op.device)
        writers = test._waits.writing_devices()
        test.finish([_Need(condition, task) for task in tasks], _reports(op, writers, tasks))
        # No task runs ahead of the others, or their messages would pile up.
        leaders = [task_of(x) for x in (condition.device or op.device, *writers)]
        reports = _reports(op, self._assignment.distributed[op], leaders)
        step.finish_into(state, [body.outputs[index] for index in changing], reports)
        kept = [x for x in op.outputs if x not in self._assignment.aliases]
        needs, steps = self._moves(kept, [op.inputs[x.index] for x in kept])
        for task in tasks:
            slot = self._slots.of(condition.key)
            steps[task].append(Loop(test.steps[task], slot, step.steps[task]))
        return steps, [*needs, *test.outer_needs, *step.outer_needs]

    def finish_into(
        self,
        targets: Sequence[GraphTensor],
        results: Sequence[GraphTensor],
        reports: Sequence[_Need] = (),
    ) -> None:
        """Schedule the rest, and make each result the value of a tensor of the outer body."""
        needs, moves = self._moves(targets, results)
        self.finish(needs, reports)
        for task, steps in moves.items():
            self.steps[task] += steps

    def _moves(
        self, targets: Sequence[GraphTensor], values: Sequence[GraphTensor]
    ) -> tuple[list[_Need], Steps]:
        needs = []
        moves: dict[str, Move] = collections.defaultdict(lambda: Move([], []))
        for target, value in zip(targets, values, strict=True):
            home = self._assignment.home_of(target)
            assert home != ANYWHERE
            needs.append(need := _Need(self._slots.source(value, home), task_of(home)))
            moves[need.task].targets.append(self._slots.of(target))
            moves[need.task].sources.append(self._slots.of(need.source.key))
        return needs, collections.defaultdict(list, {task: [x] for task, x in moves.items()})


def _reports(op: Operation, devices: Sequence[str], tasks: Sequence[str]) -> list[_Need]:
    return [_Need(Dependency(None, op, device), task) for device in devices for task in tasks]
