"""What a worker keeps for one client: a context, the values behind its handles, and its calls."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from ..eager.context import Context
from ..eager.devices.host import HostDevice
from ..eager.op import Op
from ..eager.scope import options
from ..graph.tensor import EagerTensor
from ..schemas import dtypes, protos
from ..schemas.dtypes import Array, DType
from ..schemas.errors import InvalidArgumentError
from ..session.rendezvous import Rendezvous
from ..session.runtime import Resources
from .inbound import Call, CallTable
from .leases import Terms
from .link import Link, Operand, Peer
from .models import LoadedModel
from .shares import Letter, Order, Outcome, Runner, Share
from .wire import KEPT_DESCRIPTIONS, Packet, is_worth_keeping, unpack

_unpack_again = functools.lru_cache(KEPT_DESCRIPTIONS)(unpack)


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
        self._meetings, self._meeting_place = Rendezvous(), cast(tuple[str, ...], ())
        self.context.rendezvous.elsewhere = self._go_to_meeting
        self._held: dict[int, Any] = {}
        self._calls = CallTable()
        self._links: dict[Peer, Link] = {}
        self._last_contact = time.monotonic()

    def hear(self, freed: Iterable[int], meeting_place: tuple[str, ...] | None) -> None:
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
        return len(tensors), size, len(held) - len(tensors), self._calls.count_running()

    def close(self) -> None:
        """End its calls and free what it holds."""
        self._calls.close()
        self._held.clear()
        self.context.rendezvous.elsewhere = None
        self.context.close()

    def renew(self) -> None:
        pass

    def cancel(self, number: int) -> None:
        self._calls.cancel(number)

    def fetch(self, key: int) -> Array:
        return self._find(key).array

    def deliver(self, number: int, letter: Letter) -> None:
        self._calls.get(number).put(letter)

    def meet(self, number: int, *arguments: Any) -> list[Any]:
        with self._calls.get(number, waits=True) as call:
            return call.run(self._meetings.exchange, *arguments)

    def copy(self, number: int, device: str, operand: Operand, dtype: DType) -> None:
        with self._calls.get(number) as call:
            tensor = call.run(self._tensor, operand._replace(key=None), dtype)
            self._keep(call, [operand.key], [self.context.copy_to(tensor, device)])

    def op(
        self,
        number: int,
        description: Packet,
        operands: Sequence[Operand],
        keys: Sequence[int],
    ) -> list[Any]:
        binding, name, place = (
            _unpack_again(description) if is_worth_keeping(description) else unpack(description)
        )
        with self._calls.get(number) as call:
            inputs = call.run(list, map(self._tensor, operands, binding.input_dtypes))
            op = Op.of(self.context, binding.spec.name, binding, inputs, place, name)
            device = self.context.devices.get(place)
            # The client has placed it, so most need none of the context's dispatching.
            if isinstance(device, HostDevice) and (binding in device.kernels or device.can_run(op)):
                outputs = call.run(device.execute, op)
            else:
                with options(cancellation=call.cancellation):
                    outputs = op.run()
            self._keep(call, keys, outputs)
            return list(map(_dims, outputs))

    def share(self, order: Order) -> list[Letter | Outcome]:
        return list(self.share_in_steps(order))

    def share_in_steps(self, order: Order) -> Iterator[Letter | Outcome]:
        with self._calls.get(order.call, waits=order.waits) as call:
            share: Share = self._program(order.share)
            tensors = map(self._tensor, order.operands, [x.dtype for x in share.inputs])
            for enclosed in order.letters:
                call.put(enclosed)
            runner = Runner(self.context.devices, call.take, order.is_traced)
            letters = runner.run(share, [x.array for x in call.run(list, tensors)])
            while letter := call.run(next, letters, None):
                if letter.task in order.peers:
                    link = self._link(order.peers[letter.task])
                    call.deliveries.append(
                        (link, link.send("control", "deliver", order.call, letter))
                    )
                else:
                    yield letter
            for link, reference in call.deliveries:
                call.run(link.result, reference)
            results = [
                self.context.devices.get(x.device).copy_in(EagerTensor(array, x.dtype))
                for x, array in zip(share.results, runner.results(share), strict=True)
            ]
            self._keep(call, order.keys, results)
            yield Outcome(list(map(_dims, results)), runner.timings)

    def load_model(self, number: int, key: int, name: str, files: Mapping[str, Array]) -> None:
        with self._calls.get(number) as call:
            model = LoadedModel(files, name, self._config, self._terms)
            self._keep(call, [key], [model])

    def batch(self, number: int, key: int, feeds: Mapping[str, Any]) -> Any:
        with self._calls.get(number) as call:
            return self._find(key).run(feeds, call.check)

    def _keep(self, call: Call, keys: Sequence[Any], values: Sequence[Any]) -> None:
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
        return self._link(Peer(*self._meeting_place)).perform("meet", *arguments)

    def _link(self, peer: Peer) -> Link:
        if (link := self._links.get(peer)) is None:
            link = self._links[peer] = Link.to(peer)
        return link


def _dims(tensor: EagerTensor) -> Any:
    return tensor.array.shape if tensor.is_in_host_memory else tensor.shape.dims


def _merged(own: protos.ConfigProto, terms: Terms) -> protos.ConfigProto:
    """The devices are the worker's to say, and how plans are made is the client's."""
    config, wishes = protos.ConfigProto(), protos.ConfigProto.FromString(terms.config)
    config.CopyFrom(own)
    config.graph_options.MergeFrom(wishes.graph_options)
    threads = own.intra_op_parallelism_threads or wishes.intra_op_parallelism_threads
    config.intra_op_parallelism_threads = threads
    return config
