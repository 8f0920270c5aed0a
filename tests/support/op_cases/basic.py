import numpy as np

from opweave import ops
from support.draw import ALL_TYPES, FLOATS, INDEX_TYPES
from support.op_cases import call, generates, program


def _any_array(draw):
    return draw.array(draw.shape(), draw.in_turn(ALL_TYPES), special=True)


@generates("Identity", "StopGradient", "PreventGradient", "GuaranteeConst", "Rank")
@generates("DeepCopy", "DebugGradientIdentity")
def of_any_array(op, draw):
    return call(op, _any_array(draw)).within(0)


@generates("Snapshot")
def of_numbers(op, draw):
    return call(op, draw.array(draw.shape(), draw.in_turn(FLOATS), special=True)).within(0)


@generates("Const", "HostConst")
def constant(op, draw):
    value = ops.constant(_any_array(draw))
    return program(lambda: getattr(ops.raw, op)(value=np.asarray(value), dtype=value.dtype))


@generates("Shape", "Size")
def measure(op, draw):
    return call(op, _any_array(draw), out_type=draw.choice(INDEX_TYPES))


@generates("IdentityN", "ShapeN")
def of_several(op, draw):
    return call(op, [_any_array(draw) for _ in range(draw.integer(1, 3))])


@generates("EnsureShape", "PlaceholderWithDefault")
def with_declared_shape(op, draw):
    value = _any_array(draw)
    shape = [None if draw.chance() else size for size in value.shape]
    if op == "EnsureShape" and draw.chance(0.3):
        shape = [*shape, 2]
    return call(op, value, shape=shape)


@generates("CheckNumerics", "CheckNumericsV2")
def check_numerics(op, draw):
    value = draw.array(draw.shape(), draw.in_turn(FLOATS), special=draw.chance())
    return call(op, value, message="not finite")


@generates("Assert")
def assertion(op, draw):
    def run(condition, value):
        ops.raw.Assert(condition, [value])
        return value

    return program(run, draw.chance(), _any_array(draw))
