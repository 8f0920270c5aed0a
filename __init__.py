"""Build, trace, load, edit and run TensorFlow graphs without TensorFlow."""

import sys as _sys
from typing import TYPE_CHECKING, Any

from . import ops, protos
from . import public_types as types
from .graph.graph import Graph
from .graph.library import FunctionLibrary
from .graph.operation import Operation
from .graph.seam import apply
from .graph.tensor import Tensor
from .opdefs.registry import get_op_def, list_ops
from .schemas.attrs import AttrPlaceholder, FunctionRef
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
from .schemas.providers import PROVIDERS as _PROVIDERS
from .schemas.public import lazy_attributes as _lazy_attributes
from .schemas.shapes import TensorShape

__version__ = "0.2.0"

# What lower layers need from upper ones. Each is imported when it is first asked for.
_PROVIDERS.update(
    array_api="array_api",
    backends="backends.registry:REGISTRY",
    compile_stablehlo="backends.xla.stablehlo:on_cpu",
    context_cluster="remote.membership:Membership",
    default_context="eager.context:default_context",
    discover_devices="eager.devices.plugins:discover_gpus",
    draw="workbench.drawing:draw",
    infer_call="function.call_inference:infer_call",
    session_cluster="remote.sessions:SessionCluster",
    stablehlo_passed_arguments="backends.xla.stablehlo:passed_arguments",
    stateful_kernels="session.kernels",
)

# These load on first use, which keeps start-up short. Each is listed for type checkers too.
_LAZY_MODULES = {
    "function.gradients.custom": ("custom_gradient",),
    "function.gradients.graphs": ("gradients",),
    "function.gradients.jacobians": ("hessian", "jacobian", "vjp"),
    "function.gradients.registry": ("register_gradient",),
    "function.gradients.tape": ("GradientTape", "grad", "value_and_grad"),
    "function.batching.vmap": ("vmap",),
    "function.forward_mode.jvp": ("jvp",),
    "function.concrete": ("ConcreteFunction",),
    "function.control_flow": ("cond", "map_fn", "scan", "switch_case", "while_loop"),
    "function.custom_op": ("custom_op",),
    "function.decorator": (
        "TracedFunction",
        "functions_run_eagerly",
        "run_functions_eagerly",
        "trace",
    ),
    "function.autograph.loops": ("set_loop_options",),
    "function.debugging": ("print",),
    "function.scopes": ("control_dependencies", "name_scope"),
    "function.tensor_array": ("TensorArray",),
    "function.library_function": ("Function",),
    "function.assets": ("Asset",),
    "function.generator": ("Generator",),
    "graph.seeds": ("set_seed",),
    "function.module": ("Module",),
    "function.specs": ("TensorSpec",),
    "function.variable": ("Variable",),
    "opdefs.custom": ("infer_shapes", "list_kernels", "register_kernel", "register_op"),
    "eager.devices.plugins": ("load_plugin",),
    "eager.context": ("Context",),
    "eager.scope": ("device",),
    "eager.sharing": ("from_dlpack",),
    "models.checkpoints": ("load_checkpoint", "restore_checkpoint", "save_checkpoint"),
    "models.freezing": ("freeze",),
    "models.saved_models": ("save_model",),
    "models.loading": ("load",),
    "models.model": ("Model",),
    "models.saving": ("save",),
    "session.plan.precision": ("Precision",),
    "session.session": ("Session",),
}
if TYPE_CHECKING:
    from . import (
        debugging,
        devices,
        eager,
        edit,
        lookup,
        monitoring,
        nest,
        profiler,
        remote,
        workbench,
        xla,
    )
    from .eager.context import Context
    from .eager.devices.plugins import load_plugin
    from .eager.scope import device
    from .eager.sharing import from_dlpack
    from .function.assets import Asset
    from .function.autograph.loops import set_loop_options
    from .function.batching.vmap import vmap
    from .function.concrete import ConcreteFunction
    from .function.control_flow import cond, map_fn, scan, switch_case, while_loop
    from .function.custom_op import custom_op
    from .function.debugging import print
    from .function.decorator import (
        TracedFunction,
        functions_run_eagerly,
        run_functions_eagerly,
        trace,
    )
    from .function.forward_mode.jvp import jvp
    from .function.generator import Generator
    from .function.gradients.custom import custom_gradient
    from .function.gradients.graphs import gradients
    from .function.gradients.jacobians import hessian, jacobian, vjp
    from .function.gradients.registry import register_gradient
    from .function.gradients.tape import GradientTape, grad, value_and_grad
    from .function.library_function import Function
    from .function.module import Module
    from .function.scopes import control_dependencies, name_scope
    from .function.specs import TensorSpec
    from .function.tensor_array import TensorArray
    from .function.variable import Variable
    from .graph.seeds import set_seed
    from .models.checkpoints import load_checkpoint, restore_checkpoint, save_checkpoint
    from .models.freezing import freeze
    from .models.loading import load
    from .models.model import Model
    from .models.saved_models import save_model
    from .models.saving import save
    from .opdefs.custom import infer_shapes, list_kernels, register_kernel, register_op
    from .session.plan.precision import Precision
    from .session.session import Session

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "Asset",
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
    "Generator",
    "GradientTape",
    "Graph",
    "InternalError",
    "InvalidArgumentError",
    "Model",
    "Module",
    "NotFoundError",
    "Operation",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Precision",
    "ResourceExhaustedError",
    "Session",
    "ShapeError",
    "Tensor",
    "TensorArray",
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
    "control_dependencies",
    "custom_gradient",
    "custom_op",
    "debugging",
    "device",
    "devices",
    "eager",
    "edit",
    "freeze",
    "from_dlpack",
    "functions_run_eagerly",
    "get_op_def",
    "grad",
    "gradients",
    "hessian",
    "infer_shapes",
    "jacobian",
    "jvp",
    "limits",
    "list_kernels",
    "list_ops",
    "load",
    "load_checkpoint",
    "load_plugin",
    "lookup",
    "map_fn",
    "monitoring",
    "name_scope",
    "nest",
    "ops",
    "print",
    "profiler",
    "protos",
    "register_gradient",
    "register_kernel",
    "register_op",
    "remote",
    "restore_checkpoint",
    "run_functions_eagerly",
    "save",
    "save_checkpoint",
    "save_model",
    "scan",
    "set_loop_options",
    "set_seed",
    "switch_case",
    "trace",
    "types",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
    "workbench",
    "xla",
]


_sys.modules[f"{__name__}.types"] = types  # public_types/__init__.py says why.


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:
    _load = _lazy_attributes(globals(), _LAZY_MODULES)

    def __getattr__(name: str) -> Any:
        if name in ops.__all__ and name not in __all__:
            hint = f"Did you mean: 'ops.{name}'?"
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}. {hint}")
        return _load(name)
