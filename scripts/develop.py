"""Install this checkout into .venv, if that is not done yet, and run something with it.

Usage: python3 scripts/develop.py quick-start | test [PYTEST_ARGUMENT...]

test-oldest and test-newest run the tests in a fresh environment, with the oldest or the newest
dependencies that pyproject.toml allows, and the Python that runs this script. With `-m xla` or
`-m ray`, they add that extra.
"""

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
    if subprocess.call([PYTHON, *PIP_INSTALL, "--editable", f".[{extra}]"], cwd=ROOT):
        sys.exit("The installation failed.")
    stamp.write_bytes(settings)


def test_afresh(resolution: str, arguments: list[str]) -> int:
    extras = ",".join(["test", *(extra for extra in ("xla", "ray") if extra in arguments)])
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = Path(folder, INTERPRETER)
        uv = ["-m", "uv", "pip", "install", "--python", python]  # pip cannot choose the oldest.
        steps = (
            [*PIP_INSTALL, "uv"],
            [*uv, "--resolution", resolution, "--editable", f".[{extras}]"],
            [*TASKS["test"][1], *arguments],
        )
        return int(any(subprocess.call([python, *step], cwd=ROOT) for step in steps))


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("opweave needs Python 3.11 or later.")
    if sys.argv[1:] and sys.argv[1] in RESOLUTIONS:
        sys.exit(test_afresh(RESOLUTIONS[sys.argv[1]], sys.argv[2:]))
    if not sys.argv[1:] or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    extra, arguments = TASKS[sys.argv[1]]
    install(extra)
    sys.exit(subprocess.call([PYTHON, *arguments, *sys.argv[2:]], cwd=ROOT))
