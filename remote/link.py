"""The way to one worker: requests, their replies, and what the worker holds for the asker."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..eager.scope import check_cancellations
from ..schemas.concurrency import after_fork, lost_runtimes
from ..schemas.errors import Error, InternalError, ResourceExhaustedError, UnavailableError
from ..session.interrupts import check_interrupt
from .ray_cluster import find_actor, is_connected, ray
from .wire import Packet, enveloped, pack, unpack

WAIT_SECONDS = 0.05
"""How long Ray waits for a reply before a deadline or a cancellation is looked at."""
BUSY = "busy"
_SECONDS_AWAY_FROM_A_BUSY_LANE = 1.0
_keys = itertools.count(secrets.randbits(62))


def _leave_keys_to_the_parent() -> None:
    global _keys
    _keys = itertools.count(secrets.randbits(62))


after_fork(_leave_keys_to_the_parent)


def fresh_key() -> int:
    """A number for a call or a held value. No other has it, in this process or in another."""
    return next(_keys)


class Peer(NamedTuple):
    """How anyone finds what one worker holds for one client."""

    task: str
    address: str
    tenant: str


class Link:
    """A request names a method of the worker's `Tenant`, and one of the actor's lanes.

    `work` may take any time, and `stream` replies several times. Neither holds up `control`.
    `quick` is `work` for one request at a time: Ray wakes a lane's threads in turn, and one of a
    large lane is so cold that a small op takes a twentieth longer.
    """

    is_client = False
    """Only a client's own requests keep its state alive, and not those of its other workers."""

    def __init__(self, peer: Peer, actor: Any) -> None:
        self.peer, self.actor = peer, actor
        self.freed: collections.deque[int] = collections.deque()
        """Keys that go with the next request. Finalizers add to it, so it must take no lock."""
        self.meeting_place: Peer | None = None
        """Where the worker is to take collective ops. Every request tells it."""
        self.last_contact = time.monotonic()
        self._found_busy = -math.inf
        self._lane = functools.cache(functools.partial(getattr, actor))

    @staticmethod
    def to(peer: Peer) -> Link:
        link = Link(peer, find_actor(peer.address))
        if link.actor is None:
            raise link.unavailable("its worker has stopped")
        return link

    def send(self, lane: str, verb: str, *arguments: Any, stored: Any = None) -> Any:
        """Ray's reference to the reply. `stored` is a last argument, as `store` gave it."""
        return self._post(lane, self._envelope(verb, arguments), *[stored] * (stored is not None))

    def store(self, value: Any) -> Any:
        """A copy in Ray's object store, whose arrays any worker reads where they lie."""
        self.check_connected()
        try:
            return ray().put(value)
        except Exception as error:
            raise self._failure(error) from None

    def _envelope(self, verb: str, arguments: tuple[Any, ...]) -> Packet:
        request = pack(arguments)
        freed = []
        try:
            while self.freed:
                freed.append(self.freed.popleft())
        except IndexError:
            pass  # Another thread took the last.
        place = self.meeting_place and tuple(self.meeting_place)
        return enveloped((self.peer.tenant, verb, self.is_client, freed, place), request)

    def _post(self, lane: str, *arguments: Any) -> Any:
        self.check_connected()
        self.last_contact = time.monotonic()
        try:
            return self._lane(lane).remote(*arguments)
        except Exception as error:
            raise self._failure(error) from None

    def tell(self, verb: str, *arguments: Any) -> Any:
        """Send what matters only if the worker lives. The reference may be None."""
        try:
            return self.send("control", verb, *arguments)
        except UnavailableError:
            return None

    def result(self, reference: Any, timeout: float | None = None) -> Any:
        """Wait for a reply. Only a `timeout` raises TimeoutError."""
        while True:
            self.check_connected()
            try:
                reply = unpack(
                    ray().get(reference, timeout=WAIT_SECONDS if timeout is None else timeout)
                )
            except TimeoutError:
                if timeout is not None:
                    raise
                check_interrupt()
                check_cancellations()
            except ray().exceptions.RayError as error:
                raise self._failure(error) from None
            else:
                if isinstance(reply, Error):
                    raise reply
                return reply

    def ask(self, verb: str, *arguments: Any) -> Any:
        return self.result(self.send("control", verb, *arguments))

    def perform(self, verb: str, *arguments: Any) -> Any:
        """Work that the worker gives up if the wait for it is interrupted."""
        call = fresh_key()
        envelope = self._envelope(verb, (call, *arguments))
        is_calm = time.monotonic() > self._found_busy + _SECONDS_AWAY_FROM_A_BUSY_LANE
        try:
            if is_calm and isinstance(envelope, bytes):  # Sending that twice costs little.
                if (reply := self.result(self._post("quick", envelope))) != BUSY:
                    return reply
                self._found_busy = time.monotonic()
            return self.result(self._post("work", envelope))
        except BaseException:
            self.tell("cancel", call)
            raise

    def check_connected(self) -> None:
        """A call to Ray after it has stopped would start it again."""
        if "ray" in lost_runtimes:
            raise self.unavailable("this process was forked, and the connection is its parent's")
        if not is_connected():
            raise self.unavailable("this process has left the Ray cluster")

    def unavailable(self, cause: str) -> UnavailableError:
        return UnavailableError(f"{self.peer.task} at {self.peer.address} is unavailable: {cause}")

    def _failure(self, error: Exception) -> Error:
        kinds = ray().exceptions
        if isinstance(error, kinds.ObjectStoreFullError | kinds.OutOfDiskError):
            return ResourceExhaustedError(f"Ray has no room for the values of {self.peer.task}")
        if isinstance(error, kinds.RayTaskError):
            return InternalError(f"the worker of {self.peer.task} failed: {error}")
        if isinstance(error, kinds.OutOfMemoryError):
            return self.unavailable("Ray ended its worker, as its machine ran out of memory")
        if isinstance(error, kinds.ActorDiedError):
            return self.unavailable("its worker has died")
        return self.unavailable(str(error).strip().partition("\n")[0])


def first_ready(replies: Mapping[Any, Link], timeout: float = WAIT_SECONDS) -> list[Any]:
    """The first of Ray's references whose reply comes in time, or none."""
    next(iter(replies.values())).check_connected()
    return ray().wait(list(replies), timeout=timeout)[0]


class Operand(NamedTuple):
    """An input of a request: the worker has it, is given it, or gets it from another worker."""

    key: int | None
    """What it is held under, from now on if it is new. None is for this request alone."""
    value: Any = None
    origin: tuple[Peer, int] | None = None


class Held:
    """A tensor or a program that a worker keeps for as long as this object lives."""

    __slots__ = ("key", "link", "shape", "source")

    def __init__(self, link: Link, source: Any = None, shape: tuple[int, ...] = ()) -> None:
        """A `source` is sent with the first request that needs it. It may be another worker's."""
        self.link, self.key, self.source, self.shape = link, fresh_key(), source, shape

    def operand(self) -> Operand:
        source = self.source
        if isinstance(source, Held):
            return Operand(self.key, None, (source.link.peer, source.key))
        return Operand(self.key, source)

    def mark_arrived(self) -> None:
        self.source = None

    def __del__(self) -> None:
        self.link.freed.append(self.key)
