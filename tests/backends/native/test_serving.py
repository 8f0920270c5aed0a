"""Forms that exported models have, and that must not push them off native code."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.session.plan import passes
from support.native_checks import noise, serve

raw = ops.raw


def test_check_numerics_is_compiled_and_still_raises():
    requests = [[noise(2, 5)], [noise(40, 33)], [noise(1, 1)], [noise(3, 70)], [noise(3, 70)]]
    requests[3][0][2, 69], requests[4][0][0, 1] = np.inf, np.nan
    seen = serve(lambda x: raw.CheckNumerics(x * 2, message="x") + 1, [[None, None]], requests)
    assert (seen.reasons, len(seen.programs)) == ({}, 1)
    assert seen.completed == [True] * 3 + [False] * 2


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_gather_with_batch_dimensions_stays_within_each_table(dtype):
    picks = [[0, 4], [3, 3]], [[6]], [[1, 0, 1]] * 3, [[0, 5], [0, 0]], [[0, 0], [-1, 0]]
    lengths = 5, 7, 2, 5, 5
    requests = [
        [noise(len(x), n, 6), np.array(x, dtype)] for x, n in zip(picks, lengths, strict=True)
    ]
    shapes = [[None, None, 6], [None, None]]
    seen = serve(lambda x, i: raw.GatherV2(x, i, 1, batch_dims=1) * 2, shapes, requests)
    assert (seen.reasons, len(seen.programs)) == ({}, 1)
    assert seen.completed == [True] * 3 + [False] * 2


def test_the_body_of_a_loop_on_numpy_is_compiled_once_for_all_shapes():
    def build(x):
        def step(i, h, text):  # Compiled code has no place for a string that changes.
            length = ops.cast(raw.StringLength(text), "float32")
            return i + 1, ops.tanh(h @ noise(6, 6)) + length, raw.StringJoin([text, "."])

        return ow.while_loop(lambda i, *_: i < 4, step, (0, x, ops.constant("")))[1]

    few, many = (
        serve(build, [[None, 6]], [[noise(n, 6)] for n in range(2, stop)]) for stop in (3, 9)
    )
    assert len(many.programs) == len(few.programs) > 0


@pytest.mark.parametrize("has_more_work", [False, True])
@pytest.mark.parametrize("is_mean", [False, True])
def test_a_lone_op_that_a_file_marks_for_xla_is_inlined(monkeypatch, has_more_work, is_mean):
    monkeypatch.setattr(passes.BACKENDS.jit, "is_installed", lambda: True)

    @ow.trace
    def grouped(x):
        y = ops.reduce_mean(x, 1) if is_mean else ops.conv2d(x, noise(3, 3, 2, 8), 1, "SAME")
        return ops.tanh(y) if has_more_work else y

    with ow.Graph().as_default() as graph:
        ops.relu(grouped(ops.placeholder("float32", [None, 6, 6, 4], name="x")), name="y")
    graph_def = graph.as_graph_def()
    graph_def.library.function[0].attr["_XlaMustCompile"].b = True
    loaded = ow.Graph()
    loaded.extend(graph_def)
    report = ow.Session(loaded, backend="native").explain("y:0")
    assert ("On plain kernels: 0." in report) != has_more_work
