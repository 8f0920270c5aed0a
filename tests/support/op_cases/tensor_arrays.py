import numpy as np

import opweave as ow
from opweave.graph.ops import raw
from support.op_cases import generates, program

# TensorFlow cannot make zeros for a string element that was not written.
_TYPES = ("float32", "int32", "int64", "float16", "bool", "complex64")


def _versions(*stems):
    return [f"TensorArray{stem}{version}" for stem in stems for version in ("", "V2", "V3")]


class Arrays:
    """Draws for an array, and its ops in the version of the op under test."""

    def __init__(self, op, draw, min_rank=0, dtypes=_TYPES):
        self.version = "V3" if op.endswith("WithShape") else op[-2:] if op[-1].isdigit() else ""
        self.draw, self.dtype = draw, draw.in_turn(dtypes)
        self.shape, self.size = draw.shape(min_rank, 2, max_size=3, empty=False), draw.integer(1, 3)
        self.attrs = {
            "dtype": self.dtype,
            "element_shape": draw.choice([None, self.shape, self.shape, [None] * len(self.shape)]),
            "dynamic_size": draw.chance(),
            "clear_after_read": draw.chance(0.3),
        }
        if self.version == "V3":
            self.attrs["identical_element_shapes"] = draw.chance()

    def op(self, stem):
        return getattr(raw, f"TensorArray{stem}{self.version}")

    def new(self):
        if self.version == "V3":
            return raw.TensorArrayV3(self.size, **self.attrs)
        flow = ow.ops.constant(0.0)
        if graph := getattr(flow, "graph", None):
            graph.versions = graph.versions._replace(producer=15)  # Later ones lack these ops.
        return self.op("")(self.size, **self.attrs), flow

    def rows(self, *count):
        return self.draw.array([*count, *self.shape], self.dtype)

    def indices(self):
        count = self.size + self.draw.choice([0, 0, 0, 0, 1])
        return self.draw.random.permutation(count)[self.draw.chance(0.2) :].astype(np.int32)


@generates(*_versions("", "Write", "Read", "Size"))
def write_and_read(op, draw):
    arrays = Arrays(op, draw)

    def run(first, second, index, other_index):
        handle, flow = arrays.new()
        flow = arrays.op("Write")(handle, 0, first, flow)
        flow = arrays.op("Write")(handle, index, second, flow)
        values = [arrays.op("Read")(handle, i, flow, dtype=arrays.dtype) for i in (0, other_index)]
        return *values, arrays.op("Size")(handle, flow)

    arrays.size += 1
    second = arrays.rows(2) if draw.chance(0.1) else arrays.rows()
    index = 1 if draw.chance(0.8) else draw.choice([arrays.size, 0])
    return program(run, arrays.rows(), second, index, draw.choice([index, index, arrays.size - 1]))


@generates(*_versions("Scatter", "Gather"))
def scatter_and_gather(op, draw):
    arrays = Arrays(op, draw)

    def run(indices, rows, chosen):
        handle, flow = arrays.new()
        flow = arrays.op("Scatter")(handle, indices, rows, flow)
        return arrays.op("Gather")(handle, chosen, flow, dtype=arrays.dtype, element_shape=stated)

    stated, indices = draw.choice([None, arrays.shape]), arrays.indices()
    chosen = draw.array([draw.integer(1, 2)], "int32", 0, arrays.size - 1)
    return program(run, indices, arrays.rows(len(indices)), chosen)


@generates("TensorArrayPack", "TensorArrayUnpack")
def unpack_and_pack(op, draw):
    arrays = Arrays(op, draw)

    def run(rows):
        handle, flow = arrays.new()
        return raw.TensorArrayPack(
            handle, raw.TensorArrayUnpack(handle, rows, flow), dtype=rows.dtype
        )

    return program(run, arrays.rows(arrays.size + draw.choice([0, 0, 0, 1, -1])))


@generates(*_versions("Split", "Concat"))
def split_and_concat(op, draw):
    arrays = Arrays(op, draw)
    arrays.attrs["element_shape"] = draw.choice([None, [None, *arrays.shape]])
    lengths = draw.array([arrays.size + draw.chance(0.2)], "int64", 0, 2)
    attrs = {"dtype": arrays.dtype, "element_shape_except0": draw.choice([None, arrays.shape])}

    def run(rows, lengths):
        handle, flow = arrays.new()
        return arrays.op("Concat")(handle, arrays.op("Split")(handle, rows, lengths, flow), **attrs)

    return program(run, arrays.rows(int(lengths.sum()) + draw.chance(0.1)), lengths)


@generates(*_versions("Grad"), "TensorArrayGradWithShape")
def gradient(op, draw):
    arrays = Arrays(op, draw, dtypes=("float32", "float64", "complex64"))
    leading = [2] if op.endswith("WithShape") else []

    def run(rows, first, second):
        handle, flow = arrays.new()
        flow = arrays.op("Scatter")(handle, np.int32([0, 1]), rows, flow)
        for value in (first, second):
            made = getattr(raw, op)(
                handle, flow, *map(np.int32, [leading] * len(leading)), source="g"
            )
            gradient = made[0] if arrays.version == "V3" else made
            flow = arrays.op("Write")(gradient, 1, value, flow)
        return arrays.op("Gather")(gradient, np.int32([0, 1]), flow, dtype=arrays.dtype)

    arrays.size += 1
    second = arrays.rows(3, *leading) if draw.chance(0.15) else arrays.rows(*leading)
    return program(run, arrays.rows(2), arrays.rows(*leading), second)


@generates("TensorArrayClose", "TensorArrayCloseV3")
def close(op, draw):
    arrays, is_used_again = Arrays(op, draw), draw.chance(0.3)

    def run():
        handle, flow = arrays.new()
        size = arrays.op("Size")(handle, flow)
        arrays.op("Close")(handle)
        return arrays.op("Size")(handle, flow) if is_used_again else size

    return program(run)


@generates(*(f"Stack{stem}{v}" for stem in ("", "Push", "Pop", "Close") for v in ("", "V2")))
def stack(op, draw):
    version, dtype = "V2" * op.endswith("V2"), draw.in_turn(("string", *_TYPES))
    make, push, pop, close = (
        getattr(raw, f"Stack{x}{version}") for x in ("", "Push", "Pop", "Close")
    )
    sizes, pops = (
        [draw.choice([-1, -1, -1, 2, 2, 1])] if version else [],
        draw.choice([1, 1, 2, 2, 2, 2, 3]),
    )

    def run(*values):
        handle = make(*sizes, elem_type=dtype)
        results = [push(handle, value) for value in values]
        results += [pop(handle, elem_type=dtype) for _ in range(pops)]
        close(handle)
        return results

    return program(run, *(draw.array(draw.shape(), dtype) for _ in range(2)))
