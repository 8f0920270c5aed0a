"""`opweave.types`: the classes of what opweave hands over, for annotations and `isinstance`."""

# The repository's root is the package, so a `types` there would hide the standard library's from
# any Python started in a checkout. The root registers this module as `opweave.types` instead, and
# pyproject.toml also installs it under that name, which is where type checkers look.

from typing import TYPE_CHECKING

from ..schemas.public import lazy_attributes

__all__ = [
    "Applied",
    "Call",
    "DeviceAttributes",
    "EagerTensor",
    "Fact",
    "GraphTensor",
    "ImportResult",
    "KernelDef",
    "PartialRun",
    "Signature",
    "Sparse",
    "Unmatched",
]

if TYPE_CHECKING:
    from ..function.gradients.registry import Call
    from ..graph.operation import GraphTensor
    from ..graph.seam import Applied
    from ..graph.strict_import import ImportResult
    from ..graph.tensor import EagerTensor
    from ..models.object_checkpoints import Unmatched
    from ..models.signatures import Signature, Sparse
    from ..opdefs.facts import Fact
    from ..opdefs.kernels import KernelDef
    from ..schemas.devices import DeviceAttributes
    from ..session.partial_run import PartialRun
else:
    __getattr__ = lazy_attributes(
        globals(),
        {
            ".function.gradients.registry": ["Call"],
            ".graph.operation": ["GraphTensor"],
            ".graph.seam": ["Applied"],
            ".graph.strict_import": ["ImportResult"],
            ".graph.tensor": ["EagerTensor"],
            ".models.object_checkpoints": ["Unmatched"],
            ".models.signatures": ["Signature", "Sparse"],
            ".opdefs.facts": ["Fact"],
            ".opdefs.kernels": ["KernelDef"],
            ".schemas.devices": ["DeviceAttributes"],
            ".session.partial_run": ["PartialRun"],
        },
    )


def __dir__() -> list[str]:
    return __all__
