import numpy as np
import pytest

import opweave as ow
from opweave.graph.ops import raw
from opweave.opdefs import philox


def draws(**seeds):
    with ow.Graph().as_default() as graph:
        outputs = [
            make([3, 7], dtype=dtype, **seeds)
            for make in (raw.RandomUniform, raw.RandomStandardNormal, raw.TruncatedNormal)
            for dtype in ("float32", "float64")
        ]
        outputs += [
            raw.RandomUniformInt([20], 0, 1000, **seeds),
            raw.RandomShuffle(np.arange(22), **seeds),
            raw.Multinomial(np.zeros((2, 50), np.float32), 5, **seeds),
            raw.Multinomial(np.zeros((2, 50), np.float64), 5, **seeds),
            raw.TruncatedNormal([40_000], dtype="float32", **seeds),
        ]
    return graph, [x.name for x in outputs]


def runs(graph, names, count):
    with ow.Session(graph) as session:
        return [session.run(names) for _ in range(count)]


def test_philox_gives_the_published_test_vector():
    generator = philox.Philox(0x299F31D0_A4093822, 0x03707344_13198A2E_85A308D3_243F6A88)
    block = generator.blocks(np.zeros(1, np.uint64))
    assert block.tolist() == [[0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]]


@pytest.mark.parametrize("count", [1, 2, 5, 3000])
def test_a_permutation_is_that_of_swapping_in_turn(count):
    generator = philox.Philox(count, 0)
    expected = list(range(count))
    for step, word in enumerate(philox.uniform(generator, count, ow.as_dtype("uint32")).tolist()):
        other = step + word % (count - step)
        expected[step], expected[other] = expected[other], expected[step]
    assert philox.permutation(generator, count).tolist() == expected


@pytest.mark.parametrize("seed", [0, 5])
def test_runs_differ_and_only_seeded_sessions_repeat(seed):
    graph, names = draws(seed=seed)
    (first, second), (again,) = runs(graph, names, 2), runs(graph, names, 1)
    assert not any(map(np.array_equal, first, second))
    assert list(map(np.array_equal, first, again)) == [bool(seed)] * len(names)


def test_unseeded_samples_have_their_distribution():
    samples = np.asarray(raw.TruncatedNormal([100_000], dtype="float32"))
    assert np.abs(samples).max() < 2
    assert (samples.mean(), samples.std()) == pytest.approx((0, 0.8796), abs=0.03)


def test_threefry_is_refused_by_name():
    with pytest.raises(ow.UnimplementedError, match="ThreeFry"):
        raw.StatelessRandomUniformV2([1], np.uint64([1]), np.uint64([1, 2]), 2)


@pytest.mark.tensorflow
def test_later_runs_repeat_tensorflows_too():
    from support import oracle

    graph, names = draws(seed=5, seed2=6)
    with oracle.v1.Session(graph=oracle.imported(graph)) as session:
        for ours in runs(graph, names, 3):
            for actual, expected in zip(ours, session.run(names), strict=True):
                np.testing.assert_allclose(actual, expected, atol=1e-5)


def draw():
    return ow.ops.random_uniform([], seed=1)


def test_a_seeded_sequence_goes_on_when_its_branch_is_folded_into_the_plan(graph):
    x = ow.ops.placeholder("float32", [None])
    inside, outside = ow.cond(ow.ops.size(x) > 0, draw, lambda: 0.0), draw()
    session = ow.Session(graph)
    values = [session.run([inside, outside], {x: [1.0]}) for _ in range(6)]
    assert len({float(y) for _, y in values}) == 6
    assert all(a == b for a, b in values)


def test_seeded_nodes_of_one_name_in_two_branches_each_have_their_sequence(graph):
    flag = ow.ops.placeholder("bool", [])
    y, session = ow.cond(flag, draw, lambda: -draw()), ow.Session(graph)
    assert session.run(y, {flag: True}) == -session.run(y, {flag: False})
