import functools
import os

import numpy as np
import pytest
from google.protobuf import text_format

import opweave as ow
from opweave import ops
from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import (
    assert_close,
    check,
    kernel_labels,
    noise,
    run_both,
    serve,
    watching,
)
from support.random_recurrences import RandomRecurrences


def gradients_of(function):
    """Build a function's value and its gradient for each argument of floats."""

    def build(*inputs):
        total = ops.reduce_sum(function(*inputs))
        return [total, *ow.gradients(total, [x for x in inputs if x.dtype.is_floating])]

    return build


def repeat(count, step, state):
    return ow.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, step(x)), (0, state))[1]


def lstm(inputs, w, u, bias):
    def cell(state, x):
        i, f, g, o = ops.split(x @ w + state[0] @ u + bias, 4, 1)
        c = ops.sigmoid(f) * state[1] + ops.sigmoid(i) * ops.tanh(g)
        return ops.sigmoid(o) * ops.tanh(c), c

    start = ops.zeros([ops.shape(inputs)[1], u.shape[0]])
    return ow.scan(cell, inputs, (start, start))[0] ** 2


LSTM_WEIGHTS = noise(9, 80, scale=0.3), noise(20, 80, scale=0.2), noise(80)


def in_loops(labels):
    """The kernels of each loop that is not nested."""
    jumps = [n for n, label in enumerate(labels) if label == "jump"]
    return [labels[first:last] for first, last in zip(jumps[::2], jumps[1::2], strict=True)]


def test_the_gradients_of_weights_are_summed_after_the_loop():
    def build(inputs, *weights):
        return ow.gradients(lstm(inputs, *weights), weights)

    forward, backward = in_loops(kernel_labels(check(build, noise(6, 5, 9), *LSTM_WEIGHTS)))
    assert forward.count("matmul") == backward.count("matmul") == 1
    assert "reduce" not in backward


def test_so_are_those_of_an_einsum():
    def build(w, inputs):
        states = ow.scan(lambda h, x: ops.tanh(ops.einsum("bij,ijkl->bkl", h, w) + x), inputs)
        return ow.gradients(states, w)

    seen = check(build, noise(4, 6, 4, 6, scale=0.2), noise(5, 3, 4, 6))
    assert in_loops(kernel_labels(seen))[1].count("matmul") == 1


def test_one_program_serves_every_length_and_batch():
    shapes = [[None, None, 9], *(x.shape for x in LSTM_WEIGHTS)]
    requests = [(noise(length, batch, 9), *LSTM_WEIGHTS) for length, batch in [(5, 3), (40, 2)]]
    seen = serve(gradients_of(lstm), shapes, requests)
    assert (seen.reasons, seen.completed, len(seen.programs)) == ({}, [True, True], 1)


def test_a_recurrence_keeps_its_states_once():
    def build(w, inputs):
        states = ow.scan(lambda h, x: ops.tanh(h @ w + x), inputs, ops.zeros([8, 32]))
        return ow.gradients(states, w)

    inputs = noise(200, 8, 32)
    (program,) = check(build, noise(32, 32, scale=0.1), inputs).programs
    # The states, their gradients, and the gradients of the products.
    assert program.arena_size < 3.5 * inputs.nbytes


def test_large_rows_are_used_where_they_lie():
    def build(inputs, *weights):
        return ow.gradients(lstm(inputs, *weights)[-1], weights)

    forward, backward = in_loops(kernel_labels(check(build, noise(6, 15, 9), *LSTM_WEIGHTS)))
    assert {"gather", "scatter"}.isdisjoint(forward)
    # Only the result's gradient is copied, since the loop zeroes it as it goes.
    assert backward.count("gather") == backward.count("scatter") == 1


