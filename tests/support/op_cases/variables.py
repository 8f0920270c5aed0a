"""Each case sets a variable, applies the op, and reads the variable."""

import numpy as np

import opweave as ow
from opweave.graph.ops import raw
from support.draw import INDEX_TYPES
from support.op_cases import generates, program

_NUMBERS = ("float32", "int32", "float64", "int64", "float16")
_ANY = ("float32", "string", "int64", "bool", "bfloat16", "complex64")
_COMBINERS = ("Update", "Add", "Sub", "Min", "Max", "Mul", "Div")


def resource_variable(value, name="v"):
    handle = raw.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=name)
    raw.AssignVariableOp(handle, value)
    return handle


def variable_for(op, value, name="v"):
    """A handle or a ref, whichever the op takes."""
    if not ow.get_op_def(op).input_arg[0].is_ref:
        return resource_variable(value, name)
    return raw.Assign(_ref(value, name), value, validate_shape=False)


def _ref(value, name="v"):
    shape = value.shape if value.shape.is_fully_defined else ow.TensorShape(None)
    return raw.VariableV2(dtype=value.dtype, shape=shape, shared_name=name)


def final_value(variable, dtype):
    if variable.dtype.is_ref:
        return raw.Identity(variable)  # It takes a ref, so it runs in its turn.
    return raw.ReadVariableOp(variable, dtype=dtype)


def _updating(op, value, *inputs, **attrs):
    def run(value, *inputs):
        variable = variable_for(op, value)
        result = getattr(raw, op)(variable, *inputs, **attrs)
        return result if variable.dtype.is_ref else final_value(variable, value.dtype)

    return program(run, value, *inputs)


def _reading(op, value, *inputs, **attrs):
    def run(value, *inputs):
        return getattr(raw, op)(variable_for(op, value), *inputs, **attrs)

    return program(run, value, *inputs)


def _usually(draw, shape):
    return [*shape, 2] if draw.chance(0.15) else shape


def _indices(draw, shape, size):
    return draw.array(shape, draw.choice(INDEX_TYPES), -draw.chance(0.1), size - draw.chance(0.9))


@generates("VarHandleOp", "ReadVariableOp", "AssignVariableOp", "DisableCopyOnRead")
def assign_twice(op, draw):
    shape, dtype, validate = draw.shape(), draw.in_turn(_ANY), draw.chance()

    def run(first, second):
        handle = raw.VarHandleOp(dtype=dtype, shape=ow.TensorShape(None), shared_name="v")
        raw.AssignVariableOp(handle, first)
        if op == "DisableCopyOnRead":
            raw.DisableCopyOnRead(handle)
        before = raw.ReadVariableOp(handle, dtype=dtype)
        raw.AssignVariableOp(handle, second, validate_shape=validate)
        return before, raw.ReadVariableOp(handle, dtype=dtype)

    return program(run, draw.array(shape, dtype), draw.array(_usually(draw, shape), dtype))


@generates("_ReadVariablesOp")
def read_several(op, draw):
    def run(*values):
        handles = [resource_variable(x, f"v{index}") for index, x in enumerate(values)]
        return getattr(raw, op)(handles, dtypes=[x.dtype for x in values])

    return program(run, *(draw.array(draw.shape(), draw.choice(_ANY)) for _ in range(2)))


@generates("Variable", "VariableV2", "Assign")
def assign_ref(op, draw):
    shape, dtype, validate = draw.shape(1), draw.in_turn(_ANY), draw.chance(0.7)
    make = raw.Variable if op == "Variable" else raw.VariableV2

    def run(value):
        return raw.Assign(make(shape=shape, dtype=dtype), value, validate_shape=validate)

    return program(run, draw.array(_usually(draw, shape), dtype))


@generates("TemporaryVariable", "DestroyTemporaryVariable")
def temporary(op, draw):
    shape, dtype = draw.shape(), draw.in_turn(_NUMBERS)

    def run(first, second):
        ref = raw.Assign(raw.TemporaryVariable(shape=shape, dtype=dtype, var_name="t"), first)
        return raw.DestroyTemporaryVariable(raw.AssignAdd(ref, second), var_name="t")

    return program(run, draw.array(_usually(draw, shape), dtype), draw.array(shape, dtype))


