"""`xla.Module`: a function that holds a StableHLO module."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...function.library_function import Function
from ...function.tracing import trace_flat
from ...graph.graph import Graph
from ...graph.operation import GraphTensor
from ...graph.seam import apply
from ...schemas.errors import FailedPreconditionError, InvalidArgumentError, import_extra
from ...schemas.public import public

_CALLING_CONVENTION = 9


class EntryPoint(NamedTuple):
    """A model's inputs and outputs by key, and the runtime that holds its variables."""

    graph: Graph
    inputs: dict[str, GraphTensor]
    outputs: dict[str, GraphTensor]
    runtime: Any


@public("__init__ artifact text to_jax")
class Module(Function):
    """A StableHLO module, from a portable artifact, from text, or from a jax export.

    Its FunctionDef holds one XlaCallModule node, so it is called and registered like any other.
    """

    def __init__(self, source: Any) -> None:
        self._exported = source if hasattr(source, "mlir_module_serialized") else None
        self.artifact: bytes = stablehlo().as_artifact(
            getattr(source, "mlir_module_serialized", source)
        )
        """The portable form, which later versions of StableHLO can read."""
        if self._exported is None:
            inputs, outputs = stablehlo().signature_of(self.artifact)
            kept, platforms, unchecked = range(len(inputs)), ["CPU"], ["platform"]
        else:
            inputs, outputs = stablehlo().signature_of_export(source)
            kept, platforms = source.module_kept_var_idx, [x.upper() for x in source.platforms]
            unchecked = [str(check) for check in source.disabled_safety_checks]
        attrs = {
            "version": _CALLING_CONVENTION,
            "module": self.artifact,
            "Sout": [fact.shape for fact in outputs],
            "Tout": [fact.dtype for fact in outputs],
            "platforms": platforms,
            "disabled_checks": unchecked,
        }

        def call(*tensors: Any) -> Any:
            return apply("XlaCallModule", [[tensors[index] for index in kept]], attrs).outputs

        super().__init__(trace_flat(call, "stablehlo", inputs))

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        """Call it with tensors. A jax export also takes and gives its function's pytrees."""
        if self._exported is None:
            return super().__call__(*inputs, **keywords)
        takes, gives = self._exported.in_tree, self._exported.out_tree
        is_own = "name" in takes.children()[1].node_data()[1]
        name = None if is_own else keywords.pop("name", None)
        try:
            leaves = takes.flatten_up_to((inputs, keywords))
        except (TypeError, ValueError) as error:
            if keywords or len(inputs) != takes.num_leaves:
                raise InvalidArgumentError(
                    f"the arguments do not fit the export {self._exported.fun_name!r}, "
                    f"which takes {takes}: {error!s:.200}"
                ) from None
            leaves = inputs
        results = super().__call__(*leaves, name=name)
        is_sequence = gives.node_data() in ((tuple, None), (list, None))
        if is_sequence and gives.num_nodes == gives.num_leaves + 1:
            return results
        return gives.unflatten([results] if gives.num_leaves == 1 else results)

    @property
    def text(self) -> str:
        """The module as MLIR text."""
        return stablehlo().as_text(self.artifact)

    def to_jax(self) -> Any:
        """A `jax.export.Exported`, whose `serialize()` gives what jax can load by itself."""
        if self._exported is None:
            raise FailedPreconditionError("only a module from `export` or from jax has jax's form")
        return self._exported

    def __repr__(self) -> str:
        return f"<Module {self.name!r}>"


def jax_export() -> Any:
    import_extra("jax", "xla")
    return import_extra(f"{__package__}.jax_export", "xla")


def stablehlo() -> Any:
    import_extra("jax", "xla")
    return import_extra(f"{__package__}.stablehlo", "xla")
