import subprocess
import sys
import tomllib
from pathlib import Path

import opweave as ow

ROOT = Path(__file__).parents[1]
LAYERS = [
    "schemas",
    "array_api",
    "ops",
    "opdefs",
    "graph",
    "function",
    "session",
    "models",
    "backends",
    "monitoring",
    "eager",
    "remote",
    "workbench",
    "cli",
    "public_types",
]


def test_every_subpackage_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    found = {".".join(["opweave", *folder.relative_to(ROOT).parts]) for folder in folders}
    assert set(listed) == {"opweave", "opweave.types", *found}


def test_every_public_name_exists():
    assert [name for name in ow.__all__ if not hasattr(ow, name)] == []
    assert {name for names in ow._LAZY_MODULES.values() for name in names} <= set(ow.__all__)


def test_importing_and_running_load_only_numpy_and_protobuf(tmp_path):
    code = """
import sys
before = set(sys.modules)
import opweave as ow
with ow.Graph().as_default() as graph:
    ow.Session(graph).run(ow.ops.tanh(ow.ops.constant([1.0]) + 1))
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert {name for name in loaded if name[0] != "_"} <= {"opweave", "numpy", "google"}
