"""FIFO, padding, shuffling and priority queues. A queue's Fact has its components' as contents."""

from __future__ import annotations

import collections
import contextlib
import functools
import heapq
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...opdefs import philox
from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...opdefs.variants import rows, zeros
from ...schemas import dtypes
from ...schemas.concurrency import Condition, after_fork
from ...schemas.dtypes import Array, DType
from ...schemas.errors import (
    CancelledError,
    DeadlineExceededError,
    InvalidArgumentError,
    OutOfRangeError,
    ShapeError,
)
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from .handles import PAIR, Handle, behind, handle_of, kept, shared
from .stacking import common_length, stack, stack_padded

Element = Sequence[Array]


class Queue:
    """First in, first out. Blocked calls take turns, so that a batch is never interleaved."""

    def __init__(self, types: Sequence[DType], shapes: Sequence[Shape], site: Site) -> None:
        self.types, self.shapes, self.settings = tuple(types), shapes, _settings(site)
        capacity = site.binding.attrs["capacity"]
        self._capacity = math.inf if capacity < 0 else capacity
        self.items: Any = collections.deque()
        self.is_closed = self._cancels_enqueues = False
        self._changed = Condition()
        self._enqueuers: list[object] = []
        self._dequeuers: list[object] = []
        after_fork(self._forget_turns)

    def push(self, element: Element) -> None:
        self.items.append(element)

    def pop(self) -> Element:
        return self.items.popleft()

    def put_back(self, elements: Sequence[Element]) -> None:
        self.items.extendleft(reversed(elements))

    def can_pop(self, wanted: int) -> bool:
        """Whether an open queue may give an element to a call that wants so many more."""
        return bool(self.items)

    def check_types(self, types: Sequence[DType]) -> None:
        if tuple(types) != self.types:
            raise InvalidArgumentError(f"the queue holds {list(self.types)}, not {list(types)}")

    def check_shapes(self, shapes: Sequence[tuple[int, ...]]) -> None:
        for index, (shape, given) in enumerate(zip(self.shapes, shapes, strict=True)):
            if not shape.is_compatible_with(given):
                raise ShapeError(f"needs shape {shape} for component {index}, not {Shape(given)}")

    def enqueue(self, elements: Sequence[Element], site: Site) -> None:
        def has_room() -> bool:
            return len(self.items) < self._capacity or self._cancels_enqueues

        with self._changed:
            if self.is_closed:
                raise CancelledError("the queue is closed")
            with self._turn(self._enqueuers, site) as wait_until:
                for element in elements:
                    wait_until(has_room)
                    if self._cancels_enqueues:
                        raise CancelledError("the queue was closed before it had room")
                    self.push(element)

    def dequeue(self, count: int, least: int, site: Site) -> list[Element]:
        """Take `count` elements, or at `least` so many from a closed queue, or else none."""
        taken: list[Element] = []

        def is_final() -> bool:
            return self.is_closed and not self._enqueuers

        with self._changed, self._turn(self._dequeuers, site) as wait_until:
            try:
                while len(taken) < count:
                    wait_until(lambda: self.can_pop(count - len(taken)) or is_final())
                    if is_final() and (left := len(taken) + len(self.items)) < least:
                        raise OutOfRangeError(
                            f"the queue is closed, and has {left} of the {count} elements requested"
                        )
                    if not self.items:
                        break
                    taken.append(self.pop())
            except BaseException:
                self.put_back(taken)
                raise
        return taken

    def close(self, cancels_enqueues: bool) -> None:
        with self._changed:
            self.is_closed = True
            self._cancels_enqueues |= cancels_enqueues
            self._changed.notify_all()

    @contextlib.contextmanager
    def _turn(self, line: list[object], site: Site) -> Iterator[Callable[..., None]]:
        """Join a line. Yields a function that waits until this call is first, and may go on."""
        ticket, timeout = object(), site.binding.attrs.get("timeout_ms", -1)
        deadline = time.monotonic() + timeout / 1000 if timeout >= 0 else math.inf

        def wait_until(is_ready: Callable[[], bool]) -> None:
            def may_go_on() -> bool:
                if line[0] is ticket and is_ready():
                    return True
                if time.monotonic() > deadline:
                    raise DeadlineExceededError(f"the queue was not ready within {timeout} ms")
                return False

            if not may_go_on():
                self._changed.notify_all()
                site.runtime.wait_until(self._changed, may_go_on)

        line.append(ticket)
        try:
            yield wait_until
        finally:
            line.remove(ticket)
            self._changed.notify_all()

    def _forget_turns(self) -> None:
        self._enqueuers, self._dequeuers = [], []