def test_what_is_broadcast_from_small_values_is_computed_again():
    def attract(x):
        return repeat(50, lambda x: x + 0.01 * ops.reduce_mean((x[:, None] - x) ** 2, 1), x)

    (program,) = check(gradients_of(attract), noise(60)).programs
    assert program.arena_size < 6 * 60 * 60 * 4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_loop_of_tiny_steps_and_its_gradient_are_one_kernel_each(dtype):
    def simulate(p, turn):
        def advance(s):
            slope = ops.stack([(p[0] - p[1] * s[1]) * s[0], ops.sin(s[0]) - p[2], s[2] / 3])
            turned = turn @ ops.pad(slope, [[1, 0]])[:, None] @ s[None]
            s = s + 0.01 * ops.reduce_sum(ops.tanh(turned), 0) + 0.01 * ops.reduce_max(s)
            return ow.cond(s[0] > 1.2, lambda: s * ops.exp(-s / 9), lambda: s[::-1])

        return repeat(40, advance, ops.ones(3, dtype))

    arrays = noise(3).astype(dtype), noise(5, 4).astype(dtype)
    labels = kernel_labels(check(gradients_of(simulate), *arrays))
    assert (labels.count("loop"), labels.count("jump")) == (2, 2)


def halve_until_small(x, rate):
    return ow.while_loop(lambda x: ops.reduce_max(x) > 1e-3, lambda x: (ops.sin(x) * rate,), (x,))


def test_lists_grow_until_the_loop_fits_and_keep_their_room():
    requests = [(np.float32([1, 0.5]), np.float32(rate)) for rate in (0.5, 0.98, 0.98, 1e-4)]
    requests.append((np.float32([0, 0]), np.float32(1)))
    seen = serve(gradients_of(halve_until_small), [[2], []], requests)
    assert not seen.reasons
    assert seen.completed == [True, False, True, True, True, True]


def test_nested_loops_whose_lengths_vary_share_their_rows():
    def nested(x, rate):
        def advance(x):
            (y,) = halve_until_small(ops.abs(x) + 0.1, rate)
            scaled = repeat(3, lambda z: ops.tanh(z * rate) + y, x)
            return ow.cond(x[0] > 0, lambda: -repeat(2, ops.cos, scaled), lambda: scaled + 500 * y)

        return repeat(9, advance, x)

    seen = serve(
        gradients_of(nested), [[3], []], [(np.float64(noise(3)), np.float64(0.7))], tolerance=1e-9
    )
    assert not seen.reasons
    assert seen.completed[-1]


def test_a_loop_that_differentiates_another_reuses_its_rows():
    def descend(w):
        slope = ow.grad(lambda w: ops.reduce_sum(repeat(20, lambda x: ops.tanh(x @ w), w[:2])))
        return repeat(30, lambda w: w - 0.01 * slope(w), w)

    (program,) = check(descend, noise(24, 24, scale=0.2), tolerance=1e-4).programs
    assert program.arena_size < 30 * 20 * 2 * 24 * 4


def test_map_fn_and_a_reversed_scan_have_gradients_for_their_elements():
    def mapped(xs, ys):
        rows = ow.map_fn(lambda x: ow.scan(lambda h, y: ops.sin(h * y), ys, x, reverse=True), xs)
        return ow.scan(lambda a, b: ops.tanh(a) + b, rows)

    check(gradients_of(mapped), noise(4, 3), noise(5, 3, seed=1))


def test_a_branch_in_a_loop_keeps_its_residuals_when_sizes_are_open():
    def bounce(x):
        def advance(x):
            return ow.cond(
                x[0, 0] > 0, lambda: ops.sin(x * ops.cos(x)) - 1, lambda: ops.exp(x) * x + 1
            )

        return repeat(5, advance, x)

    seen = serve(gradients_of(bounce), [[None, 3]], [(noise(4, 3),), (noise(9, 3),)])
    assert (seen.reasons, seen.completed) == ({}, [True, True])


def test_a_result_that_only_looks_like_a_dummy_is_still_right():
    def build(x):
        sizes = ow.cond(x[0] > 0, lambda: ops.constant([2, 3]), lambda: ops.constant([0, 0]))
        return ow.cond(x[1] > 0, lambda: sizes + 1, lambda: -sizes)

    serve(
        lambda x: repeat(2, lambda y: y + build(x), ops.zeros(2, "int32")),
        [[2]],
        [(np.float32([n, 1]),) for n in (1, -1)],
    )


