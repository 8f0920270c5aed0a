"""A Session whose target is a worker, and whose graph runs on that worker's cluster."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..eager.device_set import DeviceSet
from ..graph.operation import Operation
from ..opdefs.facts import Fact
from ..schemas import dtypes, protos
from ..schemas.devices import parse_device
from ..schemas.errors import InvalidArgumentError, NotFoundError
from ..session.access import FileAccess
from ..session.colocation import GraphPlacement
from ..session.explain import counted_kinds
from ..session.observed import Timing, add_timing, write_partitions
from ..session.plan.request import Request, check_runnable
from .assignment import ANYWHERE, DeviceAssignment
from .collectives import set_rendezvous_host
from .coordinator import Coordinator
from .leases import DEFAULT_TIMEOUT, ClientOptions, close_leases, open_leases
from .partitioner import split
from .partitions import Branch, LivenessGuard, Loop, PartitionStep, Receive, Send, Stage, all_steps
from .server_def import ADDRESS, as_address, own_task, tasks_of
from .workers import Worker

_CLIENT = "/device:CPU:0"
"""The client's device, which belongs to no task."""
_TARGET = re.compile(f"grpc://({ADDRESS.pattern})")


class SessionCluster:
    """A Session's workers. Unplaced nodes run on the target; the client only feeds and fetches."""

    def __init__(
        self,
        target: Any,
        config: protos.ConfigProto | None,
        backend: Any,
        optimize: bool,
        precision: Any,
        files: FileAccess,
    ) -> None:
        client_options = ClientOptions.of(config, backend, optimize, precision)._replace(
            files=files
        )
        if not isinstance(target, str) or not (match := _TARGET.fullmatch(target)):
            raise NotFoundError(
                f"there is no Session target {target!r:.60}",
                hint="That of a worker is 'grpc://host:port', and that of this process is ''.",
            )
        address, config = as_address(match[1]), config or protos.ConfigProto()
        timeout = max(config.operation_timeout_in_ms / 1000, 0) or DEFAULT_TIMEOUT
        server_def = Worker(address, timeout=timeout).server_def
        cluster = config.cluster_def if config.cluster_def.job else server_def.cluster
        tasks, first = tasks_of(cluster, server_def.replica), own_task(server_def)
        if tasks.get(first) != address:
            raise InvalidArgumentError(f"the config's cluster_def lacks {first} at {address}")
        wanted = [x for x in tasks if x == first or _passes(x, config.device_filters)]
        self._leases = open_leases(
            {task: tasks[task] for task in sorted(wanted, key=lambda task: task != first)},
            client_options._replace(is_isolated=config.isolate_session_state),
            timeout,
        )
        self.close = weakref.finalize(self, close_leases, list(self._leases.values()))
        self.devices = [x for lease in self._leases.values() for x in lease.devices]
        set_rendezvous_host(self._leases)
        self._variable_devices: dict[str, str] = {}
        """A variable stays where it was first put, whatever nodes are added later."""

    def plan(self, request: Request, graph_placement: GraphPlacement) -> RemotePlan:
        placer = graph_placement.placer
        default, pinned = placer.devices[0], graph_placement.constrained(request.body)
        assignment = DeviceAssignment(placer, default, pinned | self._variable_devices)
        facts = [Fact(tensor.dtype.base, tensor.fact.shape) for tensor in request.fed]
        body = assignment.place(request.body, [ANYWHERE] * len(facts), facts)
        check_runnable(body)
        labels = [repr(tensor.name) for tensor in request.body.outputs]
        partitions, passed_on = split(body, assignment, default, _CLIENT, labels)
        self._variable_devices |= {op.name: op.device for op in body.graph if _holds_state(op)}
        return RemotePlan(
            request, Coordinator(partitions, self._leases, DeviceSet(is_soft=False)), passed_on
        )


class RemotePlan:
    def __init__(
        self, request: Request, coordinator: Coordinator, passed_on: Mapping[int, int]
    ) -> None:
        self.request, self._coordinator, self._passed_on = request, coordinator, passed_on
        self.finish = request.packed

    def executable(
        self, *inputs: Any, timings: list[tuple[str, Timing]] | None = None
    ) -> list[Any]:
        results = {index: inputs[position] for index, position in self._passed_on.items()}
        fetched = self._coordinator.run(lambda port, _: inputs[port.index], timings)
        results.update({port.index: value for port, value in fetched})
        return [results[index] for index in range(len(results))]

    def observe(
        self, inputs: Sequence[Any], options: protos.RunOptions, metadata: protos.RunMetadata
    ) -> list[Any]:
        timings: list[tuple[str, Timing]] = []
        results = self.executable(*inputs, timings=timings if options.trace_level else None)
        for device, timing in timings:
            add_timing(metadata.step_stats, device, timing)
        if options.output_partition_graphs:
            steps = (
                x
                for partition in self._coordinator.partitions.values()
                for x in all_steps(partition.steps)
            )
            stages = [step for step in steps if isinstance(step, Stage)]
            write_partitions([(op, x.device) for x in stages for op in x.body.graph], metadata)
        return results

    def explain(self) -> str:
        lines = []
        for task, partition in self._coordinator.partitions.items():
            lines += [f"{task or 'The client'}:", *_described(partition.steps, "  ")]
        return "\n".join(lines)


def _described(steps: Sequence[PartitionStep], indent: str) -> Iterator[str]:
    inner = indent + "  "
    for step in steps:
        match step:
            case Stage(device=device, body=body):
                kinds = counted_kinds(body.operations())
                yield f"{indent}{device.rpartition('device:')[2]} runs {kinds}"
            case Send(task, number, slots):
                yield f"{indent}sends {task or 'the client'} message {number}, of size {len(slots)}"
            case Receive(number):
                yield f"{indent}waits for message {number}"
            case Branch(branches=branches):
                for index, branch in enumerate(branches):
                    yield from (f"{indent}in branch {index}:", *_described(branch, inner))
            case Loop(test, _, body):
                yield from (f"{indent}while:", *_described(test, inner))
                yield from (f"{indent}it repeats:", *_described(body, inner))
            case LivenessGuard(steps=guarded):
                yield from _described(guarded, indent)


def _holds_state(op: Operation) -> bool:
    makes_handle = any(x.dtype.is_ref or x.dtype is dtypes.resource for x in op.outputs)
    return makes_handle and not op.inputs and op.binding.spec.is_stateful


def _passes(task: str, filters: Sequence[str]) -> bool:
    return not filters or any(parse_device(x).matches(parse_device(task)) for x in filters)