class _ShuffleQueue(Queue):
    def __init__(self, types: Sequence[DType], shapes: Sequence[Shape], site: Site) -> None:
        super().__init__(types, shapes, site)
        attrs = site.binding.attrs
        self.items, self._reserve = [], attrs["min_after_dequeue"]
        if not 0 <= self._reserve < self._capacity:
            raise InvalidArgumentError("needs min_after_dequeue of 0 or more, below its capacity")
        self._words = philox.word_stream(*philox.seeds_or_entropy(attrs["seed"], attrs["seed2"]))

    def pop(self) -> Element:
        items, index = self.items, next(self._words) % len(self.items)
        items[index], items[-1] = items[-1], items[index]
        return items.pop()

    def put_back(self, elements: Sequence[Element]) -> None:
        self.items.extend(reversed(elements))

    def can_pop(self, wanted: int) -> bool:
        return len(self.items) > self._reserve


class _PriorityQueue(Queue):
    """The lowest first component comes out first, and ties in their order of arrival."""

    def __init__(self, types: Sequence[DType], shapes: Sequence[Shape], site: Site) -> None:
        super().__init__(types, shapes, site)
        self.items, self._arrivals = [], itertools.count()

    def push(self, element: Element) -> None:
        heapq.heappush(self.items, (int(element[0]), next(self._arrivals), element))

    def pop(self) -> Element:
        return heapq.heappop(self.items)[-1]

    def put_back(self, elements: Sequence[Element]) -> None:
        for element in elements:
            self.push(element)

    def can_pop(self, wanted: int) -> bool:
        return len(self.items) >= wanted


class _PaddingQueue(Queue):
    pass


_KINDS: dict[str, type[Queue]] = {
    "FIFOQueue": Queue,
    "PaddingFIFOQueue": _PaddingQueue,
    "RandomShuffleQueue": _ShuffleQueue,
    "PriorityQueue": _PriorityQueue,
}


def _versions(*names: str) -> list[str]:
    return [f"{name}{version}" for name in names for version in ("", "V2")]


def _settings(site: Site) -> list[Any]:
    """What the nodes that share a queue must agree on."""
    names = "component_types", "shapes", "capacity", "min_after_dequeue"
    return [site.binding.spec.name.removesuffix("V2"), *map(site.binding.attrs.get, names)]


def _components(kind: type[Queue], types: Sequence[DType], shapes: Sequence[Shape]) -> list[Fact]:
    if (shapes or kind is _PaddingQueue) and len(shapes) != len(types):
        raise InvalidArgumentError(f"has {len(types)} component types, but {len(shapes)} shapes")
    for shape in shapes:
        if shape.rank is None if kind is _PaddingQueue else not shape.is_fully_defined:
            known = "ranks" if kind is _PaddingQueue else "shapes"
            raise ShapeError(f"needs components of known {known}, but got {shape}")
    facts = list(map(Fact, types, shapes or [UNKNOWN] * len(types)))
    return [Fact(dtypes.int64, SCALAR), *facts] if kind is _PriorityQueue else facts


def _queue_shape(
    kind: type[Queue], handle: Shape, *, component_types: Sequence[DType], shapes: Sequence[Shape]
) -> Fact:
    return Fact(dtypes.resource, handle, tuple(_components(kind, component_types, shapes)))


def _queue(
    kind: type[Queue], *, site: Site, component_types: Sequence[DType], shapes: Sequence[Shape]
) -> Any:
    facts = _components(kind, component_types, shapes)
    queue = shared(
        site, Queue, lambda: kind([x.dtype for x in facts], [x.shape for x in facts], site)
    )
    if queue.settings != _settings(site):
        raise InvalidArgumentError("shares its name with a queue of another kind, types or sizes")
    return handle_of(queue, site, is_pair=False)


for _name, _kind in _KINDS.items():
    shape_rule(_name)(functools.partial(_queue_shape, _kind, PAIR))
    shape_rule(f"{_name}V2")(functools.partial(_queue_shape, _kind, SCALAR))
    kernel(*_versions(_name), effects=Effect.CREATES_RESOURCE)(functools.partial(_queue, _kind))


