"""XLA and StableHLO, through jax, which is imported only on use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...function.compiling import Options
from ...schemas.errors import import_extra
from .module import Module

__all__ = ["Module", "Options", "as_jax", "export"]


def export(source: Any, *, shapes: Mapping[str, str] | None = None) -> Module:
    """A concrete function, a signature or a model as StableHLO, with its variables as constants.

    Unknown sizes become symbolic. `shapes` can name them: {'image': 'batch, 2 * h, 2 * w, 3'}.
    """
    return Module(_exporting().exported(source, shapes or {}))


def as_jax(source: Any) -> Callable[..., Any]:
    """A traced function, a signature or a model as a pure function of jax arrays."""
    return _exporting().as_jax(source)


def _exporting() -> Any:
    import_extra("jax", "xla")
    return import_extra(f"{__name__}.exporting", "xla")
