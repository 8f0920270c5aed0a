"""The public API keeps its promises, and is whole: documented, printable and nameable."""

import ast
import contextlib
import inspect
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.schemas.public import declared
from support.public_api import promises, reference
from support.public_api.surface import entries, exported

ROOT = Path(__file__).parents[1]
RECORD = "Run: python scripts/record_api.py"


def test_every_break_of_a_released_api_has_its_upgrade_step():
    problems = promises.unannounced(promises.current())
    assert not problems, promises.BROKEN.format("\n".join(problems))


def test_everything_public_is_recorded():
    assert promises.LISTING.read_text("utf-8") == promises.as_text(promises.current()), RECORD


def test_the_reference_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.page(), RECORD


def test_every_release_with_stored_files_has_its_api_on_record():
    releases = {folder.name for folder in (ROOT / "tests/stored").iterdir()}
    assert {listing.stem for listing in promises.RELEASES.iterdir()} == releases


@pytest.mark.parametrize(
    ("changelog", "is_announced"),
    [
        ("## 2.0\n### Upgrading\n- For `ow.vanished(x)`, write `x`.\n## 1.0\n", True),
        ("## 3.0\n## 2.0\n### Upgrading\n- `ow.vanished` is gone.\n### Added\n## 1.0\n", True),
        ("## 2.0\n### Upgrading\n- `ow.vanished_too` is gone.\n## 1.0\n", False),
        ("## 2.0\n### Upgrading\n### Fixed\n- `ow.vanished` is gone.\n## 1.0\n", False),
        ("## 2.0\n## 1.0\n### Upgrading\n- `ow.vanished` takes x.\n", False),
    ],
)
def test_recording_a_break_needs_an_upgrade_step(changelog, is_announced, tmp_path, monkeypatch):
    (tmp_path / "1.0.txt").write_text("ow.vanished: (x)\n", "utf-8")
    (tmp_path / "CHANGELOG.md").write_text(changelog, "utf-8")
    monkeypatch.setattr(promises, "RELEASES", tmp_path)
    monkeypatch.setattr(promises, "CHANGELOG", tmp_path / "CHANGELOG.md")
    monkeypatch.setattr(promises, "LISTING", tmp_path / "listing")
    monkeypatch.setattr(reference, "PAGE", tmp_path / "api.md")
    monkeypatch.setattr(sys, "path", list(sys.path))
    refusal = pytest.raises(SystemExit, match=r"ow\.vanished: it is gone")
    with contextlib.nullcontext() if is_announced else refusal:
        runpy.run_path(str(ROOT / "scripts/record_api.py"), run_name="__main__")
    assert promises.LISTING.exists() == is_announced


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3)", None),
        ("(a, *, b)", "(a=0, b=1)", None),
        ("(a, /)", "(b)", None),
        ("(a, *, b, c)", "(a, *, c, b)", None),
        ("(*a, **b)", "(*x, name=None, **y)", None),
        ("(a, b)", "(a)", "b is gone"),
        ("(a, b)", "(a, **b)", "b is gone"),
        ("(a, b)", "(b, a)", "no longer argument"),
        ("(a, b=1)", "(a, *, b=1)", "no longer argument 2"),
        ("(a, b=1)", "(a, c=0, b=1)", "no longer argument 2"),
        ("(a)", "(a, /)", "no longer be given by keyword"),
        ("(a='x')", "(a='y')", "default of a"),
        ("(a=None)", "(a)", "default of a"),
        ("(a)", "(a, *, b)", "b is new"),
        ("(*a)", "(b=0, *a)", "no longer takes"),
        ("(**a)", "()", "no longer takes"),
        ("()", "", "has become"),
        ("", "()", "has become"),
    ],
)
def test_a_change_of_signature_is_judged_by_the_calls_that_it_breaks(old, new, problem):
    found = promises.broken({"ow.f": old}, {"ow.f": new})
    assert found == [] if problem is None else problem in found[0]