@shape_rule("FakeQueue")
def _ref_shape(handle: Fact) -> Shape:
    return PAIR


@kernel("FakeQueue", effects=Effect.CREATES_RESOURCE)
def _as_ref(handle: Array, *, site: Site) -> Any:
    return handle_of(behind(handle, Queue), site)


@shape_rule(*_versions("QueueEnqueue", "QueueEnqueueMany", "QueueClose"))
@shape_rule(*_versions("QueueSize", "QueueIsClosed"))
def _scalar(handle: Fact, components: Sequence[Fact] = ()) -> Shape:
    return SCALAR


@kernel(*_versions("QueueEnqueue"), effects=Effect.WRITES_RESOURCE)
def _enqueue(handle: Handle, values: list[Array], *, site: Site, Tcomponents: Any) -> None:
    queue = behind(handle, Queue)
    queue.check_types(Tcomponents)
    queue.check_shapes([x.shape for x in values])
    queue.enqueue([list(map(kept, values))], site)


@kernel(*_versions("QueueEnqueueMany"), effects=Effect.WRITES_RESOURCE)
def _enqueue_many(handle: Handle, values: list[Array], *, site: Site, Tcomponents: Any) -> None:
    queue = behind(handle, Queue)
    queue.check_types(Tcomponents)
    common_length(values)
    queue.check_shapes([x.shape[1:] for x in values])
    queue.enqueue(list(zip(*(rows(kept(x)) for x in values), strict=True)), site)


@shape_rule(*_versions("QueueDequeue"))
def _element_shapes(handle: Fact, *, component_types: Sequence[DType]) -> list[Shape]:
    is_known = len(handle.contents) == len(component_types)
    return [x.shape for x in handle.contents] if is_known else [UNKNOWN] * len(component_types)


@kernel(*_versions("QueueDequeue"), effects=Effect.WRITES_RESOURCE)
def _dequeue(handle: Handle, *, site: Site, component_types: Sequence[DType]) -> Element:
    queue = behind(handle, Queue)
    queue.check_types(component_types)
    return queue.dequeue(1, 1, site)[0]


def _batch_shapes(
    is_exact: bool, handle: Fact, n: Fact, *, component_types: Sequence[DType]
) -> list[Shape]:
    if ((count := n.scalar("a count")) or 0) < 0:
        raise InvalidArgumentError(f"cannot dequeue {count} elements")
    batch = Shape([count if is_exact else None])
    return [batch + x for x in _element_shapes(handle, component_types=component_types)]


def _dequeue_batch(
    is_exact: bool, handle: Handle, n: Array, *, site: Site, component_types: Sequence[DType]
) -> Element:
    queue, count = behind(handle, Queue), int(n)
    queue.check_types(component_types)
    if any(shape.rank is None for shape in queue.shapes):
        raise InvalidArgumentError("can dequeue a batch only from a queue that was given shapes")
    elements = queue.dequeue(count, count if is_exact else 1, site)
    columns = [[x[index] for x in elements] for index in range(len(queue.types))]
    return [
        stack(column)
        if column and shape.is_fully_defined
        else stack_padded(column, shape, zeros((), dtype))
        for column, shape, dtype in zip(columns, queue.shapes, queue.types, strict=True)
    ]


for _name, _is_exact in {"QueueDequeueMany": True, "QueueDequeueUpTo": False}.items():
    shape_rule(*_versions(_name))(functools.partial(_batch_shapes, _is_exact))
    kernel(*_versions(_name), effects=Effect.WRITES_RESOURCE)(
        functools.partial(_dequeue_batch, _is_exact)
    )


@kernel(*_versions("QueueClose"), effects=Effect.WRITES_RESOURCE)
def _close(handle: Handle, *, cancel_pending_enqueues: bool) -> None:
    behind(handle, Queue).close(cancel_pending_enqueues)


@kernel(*_versions("QueueSize"), effects=Effect.READS_RESOURCE)
def _size(handle: Handle) -> Array:
    return np.array(len(behind(handle, Queue).items), np.int32)


@kernel(*_versions("QueueIsClosed"), effects=Effect.READS_RESOURCE)
def _is_closed(handle: Handle) -> Array:
    return np.array(behind(handle, Queue).is_closed)
