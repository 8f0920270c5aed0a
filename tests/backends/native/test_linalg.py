import contextlib
import itertools
from unittest import mock

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.lowering import linalg
from opweave.backends.native.running.call_outs import CallOutRun
from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import check, graph_of, kernel_labels, noise, run_both, serve

raw = ops.raw


def matrices(*shape, dtype="float64", seed=0):
    """Well conditioned, though their rows must be exchanged."""
    rng, size = np.random.default_rng([seed, *shape]), shape[-1]
    return (rng.standard_normal(shape) + 3 * size**0.5 * rng.permutation(np.eye(size))).astype(
        dtype
    )


def positive(*shape, dtype="float64"):
    x = matrices(*shape)
    return (x @ x.mT).astype(dtype)


def everything(a, s, b):
    choices = itertools.product([False, True], repeat=2)
    return [
        *(raw.MatrixSolve(a, b, adjoint=x) for x in (False, True)),
        *(raw.MatrixInverse(a, adjoint=x) for x in (False, True)),
        *(raw.MatrixTriangularSolve(s, b, lower=x, adjoint=y) for x, y in choices),
        raw.Cholesky(s),
        raw.MatrixDeterminant(a / 8),
        *raw.LogMatrixDeterminant(a),
        *raw.Lu(a),
    ]


def request(batch, size, columns, dtype="float64"):
    squares = (f(*batch, size, size, dtype=dtype) for f in (matrices, positive))
    return *squares, noise(*batch, size, columns).astype(dtype)


@contextlib.contextmanager
def counting_call_outs():
    with mock.patch.object(CallOutRun, "serve", autospec=True, side_effect=CallOutRun.serve) as spy:
        yield spy


@pytest.mark.parametrize(
    ("batch", "size", "columns", "dtype"),
    [((2, 3), 3, 3, "float32"), ((), 64, 1, "float64")],
)
def test_every_op_matches_lapack_without_calling_it(batch, size, columns, dtype):
    with counting_call_outs() as spy:
        tolerance = 20 * np.finfo(dtype).eps * size
        check(everything, *request(batch, size, columns, dtype), tolerance=tolerance)
    assert not spy.called


def test_one_program_serves_every_size(monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, "8")
    sizes = [(3, 7, 5), (1, 1, 1), (2, 2, 40), (2, 16, 16), (1, 17, 3), (2, 38, 21)]
    requests = [request([batch], size, columns) for batch, size, columns in sizes]
    with counting_call_outs() as spy:
        seen = serve(everything, [[None] * 3] * 3, requests, tolerance=1e-13)
    assert (len(seen.programs), seen.completed, spy.called) == (1, [True] * len(sizes), False)


def test_only_one_triangle_is_read_and_batches_broadcast():
    def build(s, b):
        return raw.Cholesky(s), raw.MatrixTriangularSolve(s, b)

    s = np.where(np.tri(6, dtype=bool), positive(2, 1, 6, 6), np.nan)
    with counting_call_outs() as spy:
        check(build, s, matrices(3, 6, 6), tolerance=1e-14)
    assert not spy.called


SINGULAR = [np.zeros((3, 3)), np.arange(1.0, 10).reshape(3, 3), [[49, 2, 3], [1, 7, 5], [49, 2, 3]]]
UNUSUAL = [np.diag([1, x, 1]) for x in (-1, np.nan, np.inf, 1e-320, 1e-200)]


def test_lapack_decides_about_singular_and_unusual_matrices():
    batches = [np.float64([positive(3, 3), x]) for x in SINGULAR + UNUSUAL]
    for build in (
        lambda a: [raw.Cholesky(a), raw.MatrixDeterminant(a), *raw.LogMatrixDeterminant(a)],
        lambda a: raw.MatrixSolve(a, ops.ones([2, 3, 1], "float64")),
        raw.MatrixInverse,
    ):
        serve(build, [[2, 3, 3]], [[x] for x in batches], tolerance=1e-14)


def test_a_singular_matrix_in_a_loop_is_reported_by_its_node():
    def build(a):
        def body(i, x):
            return i + 1, raw.MatrixSolve(a * (3 - i), x, name="step")

        return ow.while_loop(lambda i, _: i < 5, body, (ops.constant(0, "float64"), a))

    graph, fetches, feeds = graph_of(build, matrices(4, 4))
    with pytest.raises(ow.InvalidArgumentError, match=r"(?s)step.*not invertible"):
        ow.Session(graph, backend="native").run(fetches, feeds)


def test_a_matrix_that_a_loop_does_not_change_is_factorized_once():
    def build(a, x):
        return ow.while_loop(
            lambda i, _: i < 5, lambda i, x: (i + 1, raw.MatrixSolve(a, x)), (0, x)
        )

    labels = kernel_labels(check(build, matrices(5, 5), np.ones((5, 1)), tolerance=1e-14))
    assert labels.index("lu") < labels.index("jump") < labels.index("solve")


def test_large_matrices_go_to_lapack(monkeypatch):
    def build(a):
        return raw.MatrixInverse(a + 1) * 2

    monkeypatch.setattr(linalg, "MAX_FACTORIZED", 4)
    check(build, matrices(5, 5), on_numpy={"MatrixInverse"})
    with counting_call_outs() as spy:
        seen = serve(build, [[None, None]], [[matrices(n, n)] for n in (3, 6, 4, 9)])
    assert (seen.completed, spy.call_count) == ([True] * 4, 2)


def diagonals(x, d):
    ks = (-1, 0, 2)
    return [
        *(ops.linalg.diag_part(x, k=k) + 1 for k in ks),
        *(ops.linalg.diag(d, k=k, padding_value=7) for k in ks),
        *(ops.linalg.set_diag(x, -ops.linalg.diag_part(x, k=k), k=k) for k in ks),
        ops.linalg.diag(d, k=-1, num_rows=9),
        raw.MatrixDiag(d),
        raw.Diag(d),
        raw.DiagPart(raw.Diag(d) + 1),
    ]


def test_diagonals():
    requests = [(noise(2, 5, 4), noise(2, 3)), (noise(1, 3, 19), noise(3, 8))]
    for arrays in requests:
        actual, expected, seen = run_both(diagonals, *arrays)
        assert (seen.completed, seen.reasons) == ([True], {})
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)
    requests += [(noise(1, 3, 2), noise(3, 2)), (noise(1, 3, 3), noise(3, 9))]
    serve(diagonals, [[None] * 3, [None] * 2], requests, tolerance=0)
