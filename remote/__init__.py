"""`opweave.remote`: workers on other machines, by way of Ray."""

from .actor import WorkerStatus
from .mapping import map_batches
from .ray_cluster import connect, disconnect
from .server_def import server_def
from .workers import Cluster, Worker, start_cluster, start_worker

__all__ = [
    "Cluster",
    "Worker",
    "WorkerStatus",
    "connect",
    "disconnect",
    "map_batches",
    "server_def",
    "start_cluster",
    "start_worker",
]


def __dir__() -> list[str]:
    return __all__
