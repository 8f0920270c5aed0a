import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import check, graph_of, kernel_labels, noise, run_both

raw = ops.raw


def scan(step, sequence, state, length=None):
    """Stack the states of a recurrence, with tensor lists as Keras does."""
    item_shape, state_shape = list(sequence.shape)[1:], list(state.shape)
    inputs = raw.TensorListFromTensor(sequence, item_shape)
    outputs = raw.TensorListReserve(state_shape, sequence.shape[0], element_dtype="float32")

    def body(t, state, outputs):
        state = step(raw.TensorListGetItem(inputs, t, item_shape, element_dtype="float32"), state)
        return t + 1, state, raw.TensorListSetItem(outputs, t, state)

    limit = sequence.shape[0] if length is None else length
    _, _, outputs = ow.while_loop(lambda t, *_: t < limit, body, (0, state, outputs))
    return raw.TensorListStack(
        outputs, state_shape, element_dtype="float32", num_elements=sequence.shape[0]
    )


def recurrence(x, state):
    return ops.tanh(x @ noise(5, 20, scale=0.3) + state @ noise(20, 20, scale=0.2))


@pytest.mark.parametrize("count", [0, 1, 3000])
def test_a_scalar_loop_is_one_kernel(count):
    def build(count, x):
        return ow.while_loop(lambda i, x: i < count, lambda i, x: (i + 1, x * 0.999 + 1), (0, x))

    assert kernel_labels(check(build, np.int32(count), np.float32(2))).count("loop") == 1


@pytest.mark.parametrize("shape", [(), (37,)])
def test_loop_variables_change_all_at_once(shape):
    def build(a, b):
        return ow.while_loop(
            lambda i, *_: i < 7, lambda i, a, b, c: (i + 1, b, a + b, a), (0, a, b, a)
        )

    check(build, noise(*shape), noise(*shape, seed=1))


def test_the_input_projection_leaves_a_recurrent_loop(lanes):
    seen = check(lambda x, h: scan(recurrence, x, h), noise(9, 3, 5), noise(3, 20))
    labels = kernel_labels(seen)
    assert labels[: labels.index("jump")].count("matmul") == 1


def test_list_elements_that_were_not_written_are_zeros():
    check(lambda x, h, n: scan(recurrence, x, h, n), noise(9, 3, 5), noise(3, 20), np.int32(4))


def test_an_index_beyond_a_list_is_reported_by_its_kernel():
    graph, fetches, feeds = graph_of(
        lambda x, h, n: scan(recurrence, x, h, n), noise(9, 3, 5), noise(3, 20), np.int32(10)
    )
    with pytest.raises(ow.InvalidArgumentError, match="index 9 is out of range"):
        ow.Session(graph, backend="native").run(fetches, feeds)


def test_work_that_does_not_change_is_done_before_the_loop():
    def build(x, w):
        def body(i, y):
            return i + 1, ops.tanh(y + w @ w)

        return ow.while_loop(lambda i, _: i < 5, body, (0, x))

    labels = kernel_labels(check(build, noise(20, 20), noise(20, 20, scale=0.1)))
    assert "matmul" not in labels[labels.index("jump") :]


def test_a_loop_variable_is_padded_afresh_once_it_has_changed():
    def shifted(x):
        return ops.pad(x, [[1, 0]])[:-1]

    def build(x):
        (x,) = ow.while_loop(lambda x: shifted(x)[1] < 9, lambda x: (x + shifted(x) + 1,), (x,))
        return shifted(x) * 2

    check(build, noise(5))


def test_nested_loops_and_branches():
    def collatz_steps(n):
        def body(n, steps):
            return ow.cond(ops.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), steps + 1

        return ow.while_loop(lambda n, _: n > 1, body, (n, 0))[1]

    def build(limit):
        return ow.while_loop(
            lambda n, _: n < limit, lambda n, total: (n + 1, total + collatz_steps(n)), (1, 0)
        )

    check(build, np.int32(30))


def test_a_loop_whose_shapes_grow_stays_on_numpy():
    def build(x):
        def body(i, x):
            return i + 1, ops.concat([x, x], 0)

        shapes = ow.TensorShape([]), ow.TensorShape([None])
        return ow.while_loop(lambda i, x: i < 3, body, (0, x), shape_invariants=shapes)

    (_, actual), (_, expected), seen = run_both(build, noise(2))
    np.testing.assert_array_equal(actual, expected)
    assert "the shape of one of its values varies" in seen.reasons.values()


def test_what_follows_a_list_of_unstated_shape_is_compiled_too():
    def build(x):
        items = raw.TensorListReserve(-1, 2, element_dtype="float32")
        stack = raw.TensorListStack(raw.TensorListSetItem(items, 1, x), -1, element_dtype="float32")
        return ops.reshape(stack, [-1, ops.shape(stack)[2]]) @ noise(5, 4)

    check(build, noise(3, 5))


def running_sums(x, stride):
    """Read a TensorArray at this stride, and write another, as old recurrent layers do."""
    source, filled = raw.TensorArrayV3(x.shape[0], dtype="float32")
    filled = raw.TensorArrayScatterV3(source, ops.range(x.shape[0]), x, filled)
    sums, flow = raw.TensorArrayV3(x.shape[0], dtype="float32")

    def body(t, total, flow):
        total += raw.TensorArrayReadV3(source, t * stride[0], filled, dtype="float32")
        total.set_shape(x.shape[1:])
        return t + 1, total, raw.TensorArrayWriteV3(sums, t * stride[1], total, flow)

    _, _, flow = ow.while_loop(lambda t, *_: t < x.shape[0], body, (0, x[0] * 0, flow))
    indices = ops.range(raw.TensorArraySizeV3(sums, flow))
    return ops.tanh(raw.TensorArrayGatherV3(sums, indices, flow, dtype="float32"))


def test_a_loop_over_tensor_arrays_is_one_region():
    assert check(running_sums, noise(6, 19), np.int32([1, 1])).completed == [True]


def test_its_gradient_is_in_that_region_too():
    def build(x, stride):
        return ow.gradients(running_sums(x, stride), x)

    assert check(build, noise(6, 19), np.int32([1, 1])).completed == [True]


@pytest.mark.parametrize(("strides", "misuse"), [([0, 1], "read"), ([1, 0], "write")])
def test_using_an_array_element_twice_is_reported_by_its_kernel(strides, misuse):
    graph, fetches, feeds = graph_of(running_sums, noise(6, 19), np.int32(strides))
    with pytest.raises(ow.InvalidArgumentError, match=f"cannot {misuse} element 0 twice"):
        ow.Session(graph, backend="native").run(fetches, feeds)


@pytest.mark.parametrize("taken", [False, True])
def test_regions_do_not_mix_the_sides_of_a_switch(taken):
    def build(x, predicate):
        low, high = raw.Switch(ops.exp(x), predicate)
        merged, side = raw.Merge([ops.tanh(low) + x, high * x, ops.exp(low) * high])
        return merged - ops.abs(x), side

    check(build, noise(7), np.bool_(taken), on_numpy={"Switch", "Merge"})
