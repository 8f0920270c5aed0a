"""Install this checkout into .venv, if that is not done yet, and run something with it.

Usage: python3 scripts/develop.py quick-start | test [PYTEST_ARGUMENT...]

test-oldest and test-newest run the tests in a fresh environment, with the oldest or the newest
dependencies that pyproject.toml allows, and the Python that runs this script. With `-m xla` or
`-m ray`, any of the three adds that extra. Ray then runs with no network but loopback.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
INTERPRETER = "Scripts/python.exe" if os.name == "nt" else "bin/python"
PYTHON = ENVIRONMENT / INTERPRETER
PIP_INSTALL = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
RESOLUTIONS = {"test-oldest": "lowest-direct", "test-newest": "highest"}


def install(extra: str) -> None:
    settings = (ROOT / "pyproject.toml").read_bytes()
    stamp = ENVIRONMENT / f"installed-{extra}"
    if stamp.exists() and stamp.read_bytes() == settings:
        return
    print(f"Installing opweave[{extra}] into {ENVIRONMENT}", file=sys.stderr)
    if not (PYTHON.exists() and any(ENVIRONMENT.glob("installed-*"))):
        venv.create(ENVIRONMENT, with_pip=True)
    if subprocess.call([PYTHON, *PIP_INSTALL, "--editable", f".[{extra}]"], cwd=ROOT):
        sys.exit("The installation failed.")
    stamp.write_bytes(settings)


def extras_for(arguments: list[str]) -> str:
    return ",".join(["test", *(extra for extra in ("xla", "ray") if extra in arguments)])


def run_tests(python: Path, arguments: list[str]) -> int:
    command = [python, "-P", "-m", "pytest"]
    if "ray" in arguments:
        command.insert(0, ROOT / "scripts/on_loopback.sh")
    else:
        command += "--numprocesses", "auto", "--maxprocesses", "4"
    return subprocess.call([*command, *arguments], cwd=ROOT)


def test_afresh(resolution: str, arguments: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = Path(folder, INTERPRETER)
        uv = ["-m", "uv", "pip", "install", "--python", python]  # pip cannot choose the oldest.
        steps = (
            [*PIP_INSTALL, "uv"],
            [*uv, "--resolution", resolution, "--editable", f".[{extras_for(arguments)}]"],
        )
        has_failed = any(subprocess.call([python, *step], cwd=ROOT) for step in steps)
        return 1 if has_failed else run_tests(python, arguments)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("opweave needs Python 3.11 or later.")
    task, *arguments = sys.argv[1:] or [""]
    if task in RESOLUTIONS:
        sys.exit(test_afresh(RESOLUTIONS[task], arguments))
    if task == "test":
        install(extras_for(arguments))
        sys.exit(run_tests(PYTHON, arguments))
    if task != "quick-start":
        sys.exit(__doc__)
    install("native")
    sys.exit(subprocess.call([PYTHON, "examples/quick_start.py", "native"], cwd=ROOT))
