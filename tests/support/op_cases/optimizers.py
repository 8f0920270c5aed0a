"""One step of an optimizer, after which the variable and all its slots are read."""

import numpy as np

import opweave as ow
from opweave.graph.ops import raw
from support.draw import FLOATS, INDEX_TYPES
from support.op_cases import generates, program
from support.op_cases.variables import final_value, variable_for

_PREFIXES = ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")
_OPS = [op for op in ow.list_ops() if op.startswith(_PREFIXES)]
_RANGES = {"lr_power": (-1, -0.2), "ms": (2, 3), "var": (-3, 3), "m": (-1, 1), "linear": (-2, 2)}
_RANGES |= dict.fromkeys(("grad", "delta", "gradient_accumulator"), (-1, 1))


@generates(*_OPS)
def step(op, draw):
    op_def = ow.get_op_def(op)
    is_sparse = "Sparse" in op
    is_narrow_too = not is_sparse and not op.endswith(("DA", "Descent", "ProximalAdagrad"))
    dtype = draw.in_turn(FLOATS[:3] if is_narrow_too else FLOATS[:2])
    shape = draw.shape(is_sparse, 2, max_size=3, empty=False)
    indices = draw.array(
        [draw.integer(1, 3)], draw.choice(INDEX_TYPES), 0, shape[0] - 1 if shape else 0
    )
    indices += draw.chance(0.1) * 3
    grad_shape = [len(indices), *shape[1:]] if is_sparse else shape
    grad_shape = [*grad_shape, 2] if draw.chance(0.1) else grad_shape
    slots = [x.name for x in op_def.input_arg if x.is_ref or x.type == ow.as_dtype("resource").enum]
    attrs = {x.name: draw.chance() for x in op_def.attr if x.type == "bool"}

    def value_for(name):
        if name in ("indices", "global_step"):
            return indices if name == "indices" else np.int64(draw.integer(1, 3))
        if name == "l1" and draw.chance(0.3):
            return np.zeros((), dtype)
        sizes = shape if name in slots else grad_shape if name in ("grad", "delta") else []
        return draw.array(sizes, dtype, *_RANGES.get(name, (0.2, 0.8)))

    def run(*inputs):
        variables = [variable_for(op, x, name) for x, name in zip(inputs, slots, strict=False)]
        getattr(raw, op)(*variables, *inputs[len(slots) :], **attrs)
        return [final_value(variable, dtype) for variable in variables]

    case = program(run, *(value_for(x.name) for x in op_def.input_arg))
    return case.within(2e-2) if dtype == "float16" else case
