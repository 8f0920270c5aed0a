"""`auto` answers on numpy, with one warning, whatever is wrong with a compiler."""

import subprocess
import sys
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends import registry
from opweave.backends.native import jit
from opweave.session.plan import executable
from opweave.session.plan.background import QUEUE

_SCRIPT = """
import sys, warnings
sys.path.insert(0, sys.argv[1])
import opweave as ow
from opweave.session.plan import background, executable

warnings.simplefilter("always")
executable.SECONDS_BEFORE_COMPILING = executable._SHORTEST_RUN_WORTH_COMPILING = 0
executable._SECONDS_TO_COMPILE_A_NODE = 0
with ow.Graph().as_default() as graph:
    x = ow.ops.placeholder("float32", [None])
    y = x * x + 1
jit = ow.protos.ConfigProto()
jit.graph_options.optimizer_options.global_jit_level = 1
for config in (None, jit, None, jit):
    session = ow.Session(graph, config=config)
    for _ in range(50):
        assert session.run(y, {x: [2, 3]}).tolist() == [5, 10]
background.QUEUE.wait()
for backend in ("native", "xla"):
    try:
        ow.Session(graph, backend=backend).run(y, {x: [2, 3]})
    except ow.UnimplementedError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("source", "cause", "modules"),
    [
        ("__version__ = '0.4.30'", "version 0.4.30 is installed", ["llvmlite", "jax"]),
        ("raise OSError('no library')", "no library", ["llvmlite", "jax", "jax_plugins"]),
    ],
)
def test_an_old_or_broken_package_gives_one_warning(tmp_path, source, cause, modules):
    for module in modules:
        (tmp_path / f"{module}.py").write_text(source)
    command = [sys.executable, "-P", "-c", _SCRIPT, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("RuntimeWarning") == done.stderr.count(cause) == 2
    assert done.stdout.count(cause) == 2


@pytest.fixture
def eager_to_compile(monkeypatch):
    monkeypatch.setattr(registry, "_warned", {})
    for name in ("SECONDS_BEFORE_COMPILING", "_SHORTEST_RUN_WORTH_COMPILING"):
        monkeypatch.setattr(executable, name, 0)
    monkeypatch.setattr(executable, "_SECONDS_TO_COMPILE_A_NODE", 0)


def warnings_of_many_runs(graph, config=None):
    x = ops.placeholder("float32", [None])
    fetches = [ops.tanh(x * x) + n for n in (1, 2)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = ow.Session(graph, config=config)
        for n, y in enumerate(fetches, 1):
            for _ in range(100):
                assert session.run(y, {x: np.zeros(8)}).tolist() == [n] * 8
        QUEUE.wait()
    return [str(warning.message) for warning in caught]


def raising(kind):
    def fail(*_):
        raise kind("it broke")

    return fail


@pytest.mark.parametrize("kind", [RuntimeError, OSError, RecursionError])
def test_a_failure_of_llvm_gives_one_warning(graph, eager_to_compile, monkeypatch, kind):
    monkeypatch.setattr(jit, "load", raising(kind))
    (message,) = warnings_of_many_runs(graph)
    assert "native" in message
    assert "it broke" in message


@pytest.mark.xla
def test_a_failure_of_jax_gives_one_warning(graph, eager_to_compile, monkeypatch):
    monkeypatch.setattr("opweave.backends.xla.region.compile_on", raising(AttributeError))
    config = ow.protos.ConfigProto()
    config.graph_options.optimizer_options.global_jit_level = 1
    (message,) = warnings_of_many_runs(graph, config)
    assert "it broke" in message


def test_the_oldest_versions_are_those_of_the_extras():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for backend in (registry.NATIVE, registry.XLA):
        extra = project["optional-dependencies"][backend.name]
        assert f"{backend.package}>={backend.oldest}" in extra