def test_the_gradient_of_a_read_touches_only_what_was_read():
    def read(xs, table, ids):
        def body(t, h):
            return t + 1, ops.tanh(h + xs[:, -1 - t, ::-1]) * ops.gather(table, ids[t])

        return ow.while_loop(lambda t, _: t < 4, body, (0, xs[:, 0]))[1]

    arrays = noise(2, 300, 5), noise(400, 5), np.int32([[1, 1], [7, 399], [7, 0], [3, 2]])
    labels = kernel_labels(check(gradients_of(read), *arrays))
    *_, first, last = (n for n, label in enumerate(labels) if label == "jump")
    assert set(labels[first + 1 : last]) == {"unrolled", "scatter"}


def test_forces_between_pairs_of_points():
    def attract(x, masses):
        def advance(x):
            apart = x[None] - x[:, None]
            pull = masses * ops.rsqrt(ops.reduce_sum(apart * apart, 2) + 1)
            return x + 0.01 * ops.reduce_sum(apart * pull[:, :, None], 1)

        return repeat(3, advance, x) ** 2

    check(gradients_of(attract), noise(35, 3), noise(35))


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPWEAVE_RANDOM_NETWORKS", "18")) // 4))
def test_random_loops_have_compiled_gradients_that_agree_with_numpy(seed, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(4 << seed % 3))
    loops = RandomRecurrences(seed)
    actual, expected, seen = run_both(loops.build, *loops.arrays)
    assert not seen.reasons
    assert seen.completed[-1]  # Those before it may have run out of room.
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, 1e-9)


def test_second_derivatives_compile():
    def curvature(x):
        (slope,) = ow.gradients(repeat(5, lambda y: ops.sin(y * x), x), x)
        return ow.gradients(slope**2, x)

    check(curvature, noise(3))


MEMORY = "opweave.backends.native.program.memory_bytes"


def test_a_list_may_be_larger_than_a_tensor(monkeypatch):
    monkeypatch.setattr(ow.limits, "tensor_bytes", 1 << 16)
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [1 << 10])
        (slope,) = ow.gradients(repeat(100, ops.sin, x), x)
    sessions = (ow.Session(graph, backend=name) for name in ("native", "numpy"))
    assert_close(*(session.run(slope, {x: noise(1 << 10)}) for session in sessions), 1e-4)


def test_a_loop_without_end_runs_out_of_room(monkeypatch):
    monkeypatch.setattr(ow.limits, "tensor_bytes", 1 << 20)
    monkeypatch.setattr(MEMORY, lambda: 1 << 21)
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [])
        (slope,) = ow.gradients(ow.while_loop(lambda x: x < 9, lambda x: (ops.sin(x),), (x,)), x)
    session = ow.Session(graph, backend="native")
    with pytest.raises(ow.ResourceExhaustedError, match=r"no room for a list .* in 'while'"):
        session.run(slope, {x: 1})
    assert session.run(slope, {x: 10}) == 1


def test_so_does_a_counted_loop_that_no_machine_could_keep(monkeypatch):
    monkeypatch.setattr(ow.limits, "tensor_bytes", 1 << 26)
    monkeypatch.setattr(MEMORY, lambda: 1 << 27)
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [1 << 18])
        (slope,) = ow.gradients(repeat(4_000_000, ops.sin, x), x)
    with pytest.raises(ow.ResourceExhaustedError, match="no room for a list"):
        ow.Session(graph, backend="native").run(slope, {x: noise(1 << 18)})


