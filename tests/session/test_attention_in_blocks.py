import tracemalloc

import pytest

import opweave as ow
from opweave import ops
from opweave.session.plan import attention
from support.native_checks import assert_close, noise
from support.random_attention import RandomAttention


def run(build, shapes, arrays):
    with ow.Graph().as_default() as graph:
        inputs = [ops.placeholder(x.dtype, shape) for x, shape in zip(arrays, shapes, strict=True)]
        result = build(*inputs)
    return ow.Session(graph).run(result, dict(zip(inputs, arrays, strict=True)))


def use_small_blocks(monkeypatch):
    for name in "MIN_SCORES", "_SCORES_PER_BLOCK", "_MIN_OPERAND":
        monkeypatch.setattr(attention, name, 1)
    monkeypatch.setattr(attention, "_MIN_ROWS", 4)


@pytest.mark.parametrize("seed", range(32))
def test_blocks_give_the_answer_of_the_whole(seed, monkeypatch):
    block = RandomAttention(seed)
    arguments = block.build, block.shapes(None, None, None), block.request(2, 11, 7, seed % 3 == 0)
    expected = run(*arguments)
    use_small_blocks(monkeypatch)
    assert_close(run(*arguments), expected, 1e-5)


@pytest.mark.parametrize(
    "finish",
    [
        lambda weights, x: ops.matmul(weights, x, transpose_a=True),
        lambda weights, x: ops.matmul(x, weights, transpose_a=True),
        lambda weights, x: ops.einsum("ij,ik->ki", weights, x),
        lambda weights, x: ops.einsum("ij,jk->ki", weights, x),
        lambda weights, x: ops.reshape(weights, [2, 5, 10]) @ x,
        lambda weights, x: weights @ ops.softmax(ops.matmul(x, x, transpose_b=True)),
    ],
)
def test_other_products_of_a_softmax_keep_their_answers(finish, monkeypatch):
    def build(x):
        return finish(ops.softmax(ops.matmul(x, x * 2.0, transpose_b=True)), x)

    expected = run(build, [[None, 3]], [noise(10, 3)])
    use_small_blocks(monkeypatch)
    assert_close(run(build, [[None, 3]], [noise(10, 3)]), expected, 1e-5)


def test_a_mask_that_does_not_fit_fails_under_its_own_name(monkeypatch):
    def build(x, mask):
        scores = ops.add(ops.matmul(x, x, transpose_b=True), mask, name="masked")
        return ops.softmax(scores) @ x

    use_small_blocks(monkeypatch)
    with pytest.raises(ow.Error, match="masked"):
        run(build, [[None, 3], [None, None]], [noise(10, 3), noise(4, 10)])


def test_a_first_run_does_not_store_the_scores():
    def build(x):
        scores = ops.matmul(x, x, transpose_b=True)
        with ow.control_dependencies([ops.raw.Assert(ops.shape(scores)[0] > 0, ["empty"])]):
            return ops.softmax(scores * 0.5) @ x

    tracemalloc.start()
    try:
        run(build, [[None, 4]], [noise(4000, 4)])
        assert tracemalloc.get_traced_memory()[1] < 4000 * 4000 * 4 / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_scores_too_large_to_store_stay_possible_when_a_shape_recurs(backend, monkeypatch):
    monkeypatch.setattr(ow.limits, "tensor_bytes", 20_000)
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None, 1])
        y = ops.softmax(ops.matmul(x, x, transpose_b=True)) @ x
    session = ow.Session(graph, backend=backend)
    first, *later = (session.run(y, {x: noise(2100, 1)}) for _ in range(5))
    for result in later:
        assert_close(result, first, 1e-5)
