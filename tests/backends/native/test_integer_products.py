import numpy as np

from opweave import ops
from support.native_checks import check, noise, serve


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    rng = np.random.default_rng(shape)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def in_int32(x, y, **flips):
    return ops.raw.BatchMatMulV3(x, y, Tout="int32", **flips)


def test_products_of_int8_have_exact_sums(lanes):
    x, weights = integers("int8", 2, 9, 2052), integers("int8", 2052, 21)
    x[0, 0], weights[:, 0], weights[:, 1] = -128, -128, 127

    def build(x, y):
        return [in_int32(x, weights), in_int32(x, y, adj_y=True), in_int32(x[..., :7], weights[:7])]

    check(build, x, integers("int8", 2, 5, 2052))


def test_other_integers_wrap_around():
    def build(small, unsigned, wide):
        return [
            ops.matmul(unsigned, unsigned, transpose_b=True),
            in_int32(unsigned, small, adj_x=True),
            ops.raw.BatchMatMulV3(small, unsigned, adj_y=True, Tout="float32"),
            ops.raw.Einsum([wide, wide], equation="ab,cb->ca"),
            ops.matmul(wide, wide[:1], transpose_b=True),
        ]

    check(build, *(integers(dtype, 5, 20) for dtype in ("int8", "uint8", "int64")))


def test_a_quantized_layer_serves_any_batch():
    weights, scales = integers("int8", 32, 24), np.abs(noise(24)) + 1

    def build(x):
        scale = 127 / ops.reduce_max(ops.abs(x), -1, keepdims=True)
        codes = ops.cast(ops.raw.Round(x * scale), "int8")
        return ops.cast(in_int32(codes, weights), "float32") / (scale * scales)

    seen = serve(build, [[None, 32]], [[noise(rows, 32)] for rows in (3, 1, 19)])
    assert not seen.reasons
    assert seen.completed == [True] * 3
