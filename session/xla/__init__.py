"""XLA and StableHLO, through jax. docs/xla.md describes them."""

from ...function.compiling import Options

__all__ = ["Options"]
