"""Starting, finding and stopping workers."""

from __future__ import annotations

import contextlib
import functools
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from ..schemas import protos
from ..schemas.arguments import explains_arguments
from ..schemas.errors import (
    AlreadyExistsError,
    DeadlineExceededError,
    InvalidArgumentError,
    UnavailableError,
)
from ..schemas.limits import limits
from ..schemas.public import public
from . import ray_cluster
from .active_calls import WORK_THREADS
from .actor import WorkerActor, WorkerStatus
from .connection import WAIT_SECONDS, Connection, Peer
from .leases import DEFAULT_TIMEOUT, as_seconds
from .ray_cluster import NAMESPACE, ray
from .server_def import as_address, as_server_def, host_of, own_task, server_def, tasks_of
from .wire import VERSION

_CONTROL_THREADS = 8
_CLIENT_JOB = "localhost"
_launched: dict[str, Any] = {}
"""Ray ends an actor that is not detached once the handle that made it is gone."""


@public("__init__ address target server_def status stop")
class Worker:
    """The worker at 'host:port', from any process of its Ray cluster. It may still be coming up."""

    def __init__(self, address: str, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.address = as_address(address)
        """The 'host:port' that identifies it. Nothing listens on that port."""
        self._timeout = as_seconds(timeout, "timeout")
        ray_cluster.require_connection()
        deadline = time.monotonic() + self._timeout
        while (actor := ray_cluster.find_actor(self.address)) is None:
            if time.monotonic() > deadline:
                raise self._timeout_error()
            time.sleep(WAIT_SECONDS)
        self._actor = actor

    @property
    def connection(self) -> Connection:
        """The connection to the worker now at the address, or else to the last one there."""
        self._actor = ray_cluster.find_actor(self.address) or self._actor
        return Connection(Peer("the task", self.address, ""), self._actor)

    @property
    def target(self) -> str:
        """The `target` for a Session that runs on it."""
        return f"grpc://{self.address}"

    @property
    def server_def(self) -> protos.ServerDef:
        """The ServerDef that it was started with."""
        return protos.ServerDef.FromString(self._ask("server_def"))

    def status(self) -> WorkerStatus:
        """Fetch its current load and request counts."""
        return self._ask("status")

    def stop(self) -> None:
        """End its process at once, whatever it is doing. Its address is then free."""
        if (actor := ray_cluster.find_actor(self.address)) is None:
            return
        ray().kill(actor)
        deadline = time.monotonic() + self._timeout
        while ray_cluster.find_actor(self.address) == actor and time.monotonic() < deadline:
            time.sleep(WAIT_SECONDS)

    def prepare(self, plugins: Sequence[str]) -> None:
        self._ask("prepare", VERSION, plugins, {x: getattr(limits, x) for x in limits.__slots__})

    def _ask(self, kind: str, *arguments: Any) -> Any:
        connection = self.connection
        try:
            return connection.result(connection.send("control", kind, *arguments), self._timeout)
        except TimeoutError:
            raise self._timeout_error() from None

    def _timeout_error(self) -> DeadlineExceededError:
        return DeadlineExceededError(
            f"no worker at {self.address} answered within {self._timeout:g} s"
        )

    def __repr__(self) -> str:
        return f"<Worker at {self.address}>"


@explains_arguments
def start_worker(
    server_def: Any, *, plugins: Iterable[str] = (), timeout: float = DEFAULT_TIMEOUT
) -> Worker:
    """Start the worker of a ServerDef's own task. It outlives this program, until it is stopped.

    It goes to the Ray node on its address's host, if there is one, and loads `plugins` first.
    """
    return _started([as_server_def(server_def)], plugins, timeout, "detached")[0]


@public("workers server_def target close")
class Cluster:
    """Workers that `start_cluster` started. They end when it closes, or with this program."""

    def __init__(
        self, workers: dict[str, Worker], client: protos.ServerDef, owns_ray: bool
    ) -> None:
        self.workers = workers
        """The workers by task name, such as '/job:worker/replica:0/task:1'."""
        self.server_def = client
        """The ServerDef for `Context.set_server_def`.

        It adds this process as the job 'localhost'.
        """
        self._owns_ray = owns_ray

    @property
    def target(self) -> str:
        """The first worker's `target`, for a Session."""
        return next(iter(self.workers.values())).target

    def close(self) -> None:
        """Stop the workers, and leave Ray if `start_cluster` started or joined it."""
        for worker in self.workers.values():
            worker.stop()
        if self._owns_ray:
            self._owns_ray = False
            ray_cluster.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Cluster of {len(self.workers)} workers>"


@explains_arguments
def start_cluster(
    jobs: Mapping[str, Any],
    *,
    address: str | None = None,
    config: Any = None,
    plugins: Iterable[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> Cluster:
    """Start a worker for each task. A job maps to a count of tasks, or to their 'host:port'.

    Unless this process is part of a Ray cluster already, it first does `connect(address)`. Counted
    tasks are spread over Ray's nodes. `config` is each worker's default ConfigProto.
    """
    if not isinstance(jobs, Mapping) or _CLIENT_JOB in jobs or not any(jobs.values()):
        raise InvalidArgumentError(
            f"jobs is a dict such as {{'worker': 2}}, with no {_CLIENT_JOB!r}, and not {jobs!r:.60}"
        )
    _client_def(_with_addresses(jobs, ["localhost"]), config)  # A mistake must start nothing.
    owns_ray = not ray_cluster.is_connected()
    if owns_ray:
        ray_cluster.connect(address)
    try:
        cluster = _with_addresses(jobs, ray_cluster.hosts())
        client = _client_def(cluster, config)
        definitions = [
            server_def(cluster, job.name, index, config=config)
            for job in client.cluster.job[1:]
            for index in sorted(job.tasks)
        ]
        workers = _started(definitions, plugins, timeout, None)
    except BaseException:
        if owns_ray:
            ray_cluster.disconnect()
        raise
    return Cluster(dict(zip(map(own_task, definitions), workers, strict=True)), client, owns_ray)


def _client_def(cluster: Mapping[str, Any], config: Any) -> protos.ServerDef:
    return server_def({_CLIENT_JOB: ["localhost:0"], **cluster}, _CLIENT_JOB, config=config)


def _with_addresses(jobs: Mapping[str, Any], hosts: Sequence[str]) -> dict[str, Any]:
    """Give counted tasks addresses. The ports only tell workers apart, across programs too."""
    counts = {job: count for job, count in jobs.items() if type(count) is int}
    if not all(0 <= count <= 10_000 for count in counts.values()):
        raise InvalidArgumentError(f"a job cannot have so many tasks, or so few: {counts}")
    ports = random.SystemRandom().sample(range(1, 1 << 16), sum(counts.values()))
    addresses = (f"{hosts[index % len(hosts)]}:{port}" for index, port in enumerate(ports))
    made = {job: [next(addresses) for _ in range(count)] for job, count in counts.items()}
    return {**jobs, **made}


def _started(
    definitions: Sequence[protos.ServerDef],
    plugins: Iterable[str],
    timeout: float,
    lifetime: str | None,
) -> list[Worker]:
    """Start workers concurrently. If one fails, all are stopped."""
    if isinstance(plugins, str):
        raise InvalidArgumentError("plugins is a list of names")
    names, timeout = list(plugins), as_seconds(timeout, "timeout")
    ray_cluster.require_connection()
    with contextlib.ExitStack() as undo:
        workers = []
        for definition in definitions:
            workers.append(Worker(_launch(definition, lifetime), timeout=timeout))
            undo.callback(workers[-1].stop)
        for worker in workers:
            worker.prepare(names)
        undo.pop_all()
    return workers


def _launch(definition: protos.ServerDef, lifetime: str | None) -> str:
    address = tasks_of(definition.cluster, definition.replica)[own_task(definition)]
    strategy = "SPREAD"
    if node := ray_cluster.node_on(host_of(address)):
        strategy = ray().util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    try:
        host = _actor_class().options(name=address, lifetime=lifetime, scheduling_strategy=strategy)
        _launched[address] = host.remote(definition.SerializeToString())
    except ValueError:
        raise AlreadyExistsError(f"there is already a worker at {address}") from None
    except ray().exceptions.RayError as error:
        raise UnavailableError(f"Ray cannot start a worker at {address}: {error}") from None
    return address


@functools.cache
def _actor_class() -> Any:
    """The Ray actor class. It reserves no CPU, so a cluster may have more tasks than cores."""
    ray().method(concurrency_group="control")(WorkerActor.control)
    ray().method(concurrency_group="quick")(WorkerActor.quick)
    return ray().remote(
        namespace=NAMESPACE,
        num_cpus=0,
        max_concurrency=WORK_THREADS,
        concurrency_groups={"control": _CONTROL_THREADS, "quick": 2},
        enable_task_events=False,
    )(WorkerActor)
