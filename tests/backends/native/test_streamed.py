"""Products of two tensors that both change from run to run, as those of a backward pass do."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import check, kernel_labels, noise, run_both, serve, watching


def every_transposition(a, b, a_turned, b_turned):
    return [
        ops.matmul(left, right, transpose_a=left is a_turned, transpose_b=right is b_turned)
        for left in (a, a_turned)
        for right in (b, b_turned)
    ]


def operands(rows, depth, columns):
    a, b = noise(rows, depth), noise(depth, columns, seed=1)
    return [a, b, a.T.copy(), b.T.copy()]


def test_transposed_operands_are_never_stored(lanes):
    seen = check(every_transposition, *operands(37, 133, 70))
    assert kernel_labels(seen) == ["matmul"] * 4
    assert seen.programs[0].arena_size == 0


@pytest.mark.parametrize("sizes", [(1, 20, 33), (40, 300, 3), (5, 3, 10), (7, 1, 9)])
def test_small_and_narrow_products(sizes):
    check(every_transposition, *operands(*sizes))


def test_one_compilation_serves_all_sizes():
    requests = [operands(*x) for x in ((9, 20, 35), (300, 129, 5), (2, 3, 70), (13, 260, 16))]
    seen = serve(lambda *xs: every_transposition(*xs)[::3], [[None, None]] * 4, requests)
    assert (seen.completed, len(seen.programs)) == ([True] * 4, 1)


def test_a_deep_sum_is_shared_out_and_keeps_its_digits():
    a, b = np.full((300_001, 3), 0.1, np.float32), np.ones((300_001, 17), np.float32)
    (sums,), _, seen = run_both(lambda a, b: ops.matmul(a, b, transpose_a=True), a, b)
    np.testing.assert_allclose(sums, 30_000.1, rtol=2e-6)
    assert kernel_labels(seen)[:2] == ["matmul", "reduce"]


def test_special_values_reach_only_their_own_rows_and_columns():
    a, b = operands(13, 140, 19)[:2]
    a[12, 139], b[0, 18], a[3] = np.nan, np.inf, -0.0
    actual, expected, _ = run_both(every_transposition, a, b, a.T.copy(), b.T.copy())
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_gradient_of_a_weight_is_one_product_over_the_whole_batch():
    def build(x, w, dy):
        return ow.gradients(x @ w, w, dy)

    requests = [[noise(n, 6, 20), noise(20, 24), noise(n, 6, 24)] for n in (5, 1)]
    seen = serve(build, [[None, 6, 20], [20, 24], [None, 6, 24]], requests)
    assert (seen.completed, kernel_labels(seen)) == ([True] * 2, ["matmul"])


def test_a_sum_over_some_of_a_broadcast_batch():
    def build(a, b):
        kept = a @ b * 1.5
        return ops.reduce_sum(a @ b[:1], [0, 2], keepdims=True), ops.reduce_sum(kept, 1), kept

    check(build, noise(3, 2, 4, 5, 6), noise(2, 1, 6, 7))


def test_einsums_that_are_not_matrix_products():
    def build(x, y):
        singles = [ops.raw.Einsum([x], equation=each) for each in ("bij->jb", "bii->bi", "bii->")]
        pairs = (
            "bij,bj->b",
            "bij,bj->bji",
            "bii,ck->ik",
            "bij,bk->",
            "...ij,...j->...ij",
            "bij,ci->cj",
        )
        return singles + [ops.raw.Einsum([x, y], equation=each) for each in pairs]

    requests = [[noise(n, 20, 20), noise(n, 20)] for n in (3, 1)]
    seen = serve(build, [[None, 20, 20], [None, 20]], requests)
    assert (seen.completed, seen.reasons) == ([True] * 2, {})


def test_a_weight_that_is_used_transposed_is_updated_along_its_rows():
    def trained(backend):
        with ow.Context(backend=backend) as context, context.as_default():
            w = ow.Variable(noise(100, 100, scale=0.1))

            @ow.trace
            def step(x):
                with ow.GradientTape() as tape:
                    loss = ops.reduce_mean(ops.square(x @ ops.transpose(w)))
                w.assign_sub(tape.gradient(loss, w))

            step(noise(5, 100))
            ow.trace(lambda: w.assign(w + 2 * ops.transpose(w)))()
            return w.numpy()

    with watching() as seen:
        np.testing.assert_allclose(trained("native"), trained("numpy"), atol=1e-6)
    assert seen.completed == [True, True]
    assert kernel_labels(seen)[:3] == ["matmul", "matmul", "elementwise"]
