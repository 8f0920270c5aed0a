import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import check, noise, serve

raw = ops.raw


def empty(limit=-1):
    return raw.EmptyTensorList([3], limit, element_dtype="float32")


def pop(items):
    return raw.TensorListPopBack(items, [3], element_dtype="float32")


def item(items, index):
    return raw.TensorListGetItem(items, index, [3], element_dtype="float32")


def assert_loops_compiled(seen):
    assert not [kind for kind in seen.reasons if "While" in kind], seen.reasons
    assert seen.completed[-1]


def test_a_stack_is_pushed_and_popped_as_the_data_decides():
    def build(x, count):
        def body(i, items, x):
            def popped():
                rest, top = pop(items)
                return rest, ops.sin(x + top)

            def pushed():
                return raw.TensorListPushBack(items, x), ops.cos(3 * x)

            return i + 1, *ow.cond(ops.equal(i % 3, 2), popped, pushed)

        _, items, x = ow.while_loop(lambda i, *_: i < count, body, (0, empty(), x))
        return [x, raw.TensorListLength(items), item(items, 1)]

    # The last has no element 1, which is an error.
    seen = serve(build, [[3], []], [(noise(3), np.int32(n)) for n in (5, 200, 1)], tolerance=1e-3)
    assert not seen.reasons
    assert seen.completed == [True, False, True, False]


@pytest.mark.parametrize("limit", [4, 5])
@pytest.mark.parametrize("pops", [5, 6])
def test_a_full_or_an_empty_list_is_reported_by_its_kernel(limit, pops):
    def build(x, limit, pops):
        def fill(i, items):
            return i + 1, raw.TensorListPushBack(items, x)

        _, items = ow.while_loop(lambda i, _: i < 5, fill, (0, empty(limit)))
        start = 0, items, x
        return ow.while_loop(lambda i, *_: i < pops, lambda i, a, _: (i + 1, *pop(a)), start)[2]

    seen = serve(build, [[3], [], []], [(noise(3), np.int32(limit), np.int32(pops))])
    assert seen.completed[0] == ((limit, pops) == (5, 5))


def trajectory(x, rate):
    def body(i, x, states):
        return i + 1, ops.sin(x) * rate, states.write(i, x)

    start = 0, x, ow.TensorArray("float32", dynamic_size=True)
    return ow.while_loop(lambda _, x, __: ops.reduce_max(x) > 0.01, body, start)[2].stack()


def test_an_array_whose_length_the_data_decides_leaves_its_region():
    requests = [(np.float32(x), np.float32(0.95)) for x in ([1, 2, 3], [0, 0, 0], [0.02, 0, 0])]
    assert_loops_compiled(serve(trajectory, [[3], []], requests))


def test_an_array_that_grows_has_a_compiled_gradient():
    def build(x, rate):
        return ow.gradients(trajectory(x, rate) ** 2, [x, rate])

    assert_loops_compiled(serve(build, [[3], []], [(np.float32([1, 2, 3]), np.float32(0.95))]))


def test_a_branch_appends_to_an_array():
    def positives(values):
        def body(i, found):
            value = values[i]
            return i + 1, ow.cond(
                value > 0, lambda: found.write(found.size(), value), lambda: found
            )

        start = 0, ow.TensorArray("float32", dynamic_size=True)
        found = ow.while_loop(lambda i, _: i < 100, body, start)[1].stack()
        return [found, *ow.gradients(found**2, values)]

    assert_loops_compiled(serve(positives, [[100]], [(noise(100),)]))


def test_an_array_that_grows_by_a_count_stays_in_its_region():
    def build(x, count):
        def body(i, states):
            return i + 1, states.write(i, x * ops.cast(i, "float32"))

        start = 0, ow.TensorArray("float32", dynamic_size=True)
        stacked = ow.while_loop(lambda i, _: i < count, body, start)[1].stack()
        return [stacked, *ow.gradients(ops.tanh(stacked), x)]

    check(build, noise(3), np.int32(7))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_write_past_the_end_leaves_zeros_before_it(stride):
    def build(x, stride):
        def body(i, states):
            return i + 1, states.write(i * stride + 1, states.read(0) + x)

        start = 0, ow.TensorArray("float32", dynamic_size=True).write(0, x)
        states = ow.while_loop(lambda i, _: i < 4, body, start)[1]
        return [states.size(), states.read(2)]

    seen = serve(build, [[3], []], [(noise(3), np.int32(stride))])
    assert seen.completed[0] == (stride == 1)


def test_a_list_keeps_its_value_for_readers_that_follow_a_write():
    def build(x):
        def body(i, items, total):
            changed = raw.TensorListSetItem(items, i, total)
            place = ops.cast(item(changed, i)[0] > 0, "int32")
            kept = ow.cond(total[1] > 0, lambda: changed, lambda: items)
            return i + 1, kept, item(items, place) - total

        start = 0, raw.TensorListFromTensor(x, [3]), x[0]
        _, items, total = ow.while_loop(lambda i, *_: i < 5, body, start)
        return [total, raw.TensorListStack(items, [3], element_dtype="float32")]

    check(build, noise(5, 3))