@generates("VarIsInitializedOp", "DestroyResourceOp")
def life_of_a_resource(op, draw):
    ignores, destructions = draw.chance(), draw.integer(1, 2)

    def run(value):
        handle = resource_variable(value)
        answers = [raw.VarIsInitializedOp(handle)]
        for _ in range(destructions):
            raw.DestroyResourceOp(handle, ignore_lookup_error=ignores)
        return *answers, raw.VarIsInitializedOp(handle)

    return program(run, draw.array(draw.shape()))


@generates("IsVariableInitialized")
def life_of_a_ref(op, draw):
    shape = draw.shape(empty=False)

    def run(value):
        ref = raw.VariableV2(shape=shape, dtype="float32")
        return raw.IsVariableInitialized(ref), raw.IsVariableInitialized(raw.Assign(ref, value))

    return program(run, draw.array(shape))


@generates("VariableShape")
def variable_shape(op, draw):
    return _reading(op, draw.array(draw.shape()), out_type=draw.choice(INDEX_TYPES))


@generates("ResourceGather")
def gather(op, draw):
    batch = draw.shape(0, 2, max_size=2, empty=False)
    value = draw.array([*batch, 3, *draw.shape(0, 1)], draw.in_turn(_ANY))
    indices = _indices(draw, [*batch, *draw.shape(0, 2)], 3)
    if batch:  # TensorFlow checks only that an index stays within the whole batch.
        indices = np.clip(indices, 0, 2)
    return _reading(op, value, indices, dtype=ow.as_dtype(value.dtype), batch_dims=len(batch))


@generates("ResourceGatherNd")
def gather_nd(op, draw):
    value = draw.array([3, 3, *draw.shape(0, 1, empty=False)], draw.in_turn(_NUMBERS))
    indices = _indices(draw, [*draw.shape(0, 2), draw.choice([1, 1, 2, 2, 3])], 3)
    return _reading(op, value, indices, dtype=value.dtype)


@generates("AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp")
def dense(op, draw):
    shape, dtype = draw.shape(), draw.in_turn((*_NUMBERS, "complex64"))
    return _updating(op, draw.array(shape, dtype), draw.array(_usually(draw, shape), dtype))


@generates(*(f"{kind}Scatter{name}" for kind in ("", "Resource") for name in _COMBINERS))
def scatter(op, draw):
    dtype = draw.in_turn(_ANY if op == "ResourceScatterUpdate" else _NUMBERS)
    value = draw.array([3, *draw.shape(0, 2, empty=False)], dtype, -50, 50)
    indices = _indices(draw, draw.shape(0, 2, max_size=2, empty=False), 3)
    shape = [] if draw.chance(0.2) else _usually(draw, [*indices.shape, *value.shape[1:]])
    updates = draw.array(shape, dtype)
    if op.endswith("Div"):
        updates[updates == 0] = 2
    return _updating(op, value, indices, updates)


@generates(*(f"{kind}ScatterNd{name}" for kind in ("", "Resource") for name in _COMBINERS[:5]))
def scatter_nd(op, draw):
    dtype, depth = draw.in_turn(_NUMBERS), draw.integer(1, 2)
    value = draw.array([3, 3, *draw.shape(0, 1, empty=False)], dtype)
    batch = draw.shape(1, 2, max_size=2)
    updates = draw.array(_usually(draw, [*batch, *value.shape[depth:]]), dtype)
    policy = draw.choice(["", "IGNORE"])
    indices = _indices(draw, [*batch, depth], 3)
    return _updating(op, value, indices, updates, bad_indices_policy=policy)


@generates("StridedSliceAssign", "ResourceStridedSliceAssign")
def slice_assign(op, draw):
    value = draw.array([4, 3], draw.in_turn(_ANY))
    start, step, shrinks = draw.integer(-3, 3), draw.choice([1, 2, -1]), draw.chance()
    selected = value[start::step, 1] if shrinks else value[start::step, 1:3]
    shape = _usually(draw, draw.broadcastable(list(selected.shape)))
    bounds = np.array([[start, 1], [0, 3], [step, 1]], draw.choice(INDEX_TYPES))
    update = draw.array(shape, value.dtype)
    return _updating(op, value, *bounds, update, end_mask=1, shrink_axis_mask=2 * shrinks)


@generates("CountUpTo", "ResourceCountUpTo")
def count_up_to(op, draw):
    start = draw.array([], draw.in_turn(INDEX_TYPES), 0, 4)
    attrs = {"limit": 5} | ({} if op == "CountUpTo" else {"T": start.dtype})

    def run(start):
        counter = variable_for(op, start)
        return [getattr(raw, op)(counter, **attrs) for _ in range(2)]

    return program(run, start)
