"""XLA and StableHLO, through jax, which is imported only on use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .backends.xla.stablehlo_function import Module, jax_export
from .function.compiling import Options
from .workbench.converting import exportable

__all__ = ["Module", "Options", "as_jax", "export"]


def export(source: Any, *, shapes: Mapping[str, str] | None = None) -> Module:
    """A concrete function, a signature or a model as StableHLO, with its variables as constants.

    Unknown sizes become symbolic. `shapes` can name them: {'image': 'batch, 2 * h, 2 * w, 3'}.
    """
    return Module(jax_export().exported(exportable(source), shapes or {}))


def as_jax(source: Any) -> Callable[..., Any]:
    """A traced function, a signature or a model as a pure function of jax arrays."""
    return jax_export().as_jax(exportable(source))


def __dir__() -> list[str]:
    return __all__
