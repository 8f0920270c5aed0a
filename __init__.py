"""Build, trace, load, edit and run TensorFlow graphs without TensorFlow."""

import sys as _sys
from typing import TYPE_CHECKING, Any

from . import session as _session
from .graph import ops
from .graph.graph import Graph
from .graph.library import FunctionLibrary
from .graph.operation import Operation
from .graph.seam import apply
from .graph.tensor import Tensor
from .opdefs.registry import get_op_def, list_ops
from .schemas import protos
from .schemas.attrs import AttrPlaceholder, FunctionRef
from .schemas.concurrency import import_module as _import_module
from .schemas.dtypes import DType, as_dtype
from .schemas.errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    Code,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    ShapeError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
    UnknownError,
)
from .schemas.limits import limits
from .schemas.shapes import TensorShape

__version__ = "0.1.0"

# These load on first use, which keeps start-up short. Each is listed for type checkers too.
_LAZY_MODULES = {
    "function.gradients.custom": ("custom_gradient",),
    "function.gradients.graphs": ("gradients",),
    "function.gradients.registry": ("register_gradient",),
    "function.gradients.tape": ("GradientTape", "grad", "value_and_grad"),
    "function.concrete": ("ConcreteFunction",),
    "function.control_flow": ("cond", "scan", "switch_case", "while_loop"),
    "function.custom_op": ("custom_op",),
    "function.decorator": ("TracedFunction", "trace"),
    "function.library_function": ("Function",),
    "function.specs": ("TensorSpec",),
    "function.variable": ("Variable",),
    "opdefs.custom": ("infer_shapes", "list_kernels", "register_kernel", "register_op"),
    "eager.devices.plugins": ("load_plugin",),
    "eager.context": ("Context",),
    "eager.scope": ("device",),
    "eager.sharing": ("from_dlpack",),
    "models.checkpoints": ("load_checkpoint", "save_checkpoint"),
    "models.freezing": ("freeze",),
    "models.saved_models": ("save_model",),
    "models.loading": ("load",),
    "models.model": ("Model",),
    "models.saving": ("save",),
    "session.session": ("Session",),
}
_LAZY_NAMESPACES = {
    "devices": "eager.devices.api",
    "eager": "eager",
    "edit": "function.editing",
    "monitoring": "monitoring",
    "profiler": "monitoring.profiler",
    "remote": "remote",
    "types": "session.types",
    "workbench": "workbench",
    "xla": "backends.xla",
}
if TYPE_CHECKING:
    from . import eager, monitoring, remote, workbench
    from .backends import xla
    from .eager.context import Context
    from .eager.devices import api as devices
    from .eager.devices.plugins import load_plugin
    from .eager.scope import device
    from .eager.sharing import from_dlpack
    from .function import editing as edit
    from .function.concrete import ConcreteFunction
    from .function.control_flow import cond, scan, switch_case, while_loop
    from .function.custom_op import custom_op
    from .function.decorator import TracedFunction, trace
    from .function.gradients.custom import custom_gradient
    from .function.gradients.graphs import gradients
    from .function.gradients.registry import register_gradient
    from .function.gradients.tape import GradientTape, grad, value_and_grad
    from .function.library_function import Function
    from .function.specs import TensorSpec
    from .function.variable import Variable
    from .models.checkpoints import load_checkpoint, save_checkpoint
    from .models.freezing import freeze
    from .models.loading import load
    from .models.model import Model
    from .models.saved_models import save_model
    from .models.saving import save
    from .monitoring import profiler
    from .opdefs.custom import infer_shapes, list_kernels, register_kernel, register_op
    from .session import types
    from .session.session import Session

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "AttrPlaceholder",
    "CancelledError",
    "Code",
    "ConcreteFunction",
    "Context",
    "DType",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "Function",
    "FunctionLibrary",
    "FunctionRef",
    "GradientTape",
    "Graph",
    "InternalError",
    "InvalidArgumentError",
    "Model",
    "NotFoundError",
    "Operation",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "Session",
    "ShapeError",
    "Tensor",
    "TensorShape",
    "TensorSpec",
    "TracedFunction",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "Variable",
    "apply",
    "as_dtype",
    "cond",
    "custom_gradient",
    "custom_op",
    "device",
    "devices",
    "eager",
    "edit",
    "freeze",
    "from_dlpack",
    "get_op_def",
    "grad",
    "gradients",
    "infer_shapes",
    "limits",
    "list_kernels",
    "list_ops",
    "load",
    "load_checkpoint",
    "load_plugin",
    "monitoring",
    "ops",
    "profiler",
    "protos",
    "register_gradient",
    "register_kernel",
    "register_op",
    "remote",
    "save",
    "save_checkpoint",
    "save_model",
    "scan",
    "switch_case",
    "trace",
    "types",
    "value_and_grad",
    "while_loop",
    "workbench",
    "xla",
]


def _namespace(module: Any) -> Any:
    """`dir` shows what it exports, and not what it imports."""
    module.__dir__ = lambda: module.__all__
    return module


_session.install()
_sys.modules[f"{__name__}.ops"] = _namespace(ops)  # For `from opweave.ops import tanh`.


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _LAZY_NAMESPACES:
            return _namespace(_import_module(f".{_LAZY_NAMESPACES[name]}", __name__))
        for module, names in _LAZY_MODULES.items():
            if name in names:
                globals()[name] = getattr(_import_module(f".{module}", __name__), name)
                return globals()[name]
        hint = f". Did you mean: 'ops.{name}'?" if name in ops.__all__ else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
