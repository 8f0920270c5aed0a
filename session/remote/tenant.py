"""What a worker keeps for one client: a context, the values behind its handles, and its calls."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from ...graph.tensor import EagerTensor
from ...opdefs.binding import Binding
from ...opdefs.kernels import quiet_context
from ...schemas import dtypes, protos
from ...schemas.dtypes import Array, DType
from ...schemas.errors import CancelledError, InvalidArgumentError, ResourceExhaustedError
from ..devices.host import HostDevice
from ..eager.cancellation import Cancellation
from ..eager.context import Context
from ..eager.op import Op
from ..eager.scope import options
from ..interrupts import current_check, wait_until
from ..rendezvous import Rendezvous
from ..runtime import Resources
from .leases import Terms
from .link import Link, Operand, Peer
from .models import LoadedModel
from .shares import Letter, Order, Outcome, Runner, Share

WORK_THREADS = 128
# Calls that wait for other tasks must leave threads over, or two workers could wait for each other.
_waiting_calls = threading.BoundedSemaphore(WORK_THREADS - 16)
_REMEMBERED_CANCELLATIONS = 4096


class _Call:
    """One request's letters from other tasks, which may come before the request does."""

    def __init__(self) -> None:
        self.cancellation = Cancellation()
        self.is_running = False
        self.deliveries: list[tuple[Link, Any]] = []
        self._letters: dict[Hashable, Sequence[Any]] = {}
        self._arrived = threading.Condition()

    def check(self) -> None:
        if self.cancellation.is_cancelled:
            raise CancelledError("the call was cancelled")

    def put(self, letter: Letter) -> None:
        with self._arrived:
            self._letters[letter.label] = letter.values
            self._arrived.notify()

    def take(self, label: Hashable) -> Sequence[Any]:
        with self._arrived:
            wait_until(self._arrived, lambda: self._has(label))
            return self._letters.pop(label)

    def _has(self, label: Hashable) -> bool:
        if label in self._letters:
            return True
        # A letter that was lost would leave its reader waiting, so its sender must raise.
        with contextlib.suppress(TimeoutError):
            while self.deliveries:
                link, reference = self.deliveries[0]
                link.result(reference, 0)
                del self.deliveries[0]
        return False


