"""The manual's examples run, what it names exists, and its generated pages are current."""

import functools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import opweave as ow
from support.public_api import surface

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL, ROOT / "CONTRIBUTING.md"]
CHANGELOG = ROOT / "CHANGELOG.md"


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


def examples(page):
    """A page's Python, with the manual's `console` commands in their places between the blocks."""
    blocks = re.findall(r"(?ms)^```(python|console)\n(.*?)^```", page.read_text("utf-8"))
    lines = []
    for language, code in blocks:
        if language == "python":
            lines.append(code)
        elif page in MANUAL:
            lines.append("from opweave.cli.app import app as _command")
            lines += [
                f"assert not _command({shlex.split(line)[1:]}, standalone_mode=False), {line!r}"
                for line in code.splitlines()
            ]
    return "\n".join(lines)


@each(filter(examples, PAGES))
def test_the_examples_run_in_order(page, tmp_path):
    # In a process of its own, because some register ops or change limits.
    (tmp_path / "examples.py").write_text(examples(page), "utf-8")
    command = [sys.executable, "-W", "error::RuntimeWarning", "examples.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


@functools.cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each([*PAGES, CHANGELOG])
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    text = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in MANUAL if f"docs/{page.name}" not in text] == []


@functools.cache
def project_files():
    found = []
    for folder, folders, names in os.walk(ROOT):
        folders[:] = [x for x in folders if x == ".ci" or not re.match(r"\.|__|build$|venv$", x)]
        found += [Path(folder, name).relative_to(ROOT).as_posix() for name in names]
    return found


@functools.cache
def project_paths():
    """Each file and folder, by its whole path and by each shorter ending of that."""
    paths = set()
    for file in project_files():
        parts = re.findall(r"[^/]+/?", file)
        for end in range(1, len(parts) + 1):
            paths.update("".join(parts[start:end]) for start in range(end))
    return paths


# These stand for a user's files or for name scopes.
NOT_OURS = {"import/", "model.py", "name/", "new/", "old/", "toy_plugin.py"}


def missing_paths(text):
    """Source files, folders in backticks, and paths from the project's root that lead nowhere."""
    paths = project_paths()
    words = {
        x.rstrip(".") for x in re.findall(r"(?<![\w./$:-])(?:\.\./)?[\w.-]+[./][\w./-]*", text)
    }
    names = [
        x.removeprefix("../")
        for x in words
        if re.search(r"\w\.(py|pyi|md|sh|js|css|toml|binpb)$", x)
        or (x.endswith("/") and f"`{x}`" in text)
        or (x.partition("/")[0] in (".ci", "benchmarks", "docs", "examples", "scripts", "tests"))
    ]
    return sorted(x for x in names if not ({x, f"{x}/"} & paths or x in NOT_OURS))


def test_missing_paths_are_noticed():
    text = "See graph/seam.py, `lowering/`, .ci/run and seams.py. Or `lower/`, or tests/gone."
    assert missing_paths(text) == ["lower/", "seams.py", "tests/gone"]


@each(PAGES)
def test_the_files_that_a_page_names_exist(page):
    assert missing_paths(page.read_text("utf-8")) == []


@functools.cache
def sources():
    names = [x for x in project_files() if x.endswith((".py", ".sh", ".js")) or x == ".ci/run"]
    return {name: (ROOT / name).read_text("utf-8") for name in names}


def docstrings_and_comments(source):
    # Parsing every file would take seconds.
    parts = source.split('"' * 3)
    pairs = zip(parts[::2], parts[1::2], strict=False)
    docstrings = [text for before, text in pairs if not before.rpartition("\n")[2].strip(" r")]
    return "\n".join(docstrings + re.findall(r"(?<!\S)(?:#|//) (.*)", source))


def test_what_docstrings_and_comments_name_exists():
    texts = {name: docstrings_and_comments(source) for name, source in sources().items()}
    assert __doc__ in texts["tests/test_docs.py"]
    found = {name: missing_paths(x) + missing_names(x, "ow|opweave") for name, x in texts.items()}
    assert {name: missing for name, missing in found.items() if missing} == {}


def missing_names(text, namespaces="ow|opweave|ops|edit|workbench|lookup|monitoring|limits"):
    """Dotted names such as `ow.edit.cut` that do not resolve."""
    missing = []
    for name in set(re.findall(rf"(?<![\w./-])(?:{namespaces})(?:\.[A-Za-z_]\w*)+", text)):
        parts = re.sub(r"^(ow|opweave)\.", "", name).split(".")
        # `opweave.plugins` is the group of entry points.
        if parts[-1] in ("md", "py", "txt") or name == "opweave.plugins":
            continue
        try:
            functools.reduce(getattr, parts, ow)
        except (AttributeError, ow.Error):
            module = "/".join(parts)
            if not {f"{module}.py", f"{module}/__init__.py"} & set(project_files()):
                missing.append(name)
    return sorted(missing)


def test_missing_names_are_noticed():
    text = "ow.edit.cut, ops.raw.Add, opweave.graph.seam, ow.edit.snip and ops.raw.Plus."
    assert missing_names(text) == ["ops.raw.Plus", "ow.edit.snip"]


@each(page for page in PAGES if page.name != "api.md")
def test_the_names_in_a_pages_prose_exist(page):
    assert missing_names(prose(page)) == []


@each([*PAGES, CHANGELOG])
def test_the_environment_variables_are_read(page):
    for name in set(re.findall(r"OPWEAVE_\w+", page.read_text("utf-8"))):
        assert any(f'"{name}"' in text or f"${{{name}" in text for text in sources().values()), name


@each(PAGES)
def test_the_commands_and_their_options_exist(page):
    known = {x.path for x in surface.entries() if x.kind in ("command", "option")}
    text = page.read_text("utf-8")
    for command, rest in re.findall(r"(?m)(?:^|`)opweave ([a-z]+)([^`#\n]*)", _code_in(text)):
        for option in ["", *re.findall(r" --(?!help)[a-z][\w-]*", rest)]:
            assert f"opweave {command}{option}" in known

    # An option on its own may also be one of a script's.
    for option in set(re.findall(r"`(--[a-z][\w-]*)", prose(page))) - {"--help", "--no-deps"}:
        is_the_commands = any(path.endswith(f" {option}") for path in known)
        assert is_the_commands or any(f'"{option}"' in x for x in sources().values()), option


def _code_in(text):
    blocks = re.findall(r"(?ms)^```(?:sh|console)\n(.*?)^```", text)
    return "\n".join([*blocks, *re.findall(r"`[^`]+`", re.sub(r"(?s)```.*?```", "", text))])


def test_the_lists_of_ops_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/list_kernels.py", tmp_path], check=True)
    for name in ("docs/ops.md", "opdefs/families/index.txt"):
        assert (tmp_path / Path(name).name).read_bytes() == (ROOT / name).read_bytes(), name


def test_the_stub_of_the_raw_ops_is_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/write_raw_stub.py", tmp_path], check=True)
    assert (tmp_path / "raw.pyi").read_bytes() == (ROOT / "graph/ops/raw.pyi").read_bytes()


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_the_quick_start_runs(backend, tmp_path):
    command = [sys.executable, ROOT / "examples/quick_start.py", backend]
    assert f"{backend}" in subprocess.check_output(command, cwd=tmp_path, text=True)
