import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.kernels.winograd import Winograd
from support.native_checks import (
    check,
    check_elements,
    graph_of,
    kernel_labels,
    noise,
    run_both,
    watching,
)
from support.rounding import HARD_INPUTS, assert_within_rounding, hard_input

WEIGHTS = noise(3, 3, 40, 50)
IMAGE = noise(2, 21, 18, 40)


def convolving(weights, padding="SAME"):
    return lambda x: ops.conv2d(x, weights, 1, padding)


def uses_winograd(seen):
    return "winograd product" in kernel_labels(seen)


def changed(x, index, value):
    x = x.copy()
    x[index] = value
    return x


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_each_result_is_accurate_for_its_own_window(lanes, padding):
    images = [hard_input(kind, IMAGE) for kind in HARD_INPUTS]
    assert uses_winograd(check_elements(convolving(WEIGHTS, padding), IMAGE, *images))


def test_a_small_image_is_as_accurate():
    image = noise(6, 6, 6, 64)
    images = [hard_input(kind, image) for kind in HARD_INPUTS]
    assert uses_winograd(check_elements(convolving(noise(3, 3, 64, 64)), *images))


def test_nan_infinity_and_huge_values_stay_in_their_windows():
    values = np.nan, np.inf, -np.inf, 3e37
    images = [changed(IMAGE, (0, 4 + n, 7 + n, n), value) for n, value in enumerate(values)]
    assert uses_winograd(check_elements(convolving(WEIGHTS), *images))


def test_an_outlier_is_seen_among_channels_of_larger_units():
    units = np.float32(10.0 ** np.linspace(-6, 6, 40))
    image = changed(IMAGE, (0, 9, 9, 0), 1e7) * units
    assert uses_winograd(check_elements(convolving(WEIGHTS / units[:, None]), image))


def test_a_huge_channel_hides_no_outlier_from_a_filter_that_ignores_it():
    image = changed(changed(IMAGE, (..., 0), 1e9), (0, 9, 9, 1), 1e7)
    assert uses_winograd(check_elements(convolving(changed(WEIGHTS, (..., 0, 5), 0)), image))


UNSUITABLE = {
    "whole numbers": np.rint(WEIGHTS),
    "ignored channels": changed(WEIGHTS, (..., slice(20), 7), 0),
    "ignored taps": changed(WEIGHTS, (slice(2), ...), 0),
    "infinite": changed(WEIGHTS, (0, 0, 0, 0), np.inf),
}


@pytest.mark.parametrize("weights", UNSUITABLE.values(), ids=UNSUITABLE)
def test_some_weights_need_a_direct_product(weights):
    assert not uses_winograd(check_elements(convolving(weights), IMAGE))


def leave_a_mark(self, kernel, strip, position, first_filter, square):
    square.store(kernel.index(0).convert("float32") / 0)


def test_ordinary_data_is_not_computed_twice(monkeypatch):
    def count_marks(image, weights=WEIGHTS):
        marks = np.isnan(run_both(convolving(weights), image)[0][0])
        return marks.any(axis=-1).sum()  # A pixel gets a mark for each vector of filters.

    monkeypatch.setattr(Winograd, "_convolve_directly", leave_a_mark)
    units = np.float32(10.0 ** np.linspace(-3, 3, 40))
    assert count_marks(IMAGE) == count_marks(0 * IMAGE) == 0
    assert count_marks(np.maximum(IMAGE, 0) * units, WEIGHTS / units[:, None]) == 0
    assert 0 < count_marks(changed(IMAGE, (0, 9, 9, 0), 1e7)) <= 4


def with_fed_weights():
    graph, fetches, feeds = graph_of(lambda x, w: convolving(w)(x), IMAGE, WEIGHTS)
    return graph, fetches, lambda *arrays: dict(zip(feeds, arrays, strict=True))


def test_weights_that_change_are_transformed_in_each_run_and_are_as_accurate():
    graph, fetches, feeding = with_fed_weights()
    session, outlier = ow.Session(graph, backend="native"), changed(IMAGE, (0, 9, 9, 30), 1e7)
    with watching() as seen:
        for weights in WEIGHTS, UNSUITABLE["ignored taps"]:
            feeds = feeding(outlier, weights)
            assert_within_rounding(session.run(fetches, feeds), graph, fetches, feeds)
    assert "winograd weights" in kernel_labels(seen)
    assert seen.completed == [True] * 2


def test_weights_that_change_are_judged_as_constant_ones_are(monkeypatch):
    monkeypatch.setattr(Winograd, "_convolve_directly", leave_a_mark)
    graph, fetches, feeding = with_fed_weights()
    session = ow.Session(graph, backend="native")

    def marks(image, weights):
        return np.isnan(session.run(fetches, feeding(image, weights))[0][0, 0, 0, 16:]).any()

    units = np.float32(10.0 ** np.linspace(-3, 3, 40))
    assert not marks(IMAGE * units, WEIGHTS / units[:, None])
    assert not marks(IMAGE, changed(WEIGHTS, (..., slice(20), slice(None)), 0))
    assert all(marks(IMAGE, weights) for weights in UNSUITABLE.values())


def test_the_gradient_of_an_image_with_flat_parts_keeps_the_ties_of_max_pooling():
    def gradient_of(position):
        def build(*inputs):
            with ow.GradientTape() as tape:
                tape.watch(inputs)
                y = ops.max_pool2d(convolving(inputs[1])(inputs[0]), 2, 2, "VALID")
            return tape.gradient(y, inputs[position])

        return build

    flat = changed(IMAGE, (slice(None), slice(12)), IMAGE[0, 0, 0])
    firsts = changed(np.zeros((2, 21, 18, 50), np.float32), np.s_[:, ::2, ::2], 1)
    expected = ops.conv2d_transpose(firsts, WEIGHTS, flat.shape, 1, "SAME").numpy()
    # numpy is no judge here, since BLAS may round equal rows differently.
    (actual,), _, _ = run_both(gradient_of(0), flat, WEIGHTS)
    np.testing.assert_allclose(actual[:, 3:9, 3:15], expected[:, 3:9, 3:15], atol=1e-3)
    assert uses_winograd(check(gradient_of(1), flat, WEIGHTS))
