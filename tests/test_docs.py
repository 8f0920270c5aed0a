"""The manual's examples run, its links lead somewhere, and its generated page is current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run_in_order(page, tmp_path):
    # In a process of its own, because some register ops or change limits.
    (tmp_path / "examples.py").write_text("\n".join(examples(page)), "utf-8")
    command = [sys.executable, "-W", "error::RuntimeWarning", "examples.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    text = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in text] == []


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
