"""How plans are made: the choices of a Session or a context, from its keywords and ConfigProto."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...eager.devices.plugins import device_types
from ...function import compiling
from ...graph.body import Body
from ...graph.rewrites.draft import UNCHANGED, Options
from ...schemas import protos
from ...schemas.concurrency import lost_runtimes
from ...schemas.errors import Error, InvalidArgumentError, check_not_forked, did_you_mean
from ...schemas.messages import as_message
from .backend import Planning, Region, Schedule
from .loading import REQUIREMENTS, load, warn_of_failure
from .loading import is_installed as is_installed

_OPT_LEVEL_L0 = -1


class Settings(NamedTuple):
    backend: str = "auto"
    options: Options = Options()
    planning: Planning = Planning(threads=0)

    @staticmethod
    def of(config: protos.ConfigProto | None, backend: Any, optimize: bool) -> Settings:
        if isinstance(backend, compiling.Options):
            return Settings.of(config, "xla", optimize).with_xla(backend)
        Settings.check_backend(backend)
        if backend != "auto" and not is_installed(backend):
            load(backend)
        is_optional = backend not in REQUIREMENTS
        options = Options() if optimize else UNCHANGED
        if config is None:
            return Settings(backend, options, Planning(threads=0, is_optional=is_optional))
        wishes = config.graph_options.optimizer_options
        if backend == "auto" and wishes.global_jit_level > 0 and is_installed("xla"):
            backend = "xla"
        if optimize and wishes.opt_level == _OPT_LEVEL_L0:
            options = Options(
                fold=wishes.do_constant_folding,
                tidy=wishes.do_common_subexpression_elimination,
                inline=wishes.do_function_inlining,
            )
        if wishes.max_folded_constant_in_bytes:
            options = options._replace(max_folded_bytes=wishes.max_folded_constant_in_bytes)
        device = "CPU" if config.device_count.get("GPU", 1) < 1 else ""
        threads = max(config.intra_op_parallelism_threads, 0)
        return Settings(backend, options, Planning(threads, device=device, is_optional=is_optional))

    @staticmethod
    def check_backend(backend: Any) -> None:
        if backend not in (choices := ["auto", "numpy", *REQUIREMENTS]):
            raise InvalidArgumentError(
                f"there is no back end named {backend!r}",
                hint=did_you_mean(str(backend), choices) or f"It may be {', '.join(choices)}.",
            )

    def for_body(self, body: Body) -> Settings:
        """Only XLA reaches a GPU, so `auto` takes it for a body that has a node there."""
        gpu = device_types.get("GPU")
        if self.backend == "auto" and gpu and gpu.is_xla and self.planning.device != "CPU":
            is_asked = any("GPU" in op.device.upper() for op in body.graph)
            return self._replace(backend="xla") if is_asked else self
        return self

    def with_xla(self, xla: compiling.Options) -> Settings:
        options = self.options._replace(fold=self.options.fold and xla.fold_constants)
        return Settings("xla", options, self.planning._replace(xla=xla))

    def schedule(self, backend: str, body: Body, inputs: Sequence[Any], runtime: Any) -> Schedule:
        planning = self.planning._replace(inputs=inputs, runtime=runtime)
        must_compile = bool(planning.xla and planning.xla.must_compile)
        if backend == "xla" and "jax" in lost_runtimes:
            if must_compile:
                check_not_forked("jax")
            backend = "numpy"
        if backend == "numpy" or not planning.is_optional:
            return load(backend).schedule(body, planning)
        module = None
        try:
            module = load(backend)
            schedule: Schedule = module.schedule(body, planning)
        except Exception as error:
            if module and must_compile:
                raise
            warn_of_failure(backend, error)
            return self.schedule("numpy", body, inputs, runtime)
        if backend == "xla" and not must_compile:  # Its regions compile when they first run.
            steps = [_declining(x, backend) if isinstance(x, Region) else x for x in schedule.steps]
            return schedule._replace(steps=steps)
        return schedule


def _declining(region: Region, backend: str) -> Region:
    """Make a region leave all runs to its kernels, once one has failed."""
    has_failed = False

    def run(*inputs: Any) -> Any:
        nonlocal has_failed
        try:
            return None if has_failed else region.run(*inputs)
        except Error:
            raise
        except Exception as error:
            has_failed = True
            warn_of_failure(backend, error)
            return None

    return region._replace(run=run)


def as_config(config: Any) -> protos.ConfigProto | None:
    return None if config is None else as_message(protos.ConfigProto, config)
