"""A program that runs a Ray node on loopback for as long as the process that started it.

It takes that process's id, prints the node's address, and ends the node when its input has a byte
or ends, or when its parent changes. It is run by its path, and imports nothing of opweave.
"""

import contextlib
import os
import sys
import threading
from typing import Any

from ray._private.node import Node
from ray._private.parameter import RayParams

import psutil  # isort: skip  # Ray bundles it, and puts it on the path.

_POLL_SECONDS = 0.2


class _Head(Node):
    def start_api_server(self, *arguments: Any, **options: Any) -> None:
        """Skip the API server.

        With no dashboard it serves only usage statistics, for which it queries the clouds' metadata
        services even when reporting is off.
        """


def _serve(parent: int) -> None:
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Ray's processes must not hold the pipe open.
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        include_dashboard=False,
        no_monitor=True,
        resources={"TPU": 0},  # Ray asks Google's metadata service about the TPUs that it finds.
        # The port for metrics would ask for no token.
        _system_config=dict[str, Any](enable_metrics_collection=False),
    )
    head = _Head(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True)
    with report:
        print(head.address, file=report)
    reader = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    reader.start()
    # A fork of the parent keeps the pipe open, so the end of the input is not enough.
    while reader.is_alive() and (os.name == "nt" or os.getppid() == parent):
        reader.join(_POLL_SECONDS)


def _kill_descendants() -> None:
    """Kill all child processes, since Ray's agents would outlive their raylet."""
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    try:
        _serve(int(sys.argv[1]))
    finally:
        _kill_descendants()
