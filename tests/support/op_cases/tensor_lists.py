import numpy as np

from opweave.graph.ops import raw
from support.op_cases import generates, program

_TYPES = ("float32", "string", "int64", "float16", "bool", "complex64")


class Lists:
    """Draws for a list of `length` elements of one shape, which it may state only in part."""

    def __init__(self, draw, min_rank=0, dtypes=_TYPES):
        self.draw, self.dtype = draw, draw.in_turn(dtypes)
        self.shape, self.length = draw.shape(min_rank, 2, max_size=3), draw.integer(0, 4)
        self.typed = {"element_dtype": self.dtype}

    def stated(self, shape=None):
        if self.draw.chance(0.2):
            return np.int32(-1)
        sizes = self.shape if shape is None else shape
        return np.int32([-1 if self.draw.chance(0.25) else size for size in sizes])

    def rows(self, *count):
        return self.draw.array([*count, *self.shape], self.dtype)

    def item(self):
        return self.rows(2) if self.draw.chance(0.1) else self.rows()

    def indices(self):
        chosen = self.draw.random.permutation(self.length)[: self.draw.integer(0, self.length)]
        return chosen.astype(np.int32)

    def case(self, use, *inputs):
        """`use` gets a list with some elements unset, and then the inputs."""

        def run(rows, indices, stated, *rest):
            result = use(raw.TensorListScatterV2(rows, indices, stated, self.length), *rest)
            return self.contents(result) if getattr(result, "dtype", None) == "variant" else result

        indices = self.indices()
        return program(run, self.rows(len(indices)), indices, self.stated(), *inputs).within(0)

    def contents(self, handle):
        return raw.TensorListStack(handle, np.int32(self.shape), **self.typed)


@generates("TensorListFromTensor")
def from_tensor(op, draw):
    lists = Lists(draw)
    stated = lists.stated([2, *lists.shape] if draw.chance(0.15) else None)

    def run(*inputs):
        return lists.contents(raw.TensorListFromTensor(*inputs))

    return program(run, lists.rows(lists.length), stated)


@generates("EmptyTensorList", "TensorListReserve", "TensorListPushBack")
def push_onto_new_list(op, draw):
    lists = Lists(draw)
    make = raw.TensorListReserve if op == "TensorListReserve" else raw.EmptyTensorList

    def run(stated, count, first, second):
        one = raw.TensorListPushBack(make(stated, count, **lists.typed), first)
        branches = [one, *(raw.TensorListPushBack(one, item) for item in (first, second))]
        return [lists.contents(handle) for handle in branches]

    return program(run, lists.stated(), draw.choice([-1, 1, 2, 2, 3]), lists.rows(), lists.item())


@generates("TensorListScatter", "TensorListScatterV2")
def scatter(op, draw):
    lists = Lists(draw)
    indices = draw.array([lists.length], "int32", -1 if draw.chance(0.2) else 0, 4)
    count = [draw.choice([-1, 3, 6])] if op.endswith("V2") else []

    def run(*inputs):
        return lists.contents(getattr(raw, op)(*inputs))

    return program(run, lists.rows(lists.length), indices, lists.stated(), *count)


@generates("TensorListScatterIntoExistingList")
def scatter_into(op, draw):
    lists = Lists(draw)
    # Growing by more would leave a gap, which TensorFlow fills with something it cannot read.
    return lists.case(getattr(raw, op), lists.rows(2), draw.array([2], "int32", 0, lists.length))


@generates("TensorListLength")
def length(op, draw):
    return Lists(draw).case(raw.TensorListLength)


@generates("TensorListElementShape")
def element_shape(op, draw):
    shape_type = draw.choice(["int32", "int64"])
    return Lists(draw).case(lambda x: raw.TensorListElementShape(x, shape_type=shape_type))


@generates("TensorListResize")
def resize(op, draw):
    def run(handle, a, b):
        return raw.TensorListResize(raw.TensorListResize(handle, a), b)

    return Lists(draw).case(run, draw.integer(-1, 5), draw.integer(0, 5))


@generates("TensorListSetItem")
def set_item(op, draw):
    lists, grows = Lists(draw), draw.chance()

    def run(*inputs):
        return raw.TensorListSetItem(*inputs, resize_if_index_out_of_bounds=grows)

    return lists.case(run, draw.integer(0, lists.length), lists.item())


@generates("TensorListGetItem", "TensorListGather", "TensorListStack")
def read(op, draw):
    lists = Lists(draw)
    attrs, indices = dict(lists.typed), []
    if op == "TensorListStack":
        attrs["num_elements"] = draw.choice([-1, -1, lists.length, lists.length, 2])
    elif op == "TensorListGather":
        indices = [np.tile(lists.indices(), 2)]
    else:
        indices = [draw.integer(0, max(0, lists.length - draw.chance(0.8)))]
    return lists.case(lambda *x: getattr(raw, op)(*x, **attrs), *indices, lists.stated())


@generates("TensorListPopBack")
def pop(op, draw):
    lists = Lists(draw)

    def run(handle, stated):
        rest, item = raw.TensorListPopBack(handle, stated, **lists.typed)
        return item, lists.contents(raw.TensorListResize(rest, 4)), lists.contents(handle)

    return lists.case(run, lists.stated())


@generates("TensorListConcat", "TensorListConcatV2")
def concat(op, draw):
    lists = Lists(draw, min_rank=1)
    if op == "TensorListConcat":
        lists.indices = lambda: np.arange(lists.length, dtype=np.int32)
        return lists.case(
            lambda x: raw.TensorListConcat(x, element_shape=lists.shape, **lists.typed)
        )
    leading = draw.array([draw.choice([0, lists.length])], "int64", 0, 2)
    return lists.case(lambda *x: raw.TensorListConcatV2(*x, **lists.typed), lists.stated(), leading)


@generates("TensorListSplit")
def split(op, draw):
    lists = Lists(draw)
    lengths = draw.array([lists.length], "int64", 0, 2)

    def run(rows, stated, lengths):
        handle = raw.TensorListSplit(rows, stated, lengths)
        return raw.TensorListConcatV2(handle, np.int32([-1, *lists.shape]), lengths, **lists.typed)

    rows = lists.rows(int(lengths.sum()) + draw.chance(0.15))
    return program(run, rows, lists.stated([-1, *lists.shape]), lengths)


@generates("TensorListPushBackBatch", "TensorListConcatLists")
def batches_of_lists(op, draw):
    lists = Lists(draw)

    def run(handle, rows):
        pair = raw.Pack([handle, handle])
        result = raw.TensorListPushBackBatch(pair, rows)
        if op == "TensorListConcatLists":
            result = raw.TensorListConcatLists(result, pair, **lists.typed)
        return [lists.contents(x) for x in raw.Unpack(result, num=2)]

    return lists.case(run, lists.rows(2 + draw.chance(0.15)))


@generates("OptionalFromValue", "OptionalGetValue", "OptionalHasValue", "OptionalNone")
def optional(op, draw):
    values = [draw.array(draw.shape(), draw.choice(_TYPES)) for _ in range(draw.integer(1, 2))]
    shapes = [[2, 2, 2, 2] if draw.chance(0.1) else draw.choice([None, x.shape]) for x in values]
    is_empty = op == "OptionalNone" or draw.chance(0.15)

    def run(*values):
        handle = raw.OptionalNone() if is_empty else raw.OptionalFromValue(list(values))
        if op in ("OptionalHasValue", "OptionalNone"):
            return raw.OptionalHasValue(handle)
        types = [x.dtype for x in values]
        return raw.OptionalGetValue(handle, output_types=types, output_shapes=shapes)

    return program(run, *values)
