import numpy as np

from opweave import ops
from opweave.ops import raw
from support.op_cases import generates, program


@generates(
    "EmptyTensorMap",
    *(f"TensorMap{x}" for x in ("Size", "Insert", "Erase", "HasKey", "Lookup", "StackKeys")),
)
def use_a_map(op, draw):
    key_type = draw.in_turn(["int32", "string", "float32"])
    pool = draw.array([3, *draw.shape(0, 1, empty=False)], key_type)
    keys = [np.array(pool[i], pool.dtype) for i in (0, 1, draw.integer(0, 2), draw.integer(0, 2))]
    values = [draw.array(draw.shape(0, 2), "float32") for _ in range(2)]

    def function(a, b, gone, asked, x, y):
        items = raw.TensorMapInsert(raw.TensorMapInsert(raw.EmptyTensorMap(), a, x), b, y)
        if op == "TensorMapErase":
            items = raw.TensorMapErase(items, gone, value_dtype="float32")
        if op == "TensorMapInsert":
            items = raw.AddN([items, raw.ZerosLike(items), items])
        results = [raw.TensorMapSize(items), raw.TensorMapHasKey(items, asked)]
        if op in ("TensorMapLookup", "TensorMapInsert"):
            results.append(raw.TensorMapLookup(items, asked, value_dtype="float32"))
        if op == "TensorMapStackKeys":  # TensorFlow's order is its hash table's.
            only = raw.TensorMapInsert(raw.EmptyTensorMap(), a, x)
            results += [
                getattr(raw, op)(only, key_dtype=key_type),
                ops.shape(getattr(raw, op)(items, key_dtype=key_type)),
            ]
        return results

    return program(function, *keys, *values)
