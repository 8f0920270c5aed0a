"""A computation that is split among tasks, as its client runs it: with one call to each."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from ..eager.device_set import DeviceSet
from ..opdefs.kernels import quiet_context
from ..session.interrupts import check_interrupt, current_check
from ..session.observed import Timing
from .link import WAIT_SECONDS, Held, Link, Operand, first_ready, fresh_key
from .shares import (
    Forget,
    Letter,
    Order,
    Outcome,
    Port,
    Receive,
    Runner,
    Send,
    Share,
    Step,
    all_steps,
)


class _Part:
    """A worker's share, which is sent with the first call and then stays there."""

    def __init__(self, share: Share, link: Link, links: Mapping[str, Link]) -> None:
        self.share, self.link, self.registered = share, link, Held(link, share)
        steps = list(all_steps(share.steps))
        readers = {step.task for step in steps if isinstance(step, Send)}
        self.peers = {task: links[task].peer for task in readers if task in links}
        self.waits = any(isinstance(step, Receive) for step in steps)
        early = list(share.steps)
        while early and isinstance(early[-1], Send | Forget):
            early.pop()
        self.streams = any(isinstance(x, Send) and x.task not in links for x in all_steps(early))
        """Whether the client needs a letter of it before it ends."""


class Spread:
    def __init__(
        self,
        shares: Mapping[str, Share],
        links: Mapping[str, Link],
        devices: DeviceSet,
    ) -> None:
        """The share of any task with no link is the client's own, which runs on `devices`."""
        self.shares, self._devices = shares, devices
        self._parts = {x: _Part(y, links[x], links) for x, y in shares.items() if x in links}
        self._own = next((y for x, y in shares.items() if x not in links), Share((), (), ()))
        self._opening = _opening_length(self._own.steps)

    def run(
        self,
        value_of: Callable[[Port, Link | None], Any],
        timings: list[tuple[str, Timing]] | None = None,
    ) -> list[tuple[Port, Any]]:
        """Inputs, which `value_of` gives, and results are arrays or what a worker holds."""
        call = _Call(self._parts, value_of, timings is not None)
        own, context = self._own, quiet_context()
        context.run(current_check.set, call.checking(current_check.get()))
        runner = Runner(self._devices, call.receive, timings is not None)

        def follow() -> None:
            inputs = [value_of(port, None) for port in own.inputs]
            call.start(list(runner.run(own._replace(steps=own.steps[: self._opening]), inputs)))
            for letter in runner.follow(own.steps[self._opening :]):
                call.deliver(letter)
            call.finish()

        try:
            context.run(follow)
        except BaseException:
            call.cancel()
            raise
        if timings is not None:
            timings += runner.timings + call.timings
        return [*zip(own.results, runner.results(own), strict=True), *call.results]


class _Call:
    def __init__(
        self,
        parts: Mapping[str, _Part],
        value_of: Callable[[Port, Link | None], Any],
        is_traced: bool,
    ) -> None:
        self.number, self._parts = fresh_key(), parts
        self._value_of, self._is_traced = value_of, is_traced
        self._unfinished: dict[Any, tuple[_Part, list[Held], list[Held]]] = {}
        """By Ray's reference or stream: the part, what it was sent, and its results."""
        self._awaited: dict[Any, Link] = {}
        """Those, and the receipts of letters: one that was lost would leave its reader waiting."""
        self._letters: dict[Hashable, Sequence[Any]] = {}
        self._next_look = 0.0
        self.results: list[tuple[Port, Held]] = []
        self.timings: list[tuple[str, Timing]] = []

    def start(self, letters: Iterable[Letter]) -> None:
        for task, part in self._parts.items():
            values = [self._value_of(port, part.link) for port in part.share.inputs]
            results = [Held(part.link) for _ in part.share.results]
            order = Order(
                self.number,
                part.registered.operand(),
                [x.operand() if isinstance(x, Held) else Operand(None, x) for x in values],
                [letter for letter in letters if letter.task == task],
                part.peers,
                [held.key for held in results],
                part.waits,
                self._is_traced,
            )
            request = ("stream", "share_in_steps") if part.streams else ("work", "share")
            sent = [part.registered, *(x for x in values if isinstance(x, Held))]
            source = part.link.send(*request, order)
            self._unfinished[source], self._awaited[source] = (part, sent, results), part.link

    def deliver(self, letter: Letter) -> None:
        link = self._parts[letter.task].link
        self._awaited[link.send("control", "deliver", self.number, letter)] = link

    def checking(self, outer: Callable[[], None] | None) -> Callable[[], None]:
        """A check that also ends the client's own work when a worker fails."""

        def check() -> None:
            if outer:
                outer()
            if self._unfinished and time.monotonic() > self._next_look:
                self._hear(0)

        return check

    def receive(self, label: Hashable) -> Sequence[Any]:
        self._hear_until(lambda: label in self._letters)
        return self._letters.pop(label)

    def finish(self) -> None:
        self._hear_until(lambda: not self._unfinished)

    def cancel(self) -> None:
        for part in self._parts.values():  # One that has not started may still get letters.
            part.link.tell("cancel", self.number)

    def _hear_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self._hear(WAIT_SECONDS)
            check_interrupt()

    def _hear(self, timeout: float) -> None:
        """Take in one reply, if one comes in time. The first failure is raised from here."""
        for source in first_ready(self._awaited, timeout):
            link = self._awaited[source]
            if source not in self._unfinished:
                self._awaited.pop(source).result(source)
            elif self._unfinished[source][0].streams:
                self._take(source, link.result(next(source)))
            else:
                for item in link.result(source):
                    self._take(source, item)
        self._next_look = time.monotonic() + WAIT_SECONDS

    def _take(self, source: Any, item: Letter | Outcome) -> None:
        if isinstance(item, Letter):
            self._letters[item.label] = item.values
            return
        part, sent, results = self._unfinished.pop(source)
        del self._awaited[source]
        for held in sent:
            held.mark_arrived()
        for held, shape in zip(results, item.shapes, strict=True):
            held.shape = shape
        self.results += zip(part.share.results, results, strict=True)
        self.timings += item.timings


def _opening_length(steps: Sequence[Step]) -> int:
    """How many steps the client takes first, so that their letters travel with its calls."""
    length = 0
    for position, step in enumerate(steps):
        if any(isinstance(x, Receive) or x is not step for x in all_steps([step])):
            break
        length = position + 1 if isinstance(step, Send) else length
    return length
