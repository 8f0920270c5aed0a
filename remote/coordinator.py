"""Runs a partitioned computation from the client, with one call to each task."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from ..eager.device_set import DeviceSet
from ..opdefs.kernels import quiet_context
from ..session.interrupts import check_interrupt, current_check
from ..session.observed import Timing
from .connection import WAIT_SECONDS, Connection, Operand, RemoteHandle, first_ready, fresh_key
from .partitions import (
    Free,
    Message,
    Partition,
    PartitionRunner,
    PartitionStep,
    Port,
    Receive,
    RunReply,
    RunRequest,
    Send,
    all_steps,
)


class _RemotePartition:
    """A worker's partition, which is sent with the first call and then cached there."""

    def __init__(
        self, partition: Partition, connection: Connection, connections: Mapping[str, Connection]
    ) -> None:
        self.partition, self.connection, self.registered = (
            partition,
            connection,
            RemoteHandle(connection, partition),
        )
        steps = list(all_steps(partition.steps))
        readers = {step.task for step in steps if isinstance(step, Send)}
        self.peers = {task: connections[task].peer for task in readers if task in connections}
        self.waits = any(isinstance(step, Receive) for step in steps)
        early = list(partition.steps)
        while early and isinstance(early[-1], Send | Free):
            early.pop()
        self.streams = any(
            isinstance(x, Send) and x.task not in connections for x in all_steps(early)
        )
        """Whether the client needs one of its messages before it finishes."""


class Coordinator:
    def __init__(
        self,
        partitions: Mapping[str, Partition],
        connections: Mapping[str, Connection],
        devices: DeviceSet,
    ) -> None:
        """The partition of a task with no connection is the client's own, and runs on `devices`."""
        self.partitions, self._devices = partitions, devices
        self._parts = {
            x: _RemotePartition(y, connections[x], connections)
            for x, y in partitions.items()
            if x in connections
        }
        self._own = next(
            (y for x, y in partitions.items() if x not in connections), Partition((), (), ())
        )
        self._prologue = _prologue_length(self._own.steps)

    def run(
        self,
        value_of: Callable[[Port, Connection | None], Any],
        timings: list[tuple[str, Timing]] | None = None,
    ) -> list[tuple[Port, Any]]:
        """Run all partitions. Inputs, from `value_of`, and results are arrays or remote handles."""
        call = _Run(self._parts, value_of, timings is not None)
        own, context = self._own, quiet_context()
        context.run(current_check.set, call.checking(current_check.get()))
        runner = PartitionRunner(self._devices, call.receive, timings is not None)

        def run_steps() -> None:
            inputs = [value_of(port, None) for port in own.inputs]
            call.start(list(runner.run(own._replace(steps=own.steps[: self._prologue]), inputs)))
            for message in runner.run_steps(own.steps[self._prologue :]):
                call.deliver(message)
            call.finish()

        try:
            context.run(run_steps)
        except BaseException:
            call.cancel()
            raise
        if timings is not None:
            timings += runner.timings + call.timings
        return [*zip(own.results, runner.results(own), strict=True), *call.results]


class _Run:
    def __init__(
        self,
        parts: Mapping[str, _RemotePartition],
        value_of: Callable[[Port, Connection | None], Any],
        is_traced: bool,
    ) -> None:
        self.number, self._parts = fresh_key(), parts
        self._value_of, self._is_traced = value_of, is_traced
        self._unfinished: dict[
            Any, tuple[_RemotePartition, list[RemoteHandle], list[RemoteHandle]]
        ] = {}
        """By Ray's reference or stream: the partition, the handles sent to it, and its results."""
        self._awaited: dict[Any, Connection] = {}
        """Those, and acknowledgements of messages: a lost one would leave its receiver waiting."""
        self._messages: dict[Hashable, Sequence[Any]] = {}
        self._next_poll = 0.0
        self.results: list[tuple[Port, RemoteHandle]] = []
        self.timings: list[tuple[str, Timing]] = []

    def start(self, messages: Iterable[Message]) -> None:
        for task, part in self._parts.items():
            values = [self._value_of(port, part.connection) for port in part.partition.inputs]
            results = [RemoteHandle(part.connection) for _ in part.partition.results]
            request = RunRequest(
                self.number,
                part.registered.operand(),
                [x.operand() if isinstance(x, RemoteHandle) else Operand(None, x) for x in values],
                [message for message in messages if message.task == task],
                part.peers,
                [held.key for held in results],
                part.waits,
                self._is_traced,
            )
            method = ("stream", "share_in_steps") if part.streams else ("work", "share")
            sent = [part.registered, *(x for x in values if isinstance(x, RemoteHandle))]
            source = part.connection.send(*method, request)
            self._unfinished[source], self._awaited[source] = (part, sent, results), part.connection

    def deliver(self, message: Message) -> None:
        connection = self._parts[message.task].connection
        self._awaited[connection.send("control", "deliver", self.number, message)] = connection

    def checking(self, outer: Callable[[], None] | None) -> Callable[[], None]:
        """An interrupt check that also stops the client's own partition when a worker fails."""

        def check() -> None:
            if outer:
                outer()
            if self._unfinished and time.monotonic() > self._next_poll:
                self._process_reply(0)

        return check

    def receive(self, label: Hashable) -> Sequence[Any]:
        self._wait_until(lambda: label in self._messages)
        return self._messages.pop(label)

    def finish(self) -> None:
        self._wait_until(lambda: not self._unfinished)

    def cancel(self) -> None:
        for part in self._parts.values():  # One that has not started may still get messages.
            part.connection.notify("cancel", self.number)

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self._process_reply(WAIT_SECONDS)
            check_interrupt()

    def _process_reply(self, timeout: float) -> None:
        """Process one reply, if one comes in time. The first failure is raised from here."""
        for source in first_ready(self._awaited, timeout):
            connection = self._awaited[source]
            if source not in self._unfinished:
                self._awaited.pop(source).result(source)
            elif self._unfinished[source][0].streams:
                self._take(source, connection.result(next(source)))
            else:
                for item in connection.result(source):
                    self._take(source, item)
        self._next_poll = time.monotonic() + WAIT_SECONDS

    def _take(self, source: Any, item: Message | RunReply) -> None:
        if isinstance(item, Message):
            self._messages[item.label] = item.values
            return
        part, sent, results = self._unfinished.pop(source)
        del self._awaited[source]
        for held in sent:
            held.mark_arrived()
        for held, shape in zip(results, item.shapes, strict=True):
            held.shape = shape
        self.results += zip(part.partition.results, results, strict=True)
        self.timings += item.timings


def _prologue_length(steps: Sequence[PartitionStep]) -> int:
    """How many steps the client runs first, so that their messages go with its requests."""
    length = 0
    for position, step in enumerate(steps):
        if any(isinstance(x, Receive) or x is not step for x in all_steps([step])):
            break
        length = position + 1 if isinstance(step, Send) else length
    return length
