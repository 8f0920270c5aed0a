"""Programs that start Ray themselves, or find none. Each needs a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.remote import require_loopback_only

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
