"""Check that opweave and each extra resolve to wheels alone, on every platform.

Usage: python scripts/check_wheels.py [--python VERSION]    (needs uv, and a package index)

An extra is excused on a platform only if its main library has no wheel there.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
EXTRAS = PROJECT["optional-dependencies"]
MAIN_LIBRARIES = {"native": "llvmlite", "ray": "ray", "xla": "jax"}
PLATFORMS = [
    f"{processor}-{system}"
    for system in ("manylinux_2_28", "apple-darwin", "pc-windows-msvc")
    for processor in ("x86_64", "aarch64")
]


def obstacle(requirements: list[str], platform: str, python: str) -> str:
    """The resolver's complaint, or nothing."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--only-binary=:all:"]
    command += ["--python-platform", platform, "--python-version", python]
    command += ["--python", sys.executable, "--no-python-downloads"]
    result = subprocess.run(command, input="\n".join(requirements), capture_output=True, text=True)
    if result.returncode and "No solution found" not in result.stderr:
        raise SystemExit(result.stderr)
    return " ".join(result.stderr.split()) if result.returncode else ""


def check(platform: str, python: str) -> tuple[list[str], str]:
    """The extras that are excused, and the obstacle to installing all the others."""

    def obstacle_without(excused: list[str]) -> str:
        extras = [x for extra in EXTRAS.keys() - {"all", "test", *excused} for x in EXTRAS[extra]]
        return obstacle(PROJECT["dependencies"] + sorted(extras), platform, python)

    if not obstacle_without([]):
        return [], ""
    excused = []
    for extra, library in MAIN_LIBRARIES.items():
        (main,) = (x for x in EXTRAS[extra] if re.split(r"[^\w-]", x)[0] == library)
        if obstacle([main], platform, python):
            excused.append(extra)
    return excused, obstacle_without(excused)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--python", default="3.12", metavar="VERSION")
    version = parser.parse_args().python
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda platform: check(platform, version), PLATFORMS))
    for platform, (excused, problem) in zip(PLATFORMS, results, strict=True):
        note = f", but for {', '.join(excused)}, whose main library has no wheel" * bool(excused)
        print(f"{platform}: {problem or 'ok'}{note}")
    sys.exit(any(problem for _, problem in results))
