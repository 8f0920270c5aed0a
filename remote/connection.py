"""A connection to one worker: requests, replies, and handles to the values that it stores."""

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
"""How long to wait for a reply between checks for a deadline or a cancellation."""
BUSY = "busy"
_BUSY_BACKOFF_SECONDS = 1.0
_keys = itertools.count(secrets.randbits(62))


def _leave_keys_to_the_parent() -> None:
    global _keys
    _keys = itertools.count(secrets.randbits(62))


after_fork(_leave_keys_to_the_parent)


def fresh_key() -> int:
    """A key for a call or a stored value, unique across processes."""
    return next(_keys)


class Peer(NamedTuple):
    """The address of one client's state on one worker."""

    task: str
    address: str
    client_id: str


class Connection:
    """Sends requests. Each names a method of `ClientState`, and the actor method that serves it.

    `work` may take any time, and `stream` replies several times. `control` has a Ray concurrency
    group of its own, so neither blocks it. `quick` is `work` for one request at a time: Ray wakes a
    group's threads in turn, and those of a large group are so cold that a small op takes a
    twentieth longer.
    """

    is_client = False
    """Only a client's own requests keep its state alive, and not those of its other workers."""

    def __init__(self, peer: Peer, actor: Any) -> None:
        self.peer, self.actor = peer, actor
        self.freed: collections.deque[int] = collections.deque()
        """Keys to free with the next request. Finalizers add to it, so it must take no lock."""
        self.rendezvous_host: Peer | None = None
        """The worker that hosts the rendezvous of collective ops. Every request carries it."""
        self.last_contact = time.monotonic()
        self._found_busy = -math.inf
        self._method = functools.cache(functools.partial(getattr, actor))

    @staticmethod
    def to(peer: Peer) -> Connection:
        connection = Connection(peer, find_actor(peer.address))
        if connection.actor is None:
            raise connection.unavailable("its worker has stopped")
        return connection

    def send(self, method: str, kind: str, *arguments: Any, stored: Any = None) -> Any:
        """Send a request, and return Ray's reference to the reply.

        `stored` is a last argument, as `store` returned it.
        """
        return self._post(method, self._envelope(kind, arguments), *[stored] * (stored is not None))

    def store(self, value: Any) -> Any:
        """Put a value in Ray's object store, where workers read its arrays without a copy."""
        self.check_connected()
        try:
            return ray().put(value)
        except Exception as error:
            raise self._failure(error) from None

    def _envelope(self, kind: str, arguments: tuple[Any, ...]) -> Packet:
        request = pack(arguments)
        freed = []
        try:
            while self.freed:
                freed.append(self.freed.popleft())
        except IndexError:
            pass  # Another thread took the last.
        place = self.rendezvous_host and tuple(self.rendezvous_host)
        return enveloped((self.peer.client_id, kind, self.is_client, freed, place), request)

    def _post(self, method: str, *arguments: Any) -> Any:
        self.check_connected()
        self.last_contact = time.monotonic()
        try:
            return self._method(method).remote(*arguments)
        except Exception as error:
            raise self._failure(error) from None

    def notify(self, kind: str, *arguments: Any) -> Any:
        """Send a control request, ignoring a dead worker. Returns Ray's reference, or None."""
        try:
            return self.send("control", kind, *arguments)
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

    def ask(self, kind: str, *arguments: Any) -> Any:
        return self.result(self.send("control", kind, *arguments))

    def perform(self, kind: str, *arguments: Any) -> Any:
        """Run a request and wait for its reply. If the wait is interrupted, cancel it."""
        call = fresh_key()
        envelope = self._envelope(kind, (call, *arguments))
        may_be_free = time.monotonic() > self._found_busy + _BUSY_BACKOFF_SECONDS
        try:
            if may_be_free and isinstance(envelope, bytes):  # Sending that twice costs little.
                if (reply := self.result(self._post("quick", envelope))) != BUSY:
                    return reply
                self._found_busy = time.monotonic()
            return self.result(self._post("work", envelope))
        except BaseException:
            self.notify("cancel", call)
            raise

    def check_connected(self) -> None:
        """Raise if Ray has stopped, since calling it would start it again."""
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


def first_ready(replies: Mapping[Any, Connection], timeout: float = WAIT_SECONDS) -> list[Any]:
    """Wait for one reply. Returns a list with its reference, or an empty one on a timeout."""
    next(iter(replies.values())).check_connected()
    return ray().wait(list(replies), timeout=timeout)[0]


class Operand(NamedTuple):
    """An input of a request: already on the worker, sent along, or fetched from another worker."""

    key: int | None
    """The key that it is stored under. With None it is not stored."""
    value: Any = None
    origin: tuple[Peer, int] | None = None


class RemoteHandle:
    """A handle to a tensor or a program on a worker. Collecting the handle frees it."""

    __slots__ = ("connection", "key", "shape", "source")

    def __init__(
        self, connection: Connection, source: Any = None, shape: tuple[int, ...] = ()
    ) -> None:
        """A `source` is sent with the first request that needs it. It may be another worker's."""
        self.connection, self.key, self.source, self.shape = connection, fresh_key(), source, shape

    def operand(self) -> Operand:
        source = self.source
        if isinstance(source, RemoteHandle):
            return Operand(self.key, None, (source.connection.peer, source.key))
        return Operand(self.key, source)

    def mark_arrived(self) -> None:
        self.source = None

    def __del__(self) -> None:
        self.connection.freed.append(self.key)
