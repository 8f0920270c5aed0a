import itertools
import operator

import numpy as np
import pytest

from opweave.backends.native.sizes import LowerAgain, Symbols, maximum, minimum, same

OPERATORS = operator.add, operator.sub, operator.mul, maximum, minimum


def two_symbols(first=5, second=5):
    symbols = Symbols()
    return symbols, symbols.new(first, 3), symbols.new(second, 192)


def random_sizes(seed, a, b):
    rng, sizes = np.random.default_rng(seed), [a, b, 1, 2, 7]
    for _ in range(12):
        x, y = (sizes[n] for n in rng.integers(len(sizes), size=2))
        divisor = (a, a * b, b + 1, 2, 3, 4, -2)[rng.integers(7)]
        sizes += OPERATORS[rng.integers(5)](x, y), x // divisor, (y + 3) % divisor
    return sizes


@pytest.mark.parametrize("seed", range(20))
def test_symbolic_arithmetic_agrees_with_pythons_and_keeps_within_its_bounds(seed):
    symbols, a, b = two_symbols()
    sizes = random_sizes(seed, a, b)
    evaluate = symbols.compiled(sizes)
    for values in itertools.product((1, 2, 5, 12), (1, 3, 8)):
        expected = random_sizes(seed, *values)
        assert evaluate(*values) == expected
        for size, value in zip(sizes, expected, strict=True):
            assert getattr(size, "low", size) <= value <= getattr(size, "high", size)


def test_two_ways_to_a_size_give_the_same_one():
    _, a, b = two_symbols()
    assert ((a + 1) // 2 + 1) // 2 == (a + 3) // 4
    assert (a - 1) // 2 + 1 == (a + 1) // 2
    assert (a - 2) * (b - 2) * 8 // (b - 2) == 8 * a - 16
    assert a != b


def test_a_comparison_holds_the_code_to_its_answer():
    symbols, a, b = two_symbols(5, 9)
    assert a >= 1
    assert not symbols.guards
    assert a < b
    evaluate = symbols.compiled([a + b])
    assert [evaluate(1, 2), evaluate(2, 2), evaluate(0, 2)] == [[3], None, None]


def test_sizes_that_must_be_equal_become_one_symbol():
    symbols, a, b = two_symbols(5, 10)
    assert not same(a, b)
    with pytest.raises(LowerAgain):
        same(2 * a, b)
    symbols.restart()
    assert symbols.resolved(b + 1) == 2 * a + 1
    evaluate = symbols.compiled([])
    assert [evaluate(3, 6), evaluate(3, 7)] == [[], None]
