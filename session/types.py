"""`opweave.types`: the classes of what opweave hands over, for annotations and `isinstance`."""

from ..function.gradients.registry import Call
from ..graph.operation import GraphTensor
from ..graph.seam import Applied
from ..graph.strict_import import ImportResult
from ..graph.tensor import EagerTensor
from ..models.signatures import Signature, Sparse
from ..opdefs.facts import Fact
from ..opdefs.kernels import KernelDef
from ..schemas.devices import DeviceAttributes
from .partial_run import PartialRun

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
]
