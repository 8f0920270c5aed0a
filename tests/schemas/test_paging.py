import re
from pathlib import Path

import numpy as np
import pytest

from opweave.schemas import paging

SIZE = (1 << 20) + 12


def filled():
    array = np.frombuffer(paging.Pages(SIZE), np.int32)
    array[:] = np.arange(array.size)
    return array


def resident_kilobytes(array):
    regions = re.findall(
        r"^(\w+)-(\w+) .*?^Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    return next(int(n) for x, y, n in regions if int(x, 16) <= array.ctypes.data < int(y, 16))


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux")
def test_an_array_leaves_memory_and_comes_back_when_it_is_read(tmp_path):
    first, second = filled(), filled()[5:]
    paging.page_out([first, second, np.ones(3)], tmp_path)
    assert resident_kilobytes(second) == 0
    np.testing.assert_array_equal(second, np.arange(5, SIZE // 4))
    np.testing.assert_array_equal(first, np.arange(SIZE // 4))
    assert resident_kilobytes(second) >= 1024
    paging.trim()
    assert resident_kilobytes(second) == 0
    assert not list(tmp_path.iterdir())


def test_an_array_stays_if_it_cannot_be_written(tmp_path):
    array = filled()
    paging.page_out([array], tmp_path / "missing")
    paging.trim()
    np.testing.assert_array_equal(array, np.arange(SIZE // 4))
