"""The tangent of every op that has a gradient."""

import numpy as np
import pytest

import opweave as ow
from support.gradient_cases import CASES, arithmetic, arrays, linalg, nn, sparse, xla  # noqa: F401
from support.gradient_checks import noise, pulled_back, results_of, weights_for


def has_no_tangent(case):
    """The ops that compute these gradients have no gradients of their own."""
    op_types = "Dilation2D", "CropAndResize", "FractionalMaxPool", "FractionalAvgPool"
    return case.order == 1 and case.op_types[0] in op_types


@pytest.mark.parametrize(
    "case", [*filter(has_no_tangent, CASES)], ids=lambda case: case.op_types[0]
)
def test_is_refused_by_name(case):
    with pytest.raises(ow.NotFoundError, match=f"jvp of {case.op_types[0]}"):
        ow.jvp(case.function, case.inputs, case.inputs)


@pytest.mark.parametrize(
    "case", [x for x in CASES if not has_no_tangent(x)], ids=lambda case: case.op_types[0]
)
def test_is_the_adjoint_of_the_gradient(case):
    """<J t, w> equals <t, gradient(w)>, and other tests hold gradients to finite differences."""
    xs, weights = case.inputs, weights_for(case.function, case.inputs)
    grads = pulled_back(case.function, len(xs))(*xs, *weights)
    directions = [noise(x, i) for i, x in enumerate(xs)]
    alone = [[x if i == j else None for i, x in enumerate(directions)] for j in range(len(xs))]
    for given in [directions, *alone[: 2 * (len(xs) > 1)]]:
        ys, tangents = ow.jvp(lambda *xs: results_of(case.function, xs), xs, given)
        assert [(t.shape, t.dtype) for t in tangents] == [(y.shape, y.dtype) for y in ys]
        ours = sum(np.vdot(w, t).real for w, t in zip(weights, tangents, strict=True))
        pairs = zip(given, grads, strict=True)
        expected = sum(np.vdot(g, t).real for t, g in pairs if t is not None)
        is_double = all(np.finfo(x.dtype).bits == 64 for x in (*xs, *weights))
        assert ours == pytest.approx(expected, *[1e-8 if is_double else 1e-3] * 2)
