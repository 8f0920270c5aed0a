"""Module: a function in its MLIR form."""

from __future__ import annotations

from typing import Any

from ...function.library_function import Function
from ...function.tracing import trace_flat
from ...graph.seam import apply
from ...schemas.errors import FailedPreconditionError, import_extra
from ...schemas.public import public

_CALLING_CONVENTION = 9


@public("__init__ artifact text to_jax")
class Module(Function):
    """A StableHLO module, from a portable artifact, from text, or from a jax export.

    Its FunctionDef holds one XlaCallModule node, so it is called and registered like any other.
    """

    def __init__(self, source: Any) -> None:
        self._exported = source if hasattr(source, "mlir_module_serialized") else None
        source = getattr(source, "mlir_module_serialized", source)
        self.artifact: bytes = stablehlo().as_artifact(source)
        """The portable form, which later versions of StableHLO can read."""
        inputs, outputs = stablehlo().signature_of(self.artifact)
        attrs = {
            "version": _CALLING_CONVENTION,
            "module": self.artifact,
            "Sout": [fact.shape for fact in outputs],
            "Tout": [fact.dtype for fact in outputs],
            "platforms": ["CPU"],
            "disabled_checks": ["platform"],
        }

        def call(*tensors: Any) -> Any:
            return apply("XlaCallModule", [list(tensors)], attrs).outputs

        super().__init__(trace_flat(call, "stablehlo", inputs))

    @property
    def text(self) -> str:
        """The module as MLIR text."""
        return stablehlo().as_text(self.artifact)

    def to_jax(self) -> Any:
        """A `jax.export.Exported`, whose `serialize()` gives what jax can load by itself."""
        if self._exported is None:
            raise FailedPreconditionError("only a module that `export` made has jax's form")
        return self._exported

    def __repr__(self) -> str:
        return f"<Module {self.name!r}>"


def stablehlo() -> Any:
    import_extra("jax", "xla")
    return import_extra(f"{__package__}.stablehlo", "xla")
