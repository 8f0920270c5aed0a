"""How plans are made: the choices of a Session or a context, from its keywords and ConfigProto."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...eager.devices.plugins import device_types
from ...function import compiling
from ...graph.body import Body
from ...graph.rewrites.draft import UNCHANGED, Options
from ...schemas import protos
from ...schemas.concurrency import import_module, lost_runtimes
from ...schemas.errors import InvalidArgumentError, check_not_forked, did_you_mean, import_extra
from ...schemas.messages import as_message
from .backend import Planning, Schedule

# Each back end's package, and the package and extra that it needs.
_BACK_ENDS = {
    "numpy": ("numpy", "", ""),
    "native": ("native", "llvmlite", "native"),
    "xla": ("xla", "jax", "xla"),
}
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
            import_extra(*_BACK_ENDS[backend][1:])
        options = Options() if optimize else UNCHANGED
        if config is None:
            return Settings(backend, options)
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
        planning = Planning(max(config.intra_op_parallelism_threads, 0), device=device)
        return Settings(backend, options, planning)

    @staticmethod
    def check_backend(backend: Any) -> None:
        if backend not in (choices := ["auto", *_BACK_ENDS]):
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
        if backend == "xla" and "jax" in lost_runtimes:
            if self.planning.xla and self.planning.xla.must_compile:
                check_not_forked("jax")
            backend = "numpy"
        package = __package__.removesuffix("session.plan") + "backends"
        module = import_module(f"{package}.{_BACK_ENDS[backend][0]}.backend")
        return module.schedule(body, self.planning._replace(inputs=inputs, runtime=runtime))


@functools.cache
def is_installed(backend: str) -> bool:
    needed = _BACK_ENDS[backend][1]
    return not needed or importlib.util.find_spec(needed) is not None


def as_config(config: Any) -> protos.ConfigProto | None:
    return None if config is None else as_message(protos.ConfigProto, config)
