"""Check the manual's examples with mypy, as a user's programs against the installed package.

Usage: python scripts/typecheck_examples.py [MYPY_OPTION...]

mypy needs the package under its own name, so run this in a folder that holds `opweave`.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The examples have no annotations, and one page's examples reuse their names.
OPTIONS = [
    "--config-file=",
    "--check-untyped-defs",
    "--allow-redefinition",
    "--follow-imports=silent",
]


def program(page):
    """The page with all but its Python blanked, so that an error's line is the page's."""
    parts = re.split(r"(?ms)(?<=^```python\n)(.*?)(?=^```)", page.read_text("utf-8"))
    return "".join(x if at % 2 else "\n" * x.count("\n") for at, x in enumerate(parts))


def main():
    with tempfile.TemporaryDirectory() as folder:
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
            Path(folder, f"{page.stem}_md.py").write_text(program(page), "utf-8")
        return subprocess.call([sys.executable, "-m", "mypy", *OPTIONS, *sys.argv[1:], folder])


if __name__ == "__main__":
    sys.exit(main())
