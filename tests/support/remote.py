"""Real Ray clusters and workers for the tests."""

import contextlib
import itertools
import os
import signal
import time
from pathlib import Path

import opweave as ow

HOSTS = ("127.0.0.1", "127.0.0.2")
PS, FIRST, SECOND = (
    f"/job:{job}/replica:0/task:{index}" for job, index in (("ps", 0), ("worker", 0), ("worker", 1))
)
_ports = itertools.count(2000)


def cpu(task, number=0):
    return f"{task}/device:CPU:{number}"


def on(device, function, *arguments, **keywords):
    with ow.device(device):
        return function(*arguments, **keywords)


@contextlib.contextmanager
def stuck(worker):
    pid = worker.status().pid
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def require_loopback_only():
    """Ray looks up cloud metadata addresses, so it must have nowhere to send that."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "run these tests through scripts/on_loopback.sh"


def eventually(condition, seconds=30):
    """For what another process does in its own time. The limit is only there to end a failure."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.02)


def kill(worker):
    os.kill(worker.status().pid, signal.SIGKILL)


def fresh_address(host=HOSTS[0]):
    return f"{host}:{next(_ports)}"


def client_def(cluster, config=None):
    jobs = {"localhost": ["localhost:0"], **cluster}
    return ow.remote.server_def(jobs, "localhost", config=config)


def requests(worker, kind):
    return worker.status().requests.get(kind, 0)


@contextlib.contextmanager
def two_ray_nodes():
    """Each has a loopback address and an object store of its own. Gives the address of the head."""
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for host in HOSTS:
            options = {"num_cpus": 1, "object_store_memory": 1 << 28, "include_dashboard": False}
            cluster.add_node(node_ip_address=host, **options)
        yield cluster.address
    finally:
        cluster.shutdown()
