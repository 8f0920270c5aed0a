"""First use from many threads, and the rule that all concurrency comes from one module."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import opweave as ow

ROOT = Path(ow.__file__).parent
NOT_THE_PACKAGE = {"tests", "benchmarks", "scripts", "examples", "docs", "build"}
BYPASSES = {
    *(f"threading.{x}" for x in ("Lock", "RLock", "Condition", "Event", "Barrier", "Timer")),
    *(f"threading.{x}" for x in ("Thread", "Semaphore", "BoundedSemaphore")),
    *("_thread", "multiprocessing", "concurrent", "queue.Queue", "os.register_at_fork"),
    *("functools.cached_property", "importlib.import_module", "gc.disable"),
    *("warnings.catch_warnings", "os.cpu_count", "os.sched_getaffinity"),
}
MECHANISM = {"schemas/concurrency.py", "schemas/machine.py"}
EXCEPTIONS = {
    ("remote/active_calls.py", "threading.BoundedSemaphore"),  # Only tried, in a Ray worker.
    ("remote/ray_head.py", "threading.Thread"),  # A program of its own, which imports no opweave.
}


def bypasses_in(source):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if isinstance(node.func.value, ast.Name):
                names.add(f"{node.func.value.id}.{node.func.attr}")
        elif isinstance(node, ast.FunctionDef):
            names.update(map(ast.unparse, node.decorator_list))
    return {name for name in names if BYPASSES & {name, name.partition(".")[0]}}


def test_the_scan_sees_bypasses():
    source = "from concurrent import futures\n@functools.cached_property\ndef f(): threading.Lock()"
    assert len(bypasses_in(source)) == 3


def test_every_lock_and_thread_comes_from_the_concurrency_module():
    folders = [x.parent for x in ROOT.glob("*/__init__.py") if x.parent.name not in NOT_THE_PACKAGE]
    paths = [*ROOT.glob("*.py"), *(path for folder in folders for path in folder.rglob("*.py"))]
    found, words = set(), {name.rpartition(".")[2] for name in BYPASSES}
    for path in paths:
        name, source = path.relative_to(ROOT).as_posix(), path.read_text("utf-8")
        if name not in MECHANISM and any(word in source for word in words):
            found |= {(name, bypass) for bypass in bypasses_in(source)}
    assert found == EXCEPTIONS


FIRST_USE = """
import gc, os, random, sys, threading, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import opweave as ow
from opweave import ops

def state():
    return gc.isenabled(), sys.getrecursionlimit(), np.geterr(), dict(os.environ)

def compiled():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [])
        return ow.Session(graph, backend="native").run(x * 3, {x: 1})

def queued():
    with ow.Context(asynchronous=True) as context, context.as_default():
        return float(ops.reduce_sum(ops.sqrt([1.0, 4.0])))

uses = [
    lambda: ow.load(sys.argv[1]).signatures["f"](x=1.0)["y"],
    lambda: 3 * len(ow.protos.GraphDef(node=[ow.protos.NodeDef()]).node),
    lambda: ow.grad(lambda x: x * 3)(ops.constant(1.0)),
    lambda: ow.trace(lambda x: ow.cond(x > 0, lambda: x * 3, lambda: x))(np.float32(1)),
    lambda: ow.profiler and 3,
    lambda: ow.monitoring and 3,
    lambda: ow.workbench.inspect(sys.argv[1]) and 3,
    compiled,
    queued,
] * 2
random.Random(sys.argv[2]).shuffle(uses)
before, barrier = state(), threading.Barrier(len(uses))
sys.setswitchinterval(1e-5)

def run(use):
    barrier.wait()
    return float(use())

with ThreadPoolExecutor(len(uses)) as pool:
    assert list(pool.map(run, uses)) == [3] * len(uses)
assert state() == before
ow.save_model(ow.load(sys.argv[1]), sys.argv[1] + sys.argv[2])
"""


def test_first_use_from_many_threads(tmp_path):
    w = ow.Variable(np.float32(3))
    function = ow.trace(lambda x: {"y": x * w}).get_concrete_function(ow.TensorSpec([]))
    ow.save_model({"f": function}, tmp_path / "model")
    for seed in range(int(os.environ.get("OPWEAVE_TEST_SEEDS", "2"))):
        command = [sys.executable, "-P", "-c", FIRST_USE, tmp_path / "model", str(seed)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
