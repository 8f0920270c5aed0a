import itertools

import numpy as np
import pytest

from opweave.backends.native.arena import aligned_size, plan_arena
from opweave.backends.native.launch import Launch
from opweave.backends.native.memory import UnsupportedError, allocate


def numbered(view):
    return view.over(np.arange(view.buffer.size))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("shape", [(48,), (2, 24), (8, 6), (4, 2, 3, 2), (6, 1, 8), (2, 4, 6)])
def test_a_reshape_is_a_view_exactly_when_numpy_makes_one(order, shape):
    view = allocate("int64", (2, 4, 6)).transposed(order)
    array = numbered(view)
    reshaped = view.try_reshape(shape)
    assert (reshaped is not None) == np.shares_memory(array, array.reshape(shape))
    if reshaped is not None:
        np.testing.assert_array_equal(numbered(reshaped), array.reshape(shape))


def test_slices_may_run_backwards():
    view = allocate("int64", (5, 7)).sliced(1, 5, 3, -2).item(0, 3)
    np.testing.assert_array_equal(numbered(view), np.arange(35).reshape(5, 7)[3, 5::-2])


@pytest.mark.parametrize(
    "overrun",
    [
        lambda view: view.sliced(0, 3, 2),
        lambda view: view.sliced(1, 1, 3, -1),
        lambda view: view.restrided((4, 6), (5, 1)),
        lambda view: view.restrided((2,), (1,), -1),
        lambda view: view.broadcast((4, 6)),
        lambda view: view.reshaped((21,)),
        lambda view: view.transposed((0, 0)),
    ],
)
def test_no_view_reaches_outside_its_buffer(overrun):
    with pytest.raises(UnsupportedError):
        overrun(allocate("float32", (4, 5)))


def touching(*views, jump=0):
    return Launch("", views, 1, 1, "test", jump)


def test_a_chain_of_steps_needs_room_for_two_buffers():
    chain = [allocate("float32", (1000,)) for _ in range(10)]
    offsets, size = plan_arena([touching(*pair) for pair in itertools.pairwise(chain)], ())
    assert size == 2 * aligned_size(4000)
    assert all(offsets[a.buffer] != offsets[b.buffer] for a, b in itertools.pairwise(chain))


def test_buffers_that_live_at_once_never_overlap_and_freed_neighbours_join():
    draw = np.random.default_rng(0)
    views = [allocate("float32", (int(size),)) for size in draw.integers(1, 300, 200)]
    lives = np.sort(draw.integers(0, 100, (200, 2)))
    pairs = list(zip(views, lives, strict=True))
    launches = [touching(*(x for x, life in pairs if at in life)) for at in range(100)]
    last = allocate("float32", (1 << 20,))
    offsets, _ = plan_arena([*launches, touching(last)], ())
    assert offsets[last.buffer] == 0
    for at in range(100):
        live = sorted(
            (offsets[x.buffer], x.nbytes) for x, life in pairs if life[0] <= at <= life[1]
        )
        assert all(start + size <= after for (start, size), (after, _) in itertools.pairwise(live))


def test_what_enters_a_loop_is_not_reused_inside_it():
    invariant, first, second = (allocate("float32", (64,)) for _ in range(3))
    launches = [touching(invariant), touching(invariant, first), touching(first, second)]
    offsets, _ = plan_arena([*launches, touching(second, jump=-3)], ())
    assert len(set(offsets.values())) == 3


def test_what_a_loop_fills_turn_by_turn_is_not_reused_inside_it():
    first, second, result = (allocate("float32", (64,)) for _ in range(3))
    launches = [touching(first), touching(first, second), touching(second, result, jump=-3)]
    offsets, _ = plan_arena([*launches, touching(result)], ())
    assert len(set(offsets.values())) == 3
