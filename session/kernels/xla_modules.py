"""XlaCallModule, which holds a StableHLO module. jax2tf and `opweave.xla.export` write it."""

from __future__ import annotations

from typing import Any

from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.dtypes import Array, DType
from ...schemas.errors import check_not_forked, import_extra
from ...schemas.providers import provider
from ...schemas.shapes import UNKNOWN, Shape


@shape_rule("XlaCallModule")
def _declared(inputs: list[Fact], *, Sout: tuple[Shape, ...], Tout: tuple[DType, ...]) -> Any:
    return list(Sout) if len(Sout) == len(Tout) else [UNKNOWN] * len(Tout)


@kernel("XlaCallModule")
class _CallModule:
    def __init__(self, *, site: Site) -> None:
        import_extra("jax", "xla")
        self._run = provider("compile_stablehlo")(site.binding)

    def __call__(self, inputs: list[Array]) -> list[Array]:
        check_not_forked("jax")
        return self._run(inputs)
