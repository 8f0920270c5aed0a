"""Printing, assertions, and running traced functions eagerly."""

import sys

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused

X = np.float32([1, 2])


def test_print_runs_on_each_call_and_only_in_the_branch_that_is_taken(capsys):
    @ow.trace
    def f(x):
        ow.print("x:", {"b": x, "a": [x[0], "{}"]}, ops.constant("t"), 3, output_stream=sys.stdout)
        if x[0] > 0:
            ow.print("positive", end="!")

    f(X), f(-X)
    out, err = capsys.readouterr()
    assert out.splitlines() == [
        "x: {'b': [1 2], 'a': [1, '{}']} t 3",
        "x: {'b': [-1 -2], 'a': [-1, '{}']} t 3",
    ]
    assert err == "positive!"


def test_print_summarizes_eagerly_too(capsys):
    ow.print(ops.range(10), summarize=2)
    ow.print()
    assert capsys.readouterr().err == "[0 1 ... 8 9]\n\n"


@pytest.mark.parametrize("wrap", [lambda f: f, ow.trace])
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("equal", X, 1),
        ("none_equal", 3, 1),
        ("less", 3, 2),
        ("less_equal", 2, 1),
        ("greater", 0, 1),
        ("greater_equal", 1, 2),
        ("near", X + 2e-7, X + 1e-4),
    ],
)
def test_comparisons(wrap, name, good, bad):
    def check(x, y):
        getattr(ow.debugging, f"assert_{name}")(x, y, message="a message")

    wrap(check)(X, good)
    with refused("a message", "does not hold", "x ="):
        wrap(check)(X, bad)


def test_a_plain_graph_runs_an_assertion_as_a_control_dependency():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [])
        with ow.control_dependencies([ow.debugging.Assert(x > 0, ["negative", x])]):
            y = ow.debugging.check_numerics(1 / x, "too small")
    assert ow.Session(graph).run(y, {x: 2}) == 0.5
    for value, text in ((-1, "negative"), (1e-45, "too small")):
        with refused(text):
            ow.Session(graph).run(y, {x: value})


def test_run_functions_eagerly():
    seen = []

    @ow.trace(input_signature=[ow.TensorSpec([None])])
    def f(x, scale=X):
        seen.append((x.numpy().tolist(), isinstance(scale, ow.Tensor)))
        return x * scale, 1

    ow.run_functions_eagerly(True)
    try:
        assert ow.functions_run_eagerly()
        assert [y.numpy().tolist() for y in f([1, 2])] == [[1, 4], 1]
        f([3, 4])
        with refused("argument x of 'f'"):
            f([[1.0]])
    finally:
        ow.run_functions_eagerly(False)
    assert (seen, f.trace_count) == ([([1, 2], True), ([3, 4], True)], 0)
    with refused("no value until"):
        f(X)
