"""Internal ops that Grappler and TensorFlow's other graph passes put in place of public ones."""

from __future__ import annotations

from typing import Any

from ...schemas.dtypes import DType
from ...schemas.errors import InvalidArgumentError, UnimplementedError
from ..facts import Fact
from ..kernels import kernel
from ..registry import get_spec
from ..rules import shape_rule
from .activations import ACTIVATIONS
from .composite import Steps, alias, composite
from .elementwise import UNARY

alias("_EagerConst", "Identity")
alias("_HostCast", "Cast")


def _activation(steps: Steps, *supported: str) -> str:
    mode: str = steps.attrs["activation_mode"]
    if mode not in supported:
        raise UnimplementedError(f"needs an activation_mode among {list(supported)}, not {mode!r}")
    return mode


@composite("_FusedBatchNormEx", "_MklNativeFusedBatchNormEx")
def _batch_norm(steps: Steps, *inputs: Any) -> Any:
    *operands, side_inputs = inputs
    y, *statistics = steps("FusedBatchNormV3", *operands)
    if side_inputs:
        y = steps("AddN", y, side_inputs, N=1 + len(side_inputs))
    return steps(_activation(steps, "Identity", "Relu"), y), *statistics


@composite("_FusedBatchNormGradEx")
def _batch_norm_gradient(steps: Steps, gradient: Any, *inputs: Any) -> Any:
    *operands, _, y = inputs
    if _activation(steps, "Identity", "Relu") == "Relu":
        gradient = steps("ReluGrad", gradient, y)
    by_side_inputs = [gradient] * steps.attrs["num_side_inputs"]
    return *steps("FusedBatchNormGradV3", gradient, *operands), by_side_inputs


@composite("_UnaryOpsComposition")
def _unary_chain(steps: Steps, x: Any) -> Any:
    for name in steps.attrs["op_names"]:
        is_unary = name in UNARY or name in ACTIVATIONS
        if not is_unary or get_spec(name).outputs[0].type_attr != "T":
            raise InvalidArgumentError(f"needs unary elementwise ops in op_names, not {name!r}")
        x = steps(name, x)
    return x


@shape_rule("_ListToArray", "_ArrayToList")
def _regrouped(
    values: list[Fact], *, T: DType, N: int, Tin: Any = None, out_types: Any = None
) -> list[Fact]:
    listed = out_types if Tin is None else Tin
    if len(listed) != N or set(listed) != {T}:
        raise InvalidArgumentError(f"needs a list of {N} times {T}, not {list(listed)}")
    return values


kernel("_ListToArray", "_ArrayToList")(lambda values: values)
