"""Load back ends, and warn of those that cannot be used."""

from __future__ import annotations

import functools
import importlib.util
import re
import warnings
from types import ModuleType
from typing import NamedTuple

from ...schemas.concurrency import import_module
from ...schemas.errors import Error, UnimplementedError, import_extra


class Requirement(NamedTuple):
    package: str
    oldest: str


REQUIREMENTS = {"native": Requirement("llvmlite", "0.45"), "xla": Requirement("jax", "0.10.1")}
"""By the name of the back end, which is also that of its extra."""

_failures: dict[str, str] = {}
_warned: dict[str, object] = {}


@functools.cache
def _is_present(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def is_installed(backend: str) -> bool:
    """Whether it is worth trying. This imports nothing."""
    needed = REQUIREMENTS.get(backend)
    return not needed or (backend not in _failures and _is_present(needed.package))


def load(backend: str) -> ModuleType:
    """Import a back end, or raise an error that says what is wrong with the package it needs."""
    name, needed = f"...backends.{backend}.backend", REQUIREMENTS.get(backend)
    if needed is None:
        return import_module(name, __package__)
    if backend not in _failures:  # A second attempt would meet the remains of the first.
        try:
            # An old llvmlite may end the process, so its version is checked before it is used.
            version = import_extra(needed.package, backend).__version__
            if _release(version) >= _release(needed.oldest):
                return import_module(name, __package__)
            _failures[backend] = f"version {version} is installed"
        except Error:
            raise
        except Exception as error:
            _failures[backend] = f"loading it raised {error!r:.300}"
    raise UnimplementedError(
        f"the {backend} back end needs {needed.package} {needed.oldest} or later, "
        f"but {_failures[backend]}",
        hint=f"Try: pip install --upgrade --force-reinstall {needed.package}",
    )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def warn_of_failure(backend: str, error: Exception) -> None:
    """Say that numpy stands in for a back end, once in a process."""
    mine = object()
    if _warned.setdefault(backend, mine) is mine:
        cause = str(error) if isinstance(error, Error) else f"{error!r:.300}"
        message = f"opweave runs on numpy, because its {backend} back end failed: {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
