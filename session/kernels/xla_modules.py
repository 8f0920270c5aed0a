"""XlaCallModule, which holds a StableHLO module. jax2tf and `opweave.xla.export` write it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.concurrency import import_module
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, check_not_forked, import_extra
from ...schemas.shapes import UNKNOWN, Shape


@shape_rule("XlaCallModule")
def _declared(inputs: list[Fact], *, Sout: tuple[Shape, ...], Tout: tuple[DType, ...]) -> Any:
    return list(Sout) if len(Sout) == len(Tout) else [UNKNOWN] * len(Tout)


@kernel("XlaCallModule")
class _CallModule:
    def __init__(self, *, site: Site) -> None:
        self._jax = import_extra("jax", "xla")
        called = import_module("...backends.xla.stablehlo", __package__).called  # It needs jax.

        self._run = self._jax.jit(lambda *arrays: called(site.binding, arrays, "cpu"))

    def __call__(self, inputs: list[Array]) -> list[Array]:
        check_not_forked("jax")
        jax = self._jax
        try:
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                return list(map(np.asarray, self._run(*inputs)))
        except (jax.errors.JaxRuntimeError, TypeError) as error:
            raise InvalidArgumentError(f"cannot run its module: {error!s:.400}") from None
