import os
import secrets
from pathlib import Path

import pytest

import opweave as ow
from support import remote

PLUGIN = "support.remote_plugin"


@pytest.fixture(scope="session")
def ray_address():
    """This process joins a two-node Ray cluster that asks for a token."""
    remote.require_loopback_only()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        patch.setenv("PYTHONPATH", str(Path(remote.__file__).parents[1]), prepend=os.pathsep)
        with remote.two_ray_nodes() as address:
            ow.load_plugin(PLUGIN)
            ow.remote.connect(address)
            yield address
            ow.remote.disconnect()


@pytest.fixture(scope="session")
def cluster(ray_address):
    """Workers with two CPUs each, which no test may stop."""
    config = ow.protos.ConfigProto(device_count={"CPU": 2}, intra_op_parallelism_threads=1)
    with ow.remote.start_cluster(
        {"ps": 1, "worker": 2}, config=config, plugins=[PLUGIN]
    ) as workers:
        yield workers


@pytest.fixture
def workers(cluster):
    """The server and the two workers, once the clients of earlier tests have gone."""
    remote.eventually(lambda: not any(x.status().clients for x in cluster.workers.values()))
    return list(cluster.workers.values())


@pytest.fixture
def context(cluster, workers):
    with ow.Context() as context, context.as_default():
        context.set_server_def(cluster.server_def)
        yield context


@pytest.fixture(params=["sync", "async"])
def any_context(cluster, workers, request):
    with ow.Context(asynchronous=request.param == "async") as context, context.as_default():
        context.set_server_def(cluster.server_def)
        yield context


@pytest.fixture
def spare(ray_address):
    """Starts workers of the job 'spare', which a test may stop or kill."""
    started = []

    def start(index=0, address=None, config=None):
        jobs = {"spare": {index: address or remote.fresh_address()}}
        server_def = ow.remote.server_def(jobs, "spare", index, config=config)
        started.append(ow.remote.start_worker(server_def, plugins=[PLUGIN]))
        return started[-1]

    yield start
    for worker in started:
        worker.stop()
