"""How plans are made: the choices of a Session or a context, from its keywords and ConfigProto."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...function import compiling
from ...graph.body import Body
from ...graph.rewrites.draft import UNCHANGED, Options
from ...schemas import protos
from ...schemas.errors import Error, InvalidArgumentError, did_you_mean
from ...schemas.messages import as_message
from ...schemas.providers import provider
from ..device_types import device_types
from .backend import Backend, Backends, Planning, Region, Schedule
from .precision import FLOAT32, as_precision

BACKENDS: Backends = provider("backends")
_OPT_LEVEL_L0 = -1


def backend_named(name: Any) -> Backend | None:
    """The back end of this name, or None for 'auto'."""
    if name not in (choices := ["auto", *(x.name for x in BACKENDS)]):
        raise InvalidArgumentError(
            f"there is no back end named {name!r}",
            hint=did_you_mean(str(name), choices) or f"It may be {', '.join(choices)}.",
        )
    return next((x for x in BACKENDS if x.name == name), None)


class Settings(NamedTuple):
    backend: Backend | None = None
    """None is `auto`."""
    options: Options = Options()
    planning: Planning = Planning(threads=0)

    @staticmethod
    def of(
        config: protos.ConfigProto | None, choice: Any, optimize: bool, precision: Any = FLOAT32
    ) -> Settings:
        """Read the settings from a ConfigProto. `choice` is the user's `backend` argument."""
        if isinstance(choice, compiling.Options):
            return Settings.of(config, BACKENDS.jit.name, optimize, precision).with_jit(choice)
        backend = backend_named(choice)
        if backend and not backend.is_installed():
            backend.load()  # It raises the reason.
        is_optional = backend in (None, BACKENDS.interpreter)
        planning = Planning(threads=0, is_optional=is_optional, precision=as_precision(precision))
        options = Options() if optimize else UNCHANGED
        if config is None:
            return Settings(backend, options, planning)
        requested = config.graph_options.optimizer_options
        if backend is None and requested.global_jit_level > 0 and BACKENDS.jit.is_installed():
            backend = BACKENDS.jit
        if optimize and requested.opt_level == _OPT_LEVEL_L0:
            options = Options(
                fold=requested.do_constant_folding,
                eliminate=requested.do_common_subexpression_elimination,
                inline=requested.do_function_inlining,
            )
        if requested.max_folded_constant_in_bytes:
            options = options._replace(max_folded_bytes=requested.max_folded_constant_in_bytes)
        hidden = frozenset(kind for kind, count in config.device_count.items() if count < 1)
        threads = max(config.intra_op_parallelism_threads, 0)
        return Settings(backend, options, planning._replace(threads=threads, hidden_types=hidden))

    def for_body(self, body: Body) -> Settings:
        """Resolve `auto` for a body with a node on a device that only one back end reaches."""
        for name, kind in () if self.backend else list(device_types.items()):
            is_offered = kind.backend and name not in self.planning.hidden_types
            if is_offered and any(name in op.device.upper() for op in body.graph):
                return self._replace(backend=backend_named(kind.backend))
        return self

    def with_jit(self, jit: compiling.Options) -> Settings:
        options = self.options._replace(fold=self.options.fold and jit.fold_constants)
        return Settings(BACKENDS.jit, options, self.planning._replace(jit=jit))

    def schedule(
        self, backend: Backend, body: Body, inputs: Sequence[Any], runtime: Any
    ) -> Schedule:
        """Schedule a body, on the interpreter if a compiler that the user did not name fails."""
        planning = self.planning._replace(inputs=inputs, runtime=runtime)
        if backend is BACKENDS.interpreter or not planning.is_optional:
            return backend.schedule(body, planning)
        try:
            schedule = backend.schedule(body, planning)
        except Exception as error:
            if planning.must_compile and backend.is_installed():  # If not, it failed to load.
                raise
            backend.warn_of_failure(error)
            return BACKENDS.interpreter.schedule(body, planning)
        if backend.compiles_on_first_run and not planning.must_compile:
            steps = [_declining(x, backend) if isinstance(x, Region) else x for x in schedule.steps]
            return schedule._replace(steps=steps)
        return schedule


def _declining(region: Region, backend: Backend) -> Region:
    """Wrap a region so that, after its first internal failure, it falls back on kernels."""
    has_failed = False

    def run(*inputs: Any) -> Any:
        nonlocal has_failed
        try:
            return None if has_failed else region.run(*inputs)
        except Error:
            raise
        except Exception as error:
            has_failed = True
            backend.warn_of_failure(error)
            return None

    return region._replace(run=run)


def as_config(config: Any) -> protos.ConfigProto | None:
    return None if config is None else as_message(protos.ConfigProto, config)
