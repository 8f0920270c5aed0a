"""Seeded programs of ops, calls, branches, loops and updates give the same results every way."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.draw import Draw

SEEDS = range(24)
INPUTS = np.float32([0.5, -1.0, 2.0]), np.float32([1.5, 0.25, -0.75])
STEPS = [
    lambda a, b: ops.tanh(a) * b,
    lambda a, b: ops.sigmoid(a - b),
    lambda a, b: ops.maximum(a, b)[::-1] + 0.25,
    lambda a, b: a - ops.reduce_mean(b),
    lambda a, b: ops.softmax(a) - ops.sin(b),
]


def draw_block(draw, depth):
    """A function from the values in scope and the variables to a new value."""
    statements = [draw_statement(draw, depth) for _ in range(draw.integer(1, 4))]

    def block(scope, variables):
        for statement in statements:
            scope = [*scope, statement(scope, variables)]
        return scope[-1]

    return block


def draw_statement(draw, depth):
    kind = draw.choice(
        ["op", "op", "read", "update", *["call", "cond", "case", "loop", "scan"] * bool(depth)]
    )
    first, second, which, count = (draw.integer(0, limit) for limit in (99, 99, 1, 3))
    step, update = draw.choice(STEPS), draw.choice(["assign", "assign_add", "assign_sub"])
    one, other = (draw_block(draw, depth - 1) if depth else None for _ in range(2))

    def statement(scope, variables):
        a, b = scope[first % len(scope)], scope[second % len(scope)]
        branches = [lambda: one(scope, variables), lambda: other(scope, variables)]
        if kind == "read":
            return a + variables[which]
        if kind == "update":
            getattr(variables[which], update)(ops.tanh(a))
            return b
        if kind == "call":
            return ow.trace(lambda x: one([*scope, x], variables))(a)
        if kind == "cond":
            return ow.cond(a[0] > b[1] + 0.01, *branches)
        if kind == "case":
            return ow.switch_case(ops.cast(a[0] > 0.11, "int32") * count, branches)
        if kind == "loop":
            body = lambda i, x: (i + 1, one([*scope, x], variables))  # noqa: E731
            return ow.while_loop(lambda i, x: i < count, body, (0, a))[1]
        if kind == "scan":
            return ow.scan(lambda x, y: one([*scope, x, y], variables), ops.stack([a, b]), b)[-1]
        return step(a, b)

    return statement


def program(seed):
    """It makes its own variables, and its function returns their final values too."""
    block = draw_block(Draw("program", seed), 2)
    variables = [ow.Variable(value, name=f"v{index}") for index, value in enumerate(INPUTS)]
    return lambda x, y: ops.stack([block([x, y], variables), *variables])


def expected(seed, runs):
    function = program(seed)
    return [function(*map(ops.constant, INPUTS)).numpy() for _ in range(runs)]


def as_graph(seed):
    with ow.Graph().as_default() as graph:
        inputs = [ops.placeholder("float32", [3], name) for name in "xy"]
        ops.identity(ow.trace(program(seed))(*inputs), name="result")
    return graph


def check(session, seed, runs):
    session.run(["v0/Assign", "v1/Assign"])
    results = [session.run("result:0", {"x:0": INPUTS[0], "y:0": INPUTS[1]}) for _ in range(runs)]
    np.testing.assert_allclose(results, expected(seed, runs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_traced(seed):
    function = ow.trace(program(seed))
    results = [function(*INPUTS).numpy() for _ in range(4)]
    np.testing.assert_allclose(results, expected(seed, 4), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_saved_loaded_and_inlined(seed, tmp_path):
    ow.save(as_graph(seed), tmp_path / "program.pb")
    model = ow.load(tmp_path / "program.pb")
    check(model.session(optimize=seed % 2 == 0), seed, 2)
    check(ow.Session(ow.edit.inline(model.graph)), seed, 1)


@pytest.mark.tensorflow
@pytest.mark.parametrize("seed", SEEDS)
def test_in_tensorflow(seed):
    from support import oracle

    for graph in (as_graph(seed), ow.edit.inline(as_graph(seed))):
        with oracle.v1.Session(graph=oracle.imported(graph)) as session:
            check(session, seed, 2)