def test_effects_happen_once_though_a_run_starts_again(capfd):
    def run():
        turns = ow.Variable(0)

        def body(x):
            turns.assign_add(1)
            ops.raw.PrintV2(input="turn")
            return (x * (0.9 + 0.1 * ops.random_uniform([], seed=1)),)

        slope = ow.grad(lambda x: ow.while_loop(lambda x: x > 0.01, body, (x,))[0])
        result = float(ow.trace(slope)(np.float32(1)))
        return result, int(turns), capfd.readouterr().err.count("turn")

    results = []
    for backend in ("numpy", "native"):
        with ow.Context(backend=backend) as context, context.as_default(), watching() as seen:
            results.append(run())
    assert seen.completed == [False, True]
    assert results[1] == pytest.approx(results[0], rel=1e-4)
    assert results[1][1] == results[1][2] > 40


def test_a_timeout_stops_a_compiled_gradient():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [])
        endless = functools.partial(repeat, 2**31 - 1, ops.sin)
        (slope,) = ow.gradients(repeat(9, lambda y: y * ops.stop_gradient(endless(y)), x), x)
    config = ow.protos.ConfigProto(operation_timeout_in_ms=300)
    session = ow.Session(graph, config, backend="native")
    with watching() as seen, pytest.raises(ow.DeadlineExceededError):
        session.run(slope, {x: 1})
    assert not seen.reasons


def test_what_a_loop_keeps_passes_from_one_region_to_another():
    def sorted_states(w, inputs):
        states = ow.scan(lambda h, x: ops.tanh(h @ w + x), inputs, inputs[0])
        return ops.gather(states, ops.where(states[:, 0, 0] > 0)) ** 2

    build, arrays = gradients_of(sorted_states), (noise(20, 20, scale=0.2), noise(7, 3, 20))
    seen = serve(build, [x.shape for x in arrays], [arrays])
    assert not [kind for kind in seen.reasons if "While" in kind], seen.reasons
    assert all(seen.completed)


def test_a_loop_that_takes_a_list_of_empty_tensors_stays_on_numpy():
    def build(x):
        def step(i, items, y):
            items, item = ops.raw.TensorListPopBack(items, [0], element_dtype="float32")
            return i + 1, items, 2 * y + ops.reduce_sum(item)

        items = ops.raw.TensorListFromTensor(x[:, :0], [0])
        return [ow.while_loop(lambda i, *_: i < ops.shape(x)[0], step, (0, items, x))[2]]

    (actual,), _, seen = run_both(build, x := noise(3, 5))
    assert_close(actual, 8 * x, 0)
    assert [kind for kind in seen.reasons if "While" in kind]


@pytest.mark.parametrize("callee", ["Endless", "Missing"])
def test_a_branch_that_is_not_taken_may_call_any_function(callee):
    def function(name, node):
        return f"""function {{
            signature {{
                name: "{name}"
                input_arg {{ name: "x" type: DT_FLOAT }} output_arg {{ name: "y" type: DT_FLOAT }}
            }}
            node_def {{ name: "y" input: "x" {node} }}
            ret {{ key: "y" value: "y:{"y" if name == "Negate" else "output"}:0" }}
        }}"""

    types = " ".join(
        f'attr {{ key: "{key}" value {{ list {{ type: DT_FLOAT }} }} }}' for key in ("Tin", "Tout")
    )
    call = f'op: "PartitionedCall" {types} attr {{ key: "f" value {{ func {{ name: "%s" }} }} }}'
    floats = 'attr { key: "T" value { type: DT_FLOAT } }'
    text = f"""
        node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} }}
        node {{ name: "p" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_BOOL }} }} }}
        node {{
            name: "y" op: "StatelessIf" input: ["p", "x"] {types}
            attr {{ key: "Tcond" value {{ type: DT_BOOL }} }}
            attr {{ key: "then_branch" value {{ func {{ name: "Negate" }} }} }}
            attr {{ key: "else_branch" value {{ func {{ name: "Endless" }} }} }}
        }}
        library {{
            {function("Negate", f'op: "Neg" {floats}')} {function("Endless", call % callee)}
        }}
    """
    graph = ow.Graph()
    graph.import_graph_def(text_format.Parse(text, ow.protos.GraphDef()))
    for backend in "numpy", "native":
        assert ow.Session(graph, backend=backend).run("y:0", {"x:0": 2.0, "p:0": True}) == -2