def test_options_may_be_added_but_not_changed_or_required():
    old = {"opweave run": "MODEL", "opweave run --seed": "VALUE = 0"}
    assert promises.broken(old, old | {"opweave run --new": "VALUE", "opweave new": "A"}) == []
    assert promises.broken(old, old | {"opweave run --seed": "VALUE = 1"})
    assert promises.broken(old, old | {"opweave run --new": "VALUE (required)"})


def test_a_member_may_move_to_a_base_class():
    new = {"ow.A.f": "(x)", "ow.B is an ow.A": ""}
    assert promises.broken({"ow.B.f": "(x)"}, new) == []
    assert promises.broken({"ow.B.f": "(x, y)"}, new)


def test_everything_public_has_a_docstring():
    exempt = ("field", "message", "operator")
    assert [x.path for x in entries() if x.kind not in exempt and not x.doc] == []


def classes():
    return [x for x in entries() if x.kind == "class"]


def test_every_class_says_which_of_its_members_are_public():
    def is_settled(cls):
        is_record = hasattr(cls, "_fields") or hasattr(cls, "__dataclass_fields__")
        return is_record or cls is ow.Code or not declared.keys().isdisjoint(cls.__mro__)

    assert [x.path for x in classes() if not is_settled(x.value)] == []


def test_every_class_that_has_instances_prints_them():
    silent = [x.path for x in classes() if x.value.__repr__ is object.__repr__]
    assert silent == ["ow.Tensor", "ow.types.Applied"]  # These are abstract.


def test_every_class_in_a_signature_can_be_named():
    named, unnamed = [x for x in exported().values() if isinstance(x, type)], set()
    internal = {
        name: value
        for module_name, module in list(sys.modules.items())
        if module_name.startswith("opweave.")
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module_name
    }
    for entry in entries():
        annotations = [entry.gives]
        if entry.form.startswith("(") and entry.path.startswith("ow."):
            parameters = inspect.signature(entry.value).parameters.values()
            annotations += [str(x.annotation) for x in parameters if x.name[0] != "_"]
        for word in re.findall(r"(?<![.\w])[A-Z]\w+(?![\w\[])", " ".join(annotations)):
            if word in internal and not any(x.__name__ == internal[word].__name__ for x in named):
                unnamed.add(f"{entry.path} uses {word}")
    assert unnamed == set()


def test_dir_shows_only_what_is_promised():
    def shown(value):
        return {name for name in dir(value) if not name.startswith("__")}

    assert "nodes" not in shown(ow.Graph()) and "create_op" in shown(ow.Graph())
    assert shown(ops.constant(1.0)) >= {"shape", "numpy", "device"}
    assert "array" not in shown(ops.constant(1.0))
    assert shown(ow.xla) == {"Module", "Options", "as_jax", "export"}

    class Mine(ow.devices.Device):
        count = 0

    assert "count" in shown(Mine("/job:localhost/replica:0/task:0/device:MINE:0"))


def test_the_manual_and_the_examples_use_only_what_is_promised():
    allowed = {x.name for x in entries()} | {*dir(np.ndarray), *dir(np), *dir(list), *dir(dict)}
    allowed |= {*dir(str), *dir(Path)}
    hidden = {name for x in classes() for name in dir(x.value) if name[0] != "_"} - allowed
    hidden |= {"nodes", "scopes", "metadata", "runtime"}
    sources = {x.name: x.read_text("utf-8") for x in (ROOT / "examples").glob("*.py")}
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        blocks = re.findall(r"(?ms)^```py(?:thon)?\n(.*?)^```", page.read_text("utf-8"))
        sources[page.name] = "\n".join(blocks)
    used = {
        f"{name}: {ast.unparse(node)}"
        for name, source in sources.items()
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and node.attr in hidden
    }
    assert used == set()


def test_the_manuals_commands_use_only_options_that_exist():
    known = {x.path for x in entries()}
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for command, rest in re.findall(
            r"(?m)^opweave (\w+) (\S+ -[^#\n]*)", page.read_text("utf-8")
        ):
            for option in (word for word in rest.split() if word.startswith("-")):
                assert f"opweave {command} {option}" in known, page.name
