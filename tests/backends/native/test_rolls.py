import numpy as np

from opweave import ops
from support.native_checks import check, kernel_labels, noise, serve


def rolls(x):
    shifts = [(1, 0), (-2, 1), (4, -1), (0, 0), (-23, 1), ([1, -1], [0, 1]), ([3, 4], [1, 1])]
    return [ops.roll(x * 2, shift, axis) for shift, axis in shifts]


def test_rolls_match_at_every_size():
    check(rolls, noise(5, 19), tolerance=0)
    serve(rolls, [[None, None]], [[noise(*x)] for x in [(6, 30), (1, 2), (7, 31)]], tolerance=0)


def test_the_shifts_of_a_stencil_share_one_copy():
    def laplacian(x, shifts):
        return ops.add_n([ops.roll(x, shift, axis) for shift in shifts for axis in (0, 1)])

    x = noise(40, 40).astype(np.float64)
    few, many = (check(lambda x, s=s: laplacian(x, s), x) for s in ([-2, 2], [-2, -1, 1, 2]))
    assert kernel_labels(few) == kernel_labels(many)
