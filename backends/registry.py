"""The back ends, and the packages that they need. None is imported until it is used."""

from __future__ import annotations

import functools
import importlib.util
import re
import warnings
from types import ModuleType

from ..graph.body import Body
from ..schemas.concurrency import import_module, lost_runtimes
from ..schemas.errors import Error, UnimplementedError, check_not_forked, import_extra
from ..session.plan.backend import Backends, Planning, Schedule

_warned: dict[str, object] = {}


class LazyBackend:
    """The module `backends.<name>.backend`. The extra of that name installs its `package`."""

    def __init__(
        self, name: str, package: str = "", oldest: str = "", *, compiles_on_first_run: bool = False
    ) -> None:
        self.name, self.package, self.oldest = name, package, oldest
        self.compiles_on_first_run = compiles_on_first_run
        self._failure = ""

    def is_installed(self) -> bool:
        return not self.package or (not self._failure and _is_present(self.package))

    def load(self) -> ModuleType:
        path = f".{self.name}.backend"
        if not self.package:
            return import_module(path, __package__)
        if not self._failure:  # A second attempt would meet the remains of the first.
            try:
                # An old llvmlite may end the process, so its version is checked before it is used.
                version = import_extra(self.package, self.name).__version__
                if _release(version) >= _release(self.oldest):
                    return import_module(path, __package__)
                self._failure = f"version {version} is installed"
            except Error:
                raise
            except Exception as error:
                self._failure = f"loading it raised {error!r:.300}"
        raise UnimplementedError(
            f"the {self.name} back end needs {self.package} {self.oldest} or later, "
            f"but {self._failure}",
            hint=f"Try: pip install --upgrade --force-reinstall {self.package}",
        )

    def schedule(self, body: Body, planning: Planning) -> Schedule:
        if self.package in lost_runtimes:  # It does not work in a forked child.
            if planning.must_compile:
                check_not_forked(self.package)
            return NUMPY.schedule(body, planning)
        return self.load().schedule(body, planning)

    def warn_of_failure(self, error: Exception) -> None:
        mine = object()
        if _warned.setdefault(self.name, mine) is mine:
            cause = str(error) if isinstance(error, Error) else f"{error!r:.300}"
            message = f"opweave runs on numpy, because its {self.name} back end failed: {cause}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


NUMPY = LazyBackend("numpy")
NATIVE = LazyBackend("native", "llvmlite", "0.45")
XLA = LazyBackend("xla", "jax", "0.10.1", compiles_on_first_run=True)
REGISTRY = Backends(interpreter=NUMPY, compiler=NATIVE, jit=XLA)


@functools.cache
def _is_present(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
