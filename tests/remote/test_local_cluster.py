"""Programs that start Ray themselves, or find none. Each needs a process of its own."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.remote import eventually, require_loopback_only

pytestmark = pytest.mark.ray
ROOT = Path(__file__).parents[2]


def output_of(*arguments, folder=None, **variables):
    require_loopback_only()
    inherited = {name: value for name, value in os.environ.items() if "RAY_AUTH" not in name}
    command, environment = [sys.executable, *arguments], inherited | variables
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_example_trains_as_a_local_run_does():
    output = output_of(ROOT / "examples/remote_workers.py")
    assert output.count("had 50 calls in 50 steps") == 3 and "those of the local run" in output


AFTER_THE_MANUAL = """
import ray
assert not ray.is_initialized()
model = ow.load("double")
for use in (lambda: weight + 1, lambda: list(ow.remote.map_batches(model, batches, cluster))):
    try:
        with context.as_default():
            use()
    except ow.Error as error:
        print(error.code.name)
assert not ray.is_initialized()
"""


def test_the_manuals_examples_run_and_leave_ray_stopped(tmp_path):
    page = (ROOT / "docs/remote.md").read_text("utf-8")
    blocks = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(blocks) > 3
    output = output_of("-c", "\n".join([*blocks, AFTER_THE_MANUAL]), folder=tmp_path)
    assert output.endswith("UNAVAILABLE\nUNAVAILABLE\n")


JOINING = """
import sys
import opweave as ow

server_def = ow.remote.server_def({"client": ["a:1"], "worker": ["b:1"]}, "client")
attempts = [lambda: ow.Context().set_server_def(server_def)]
attempts += [lambda x=x: ow.remote.connect(x) for x in sys.argv[1:]]
for attempt in attempts:
    try:
        attempt()
    except ow.Error as error:
        print(error.code.name, *str(error).split())
"""


def test_with_no_cluster_to_reach_or_the_wrong_token_it_is_unavailable(ray_address):
    wrong = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64}
    lines = output_of("-c", JOINING, "127.0.0.1:1", ray_address, **wrong).splitlines()
    assert [line.split()[0] for line in lines] == ["UNAVAILABLE"] * 3
    assert "not part of a Ray cluster" in lines[0] and "127.0.0.1:1" in lines[1]
    assert "token" in lines[2].lower()


# Each Python process of the cluster logs the hosts that it looks up, connects to or binds.
RECORDER = """
import os, sys

def record(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect", "socket.bind", "socket.sendto"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if isinstance(address, tuple):
            with open(os.environ["HOSTS_LOG"], "a") as log:
                print(address[0], file=log)

sys.addaudithook(record)
"""
STARTING = """
import os, sys, threading
import opweave as ow

del os.environ["RAY_USAGE_STATS_ENABLED"], os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
clusters = []
thread = threading.Thread(target=lambda: clusters.append(ow.remote.start_cluster({"worker": 1})))
thread.start()
thread.join()
(worker,) = clusters[0].workers.values()
print(worker.status().pid, sys.modules["ray"].get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
"""


def processes_with(marker):
    found = set()
    for path in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            if path.readlink() == marker:
                found.add(int(path.parent.name))
    return found


def test_a_started_cluster_is_private_and_ends_with_its_parent(tmp_path):
    require_loopback_only()
    (home := tmp_path / "home").mkdir()
    (tmp_path / "sitecustomize.py").write_text(RECORDER)
    search_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    variables = {name: value for name, value in os.environ.items() if "RAY_AUTH" not in name}
    variables |= {"HOME": str(home), "PYTHONPATH": search_path, "RAY_AUTH_MODE": "disabled"}
    variables["HOSTS_LOG"] = str(tmp_path / "hosts")
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", STARTING]
    with subprocess.Popen(command, cwd=tmp_path, env=variables, **options) as parent:
        worker, address = parent.stdout.readline().split()
        assert {parent.pid, int(worker)} < processes_with(tmp_path)
        stranger = output_of("-c", JOINING, address, HOME=str(home), RAY_AUTH_MODE="disabled")
        assert stranger.count("UNAVAILABLE") == 2 and "token" in stranger.lower()
        parent.kill()
        eventually(lambda: not processes_with(tmp_path), seconds=20)
    hosts = set((tmp_path / "hosts").read_text().split())
    assert "127.0.0.1" in hosts and hosts <= {"127.0.0.1", "::1", "localhost"}
    assert not list(home.glob("*ray*"))
