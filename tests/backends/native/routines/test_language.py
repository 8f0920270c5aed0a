from __future__ import annotations

import numpy as np
import pytest

from opweave.backends.native.routines.calling import DeclinedError, Routine
from opweave.backends.native.routines.language import Bytes, Ints, read64


@Routine
def probe(data: Bytes, results: Ints, index: int, start: int, stop: int, divisor: int) -> None:
    results[0] = data[index]
    results[1] = len(data[start:stop])
    results[2] = read64(data, start) // divisor >> 56


def test_integers_shift_and_divide_as_unsigned():
    probe(np.full(9, 255, np.uint8), results := np.zeros(3, np.int64), 8, 1, 9, 2)
    assert results.tolist() == [255, 8, 127]


@pytest.mark.parametrize(
    "arguments",
    [
        (9, 0, 0, 1),
        (-1, 0, 0, 1),
        (0, 1, 0, 1),
        (0, 0, 10, 1),
        (0, -1, 0, 1),
        (0, 2, 9, 1),
        (0, 0, 0, 0),
    ],
)
def test_a_bad_index_slice_or_divisor_declines(arguments):
    with pytest.raises(DeclinedError):
        probe(np.zeros(9, np.uint8), np.zeros(3, np.int64), *arguments)


def test_a_write_past_the_end_declines():
    with pytest.raises(DeclinedError):
        probe(np.full(9, 255, np.uint8), (results := np.zeros(3, np.int64))[:2], 0, 0, 0, 1)
    assert results[2] == 0
