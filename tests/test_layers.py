"""The shape of the source. import-linter checks the order of the layers."""

import ast
import functools
import re
from pathlib import Path

import networkx as nx

from opweave.schemas.providers import PROVIDERS, provider

ROOT = Path(__file__).parents[1]
FOLDERS = [x.parent for x in ROOT.glob("*/__init__.py")]
SOURCES = {*ROOT.glob("*.py"), *(x for folder in FOLDERS for x in folder.rglob("*.py"))}
# Parsing every file would take seconds.
RELATIVE_IMPORT = re.compile(r"(?m)^ *(from \.[\w.]* import (?:\([^)]*\)|.*))")


@functools.cache
def source_of(module):
    return next(
        (x for x in (module.with_suffix(".py"), module / "__init__.py") if x in SOURCES), None
    )


def imports_of(path):
    """The files that it imports, inside functions and for type checkers too."""
    for node in ast.parse("\n".join(RELATIVE_IMPORT.findall(path.read_text("utf-8")))).body:
        module = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
        for alias in node.names:
            yield source_of(module / alias.name) or source_of(module)


def test_no_circle_of_imports_crosses_folders():
    imports = nx.DiGraph((path, imported) for path in SOURCES for imported in imports_of(path))
    assert imports.has_edge(ROOT / "session/session.py", ROOT / "graph/graph.py")
    for circle in nx.strongly_connected_components(imports):
        assert len({path.relative_to(ROOT).parts[0] for path in circle}) == 1, sorted(circle)


def test_every_provider_exists():
    needs_an_extra = {"compile_stablehlo", "stablehlo_passed_arguments"}
    assert all(provider(service) for service in PROVIDERS.keys() - needs_an_extra)
