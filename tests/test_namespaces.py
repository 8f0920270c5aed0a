"""Every public namespace is a module that can be imported by its name."""

import importlib
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import opweave as ow

ROOT = Path(__file__).parents[1]
NAMESPACES = [
    "debugging",
    "devices",
    "eager",
    "edit",
    "lookup",
    "monitoring",
    "nest",
    "ops",
    "profiler",
    "protos",
    "remote",
    "types",
    "workbench",
    "xla",
]


def test_the_list_of_namespaces_is_complete():
    assert [x for x in ow.__all__ if isinstance(getattr(ow, x), type(ow))] == NAMESPACES


@pytest.mark.parametrize("name", NAMESPACES)
def test_importing_a_namespace_gives_the_attribute(name):
    module = importlib.import_module(f"opweave.{name}")
    assert module is getattr(ow, name)
    assert all(hasattr(module, member) for member in dir(module))
    assert not hasattr(module, "absent")


@pytest.mark.parametrize("name", NAMESPACES)
def test_the_wheel_has_a_file_for_type_checkers(name):
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folder = ROOT / settings["package-dir"].get(f"opweave.{name}", name)
    is_package = f"opweave.{name}" in settings["packages"] and (folder / "__init__.py").exists()
    assert is_package or (ROOT / f"{name}.py").exists()


def test_namespaces_load_on_their_first_import_and_no_sooner(tmp_path):
    code = f"""
import sys
import opweave
assert not [x for x in sys.modules if x.startswith(("opweave.session", "opweave.function"))]
from opweave.types import Fact, Signature
from opweave.protos import GraphDef
from opweave.ops import tanh
import {", ".join(f"opweave.{name}" for name in NAMESPACES)}
assert opweave.types.Fact is Fact and not {{"jax", "ray"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_checkout_hides_nothing_of_the_standard_library():
    """Python and mypy, started in a checkout, look there first."""
    assert not {path.name.partition(".")[0] for path in ROOT.iterdir()} & sys.stdlib_module_names