class Tenant:
    """The methods that have no docstring of their own answer the requests of their names."""

    def __init__(
        self,
        task: str,
        config: protos.ConfigProto,
        terms: Terms,
        shared: Mapping[str, Resources] | None,
    ) -> None:
        self._terms, self._config = terms, _merged(config, terms)
        self.context = Context(
            self._config,
            soft_placement=terms.is_soft,
            backend=terms.backend,
            optimize=terms.optimize,
        )
        self.context.devices.rearrange(task)
        for device in self.context.devices:
            if isinstance(device, HostDevice):
                runtime = device.functions.runtime
                runtime.files = terms.files or runtime.files
                runtime.resources = runtime.resources if shared is None else shared[device.name]
        self._meetings, self._meeting_place = Rendezvous(), cast(Peer, None)
        self.context.rendezvous.elsewhere = self._go_to_meeting
        self._held: dict[int, Any] = {}
        self._calls: dict[int, _Call] = {}
        self._cancelled: dict[int, None] = {}
        self._links: dict[Peer, Link] = {}
        self._last_contact = time.monotonic()
        self._is_closed = False
        self._lock = threading.Lock()

    def hear(self, freed: Iterable[int], meeting_place: Peer | None) -> None:
        """Every request of the client begins with this."""
        self._last_contact = time.monotonic()
        self._meeting_place = meeting_place or self._meeting_place
        for key in freed:
            self._held.pop(key, None)

    @property
    def has_lapsed(self) -> bool:
        """Whether the client has been silent for longer than it said that it would be."""
        return 0 < self._terms.keep_alive < time.monotonic() - self._last_contact

    def load(self) -> tuple[int, int, int, int]:
        """The tensors held, their bytes, the programs held and the calls running."""
        held = list(self._held.values())
        tensors = [x for x in held if isinstance(x, EagerTensor)]
        size = sum((x.shape.size or 0) * x.dtype.numpy.itemsize for x in tensors)
        running = sum(call.is_running for call in list(self._calls.values()))
        return len(tensors), size, len(held) - len(tensors), running

    def close(self) -> None:
        """End its calls and free what it holds."""
        with self._lock:
            self._is_closed, calls = True, list(self._calls.values())
        for call in calls:
            call.cancellation.cancel()
        self._held.clear()
        self.context.rendezvous.elsewhere = None
        self.context.close()

    def renew(self) -> None:
        pass

    def cancel(self, number: int) -> None:
        with self._lock:
            call = self._calls.pop(number, None)
            self._cancelled[number] = None
            if len(self._cancelled) > _REMEMBERED_CANCELLATIONS:
                del self._cancelled[next(iter(self._cancelled))]
        if call:
            call.cancellation.cancel()

    def fetch(self, key: int) -> Array:
        return self._find(key).array

    def deliver(self, number: int, letter: Letter) -> None:
        self._call(number).put(letter)

    def meet(self, number: int, *arguments: Any) -> list[Any]:
        with self._running(number, waits=True) as (_, context):
            return context.run(self._meetings.exchange, *arguments)

    def copy(self, number: int, device: str, operand: Operand, dtype: DType) -> None:
        with self._running(number) as (call, context):
            tensor = context.run(self._tensor, operand._replace(key=None), dtype)
            self._keep(call, [operand.key], [self.context.copy_to(tensor, device)])

    def op(
        self,
        number: int,
        binding: Binding,
        name: str | None,
        device: str,
        operands: Sequence[Operand],
        keys: Sequence[int],
    ) -> list[Any]:
        with self._running(number) as (call, context):
            inputs = context.run(list, map(self._tensor, operands, binding.input_dtypes))
            with options(cancellation=call.cancellation):
                outputs = Op.of(
                    self.context, binding.spec.name, binding, inputs, device, name
                ).run()
            self._keep(call, keys, outputs)
            return [tensor.shape.dims for tensor in outputs]

    def share(self, order: Order) -> list[Letter | Outcome]:
        return list(self.share_in_steps(order))

    def share_in_steps(self, order: Order) -> Iterator[Letter | Outcome]:
        with self._running(order.call, waits=order.waits) as (call, context):
            share: Share = self._program(order.share)
            tensors = map(self._tensor, order.operands, [x.dtype for x in share.inputs])
            for letter in order.letters:
                call.put(letter)
            runner = Runner(self.context.devices, call.take, order.is_traced)
            letters = runner.run(share, [x.array for x in context.run(list, tensors)])
            while letter := context.run(next, letters, None):
                if letter.task in order.peers:
                    link = self._link(order.peers[letter.task])
                    call.deliveries.append(
                        (link, link.send("control", "deliver", order.call, letter))
                    )
                else:
                    yield letter
            for link, reference in call.deliveries:
                context.run(link.result, reference)
            results = [
                self.context.devices.get(x.device).copy_in(EagerTensor(array, x.dtype))
                for x, array in zip(share.results, runner.results(share), strict=True)
            ]
            self._keep(call, order.keys, results)
            yield Outcome([tensor.shape.dims for tensor in results], runner.timings)

    def load_model(self, number: int, key: int, name: str, files: Mapping[str, Array]) -> None:
        with self._running(number) as (call, _):
            model = LoadedModel(files, name, self._config, self._terms)
            self._keep(call, [key], [model])

    def batch(self, number: int, key: int, feeds: Mapping[str, Any]) -> Any:
        with self._running(number) as (call, _):
            return self._find(key).run(feeds, call.check)

    @contextlib.contextmanager
    def _running(self, number: int, *, waits: bool = False) -> Iterator[tuple[_Call, Any]]:
        """The call, and a context of variables in which its cancellation is seen."""
        if waits and not _waiting_calls.acquire(blocking=False):
            raise ResourceExhaustedError("the worker has too many calls that wait for other tasks")
        call, context = self._call(number), quiet_context()
        context.run(current_check.set, call.check)
        call.is_running = True
        try:
            call.check()
            yield call, context
        finally:
            self._calls.pop(number, None)
            if waits:
                _waiting_calls.release()

    def _call(self, number: int) -> _Call:
        with self._lock:
            if number not in self._cancelled and not self._is_closed:
                return self._calls.setdefault(number, _Call())
        late = _Call()
        late.cancellation.cancel()
        return late

    def _keep(self, call: _Call, keys: Sequence[Any], values: Sequence[Any]) -> None:
        call.check()  # Nobody would free the results of a cancelled call.
        self._held.update(zip(keys, values, strict=True))

    def _find(self, key: int | None) -> Any:
        if key is None or (found := self._held.get(key)) is None:
            raise InvalidArgumentError("the worker does not hold that value any more")
        return found

    def _program(self, operand: Operand) -> Any:
        if operand.key is not None and operand.value is not None:
            self._held.setdefault(operand.key, operand.value)
        return self._find(operand.key)

    def _tensor(self, operand: Operand, dtype: DType) -> EagerTensor:
        key, array, origin = operand
        if key in self._held or (array is None and origin is None):
            return self._find(key)
        if dtype is dtypes.resource:
            raise InvalidArgumentError("a resource cannot leave its task")
        tensor = EagerTensor(
            self._link(origin[0]).ask("fetch", origin[1]) if origin else array, dtype
        )
        return tensor if key is None else self._held.setdefault(key, tensor)

    def _go_to_meeting(self, *arguments: Any) -> list[Any]:
        return self._link(self._meeting_place).perform("meet", *arguments)

    def _link(self, peer: Peer) -> Link:
        if (link := self._links.get(peer)) is None:
            link = self._links[peer] = Link.to(peer)
        return link


def _merged(own: protos.ConfigProto, terms: Terms) -> protos.ConfigProto:
    """The devices are the worker's to say, and how plans are made is the client's."""
    config, wishes = protos.ConfigProto(), protos.ConfigProto.FromString(terms.config)
    config.CopyFrom(own)
    config.graph_options.MergeFrom(wishes.graph_options)
    threads = own.intra_op_parallelism_threads or wishes.intra_op_parallelism_threads
    config.intra_op_parallelism_threads = threads
    return config
