"""What recorded answers cannot show of the random ops: other streams, state and gradients."""

import numpy as np
import pytest
from scipy import stats

import opweave as ow
from opweave import ops
from opweave.ops import raw
from support.gradient_checks import check_against_differences
from support.graphs import refused

SEED = [3, 4]


@pytest.mark.parametrize("bounds", [(-1, 2), (40, 41), (-np.inf, -9), (0.5, np.inf)])
def test_a_bounded_normal_has_its_distribution_even_far_out_in_a_tail(bounds):
    parameters = np.array([1, 2, *(1 + 2 * np.array(bounds))], np.float64)
    rows = raw.ParameterizedTruncatedNormal(
        [2, 500], parameters[0] + [0, 0], *parameters[1:], seed=1
    )
    for samples in (raw.StatelessParameterizedTruncatedNormal([500], SEED, *parameters), rows[1]):
        assert stats.kstest(samples.numpy(), stats.truncnorm(*bounds, 1, 2).cdf).pvalue > 1e-3


def test_each_row_of_a_bounded_normal_has_its_own_parameters():
    rows = raw.ParameterizedTruncatedNormal([2, 3, 4], 0.0, 1.0, [0.0, 5], [1.0, 6]).numpy()
    assert (np.floor(rows).T == [0, 5]).all()
    with refused("minval < maxval"):
        raw.ParameterizedTruncatedNormal([2], 0.0, 1.0, 1.0, 1.0)


@pytest.mark.parametrize("bounds", [([-1.0, 9], [2.0, 10]), (-np.inf, 0.0)])
def test_the_gradient_of_a_bounded_normal(bounds):
    parameters = [np.array(x) for x in (0.5, [1.0, 0.9], *bounds)]
    check_against_differences(
        lambda *xs: raw.StatelessParameterizedTruncatedNormal([3, 2], SEED, *xs), parameters
    )


@pytest.mark.parametrize(
    "draw",
    [
        lambda alpha: raw.RandomGamma([4], alpha, seed=1),
        lambda alpha: raw.StatelessRandomGammaV2([4, 2], SEED, alpha),
        lambda alpha: ops.random.stateless_gamma([4, 2], SEED, alpha, dtype="float64"),
    ],
)
def test_a_gamma_sample_keeps_its_quantile_as_alpha_moves(draw):
    alpha = ops.constant([0.6, 7], "float64")
    with ow.GradientTape() as tape:
        tape.watch(alpha)
        samples = draw(alpha)
    quantiles = stats.gamma.cdf(samples.numpy(), alpha.numpy())
    up, down = (stats.gamma.ppf(quantiles, alpha.numpy() + step) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(tape.gradient(samples, alpha), (up - down).sum(0) / 2e-5, rtol=1e-6)


def test_parameters_that_no_draw_would_satisfy_do_not_hang():
    odd = np.array([np.nan, np.inf, -1, 1e300])
    counts = raw.StatelessRandomPoisson([4], SEED, odd, dtype="float16")
    np.testing.assert_array_equal(counts, [np.nan, 65504, 0, 65504])
    assert raw.StatelessRandomPoisson([], SEED, np.inf, dtype="int32") == 2**31 - 1
    assert np.isnan(
        raw.StatelessRandomBinomial([4], SEED, odd, np.array(0.5), dtype="float64")[0].numpy()
    )
    assert np.isnan(raw.StatelessRandomGammaV2([4], SEED, odd)[0].numpy())


def test_entropy_differs_each_time():
    assert len({raw.NonDeterministicInts([2]).numpy().tobytes() for _ in range(3)}) == 3


def test_a_learned_sampler_counts_the_true_classes_of_earlier_runs(graph):
    sampler = raw.LearnedUnigramCandidateSampler(
        np.int64([[1], [1]]), num_true=1, num_sampled=1, unique=False, range_max=4
    )
    with ow.Session(graph) as session:
        chances = [session.run(sampler[1])[0, 0] for _ in range(3)]
    np.testing.assert_allclose(chances, [1 / 4, 3 / 6, 5 / 8])


def test_a_fixed_sampler_reads_weights_from_a_file(tmp_path):
    (path := tmp_path / "words.csv").write_text("a,1\nb,0\nc,3\n")
    attrs = {"num_true": 1, "range_max": 3, "vocab_file": str(path)}
    sampled, true, _ = raw.FixedUnigramCandidateSampler(
        [[2]], num_sampled=40, unique=False, **attrs
    )
    assert set(sampled.numpy()) == {0, 2} and true.numpy().item() == 30
    with refused("too few likely classes"):
        raw.FixedUnigramCandidateSampler([[2]], num_sampled=3, unique=True, **attrs)
