"""Install this checkout into .venv, if that is not done yet, and run something with it.

Usage: python3 scripts/develop.py quick-start | test [PYTEST_ARGUMENT...]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# Each task's extra, and its arguments to Python.
TASKS = {
    "quick-start": ("native", ["examples/quick_start.py", "native"]),
    "test": ("test", ["-P", "-m", "pytest", "--numprocesses", "auto", "--maxprocesses", "4"]),
}


def install(extra: str) -> None:
    settings = (ROOT / "pyproject.toml").read_bytes()
    stamp = ENVIRONMENT / f"installed-{extra}"
    if stamp.exists() and stamp.read_bytes() == settings:
        return
    print(f"Installing opweave[{extra}] into {ENVIRONMENT}", file=sys.stderr)
    if not (PYTHON.exists() and any(ENVIRONMENT.glob("installed-*"))):
        venv.create(ENVIRONMENT, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "--editable", f".[{extra}]"], cwd=ROOT):
        sys.exit("The installation failed.")
    stamp.write_bytes(settings)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("opweave needs Python 3.11 or later.")
    if not sys.argv[1:] or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    extra, arguments = TASKS[sys.argv[1]]
    install(extra)
    sys.exit(subprocess.call([PYTHON, *arguments, *sys.argv[2:]], cwd=ROOT))
