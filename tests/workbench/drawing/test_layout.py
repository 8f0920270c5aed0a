import itertools
import random

import pytest

from opweave.workbench.drawing.geometry import Frame, place
from opweave.workbench.drawing.layout import Link, lay_out


def arranged(boxes, pairs, entries=(), exits=()):
    return lay_out(boxes, entries, exits, [Link(a, b, 0) for a, b in pairs])


def placed(layout, widths):
    links = [["data", route, []] for route in layout.routes]
    data = {"rows": layout.rows, "alignments": layout.alignments, "links": links}
    return place(data, [Frame(width, 20) for width in widths], 0)


def crossings(layout):
    at = {slot: (rank, i) for rank, row in enumerate(layout.rows) for i, slot in enumerate(row)}
    segments = {(at[a], at[b]) for route in layout.routes for a, b in itertools.pairwise(route)}
    return sum(
        a[0] == c[0] and (a[1] - c[1]) * (b[1] - d[1]) < 0
        for (a, b), (c, d) in itertools.combinations(segments, 2)
    )


@pytest.mark.parametrize("seed", range(30))
def test_any_graph_gets_routes_and_boxes_that_do_not_overlap(seed):
    draw = random.Random(seed)
    count = draw.randint(2, 24)
    pairs = [tuple(draw.sample(range(count), 2)) for _ in range(draw.randint(0, 2 * count))]
    pairs = pairs if seed % 2 else [tuple(sorted(pair)) for pair in pairs]
    pairs += [(count, draw.randrange(count)), (draw.randrange(count), count + 1)]
    layout = arranged(count, pairs, [0], [0])
    ranks = {slot: rank for rank, row in enumerate(layout.rows) for slot in row}
    assert (layout.rows[0], layout.rows[-1]) == ([count], [count + 1])
    assert [(route[0], route[-1]) for route in layout.routes] == pairs
    for route in layout.routes:
        steps = [ranks[b] - ranks[a] for a, b in itertools.pairwise(route)]
        is_backward = seed % 2 and steps == [0, *[-1] * (len(steps) - 2), 0]
        assert set(steps) == {1} or is_backward

    widths = [draw.choice([60, 100, 900]) for _ in range(count)]
    frame, widths = placed(layout, widths), widths + [0] * len(ranks)
    for row in layout.rows:
        sides = [frame.x[slot] + side * widths[slot] / 2 for slot in row for side in (-1, 1)]
        assert sides == sorted(sides)
        assert sides[0] > 0 and sides[-1] < frame.width


@pytest.mark.parametrize("is_inverted", [False, True])
def test_a_tree_has_no_crossings(is_inverted):
    draw = random.Random(0)
    names = draw.sample(range(60), 60)
    pairs = [(names[draw.randrange(i)], names[i]) for i in range(1, 60)]
    assert crossings(arranged(60, [x[::-1] if is_inverted else x for x in pairs])) == 0


def test_a_shuffled_grid_is_untangled():
    names = random.Random(0).sample(range(25), 25)
    pairs = [(i, i + 1) for i in range(25) if i % 5 < 4] + [(i, i + 5) for i in range(20)]
    assert crossings(arranged(25, sorted((names[a], names[b]) for a, b in pairs))) == 0


def test_a_chain_and_a_long_link_are_straight():
    layout = arranged(5, [(0, 1), (1, 2), (2, 3), (3, 4), (0, 4)])
    x = placed(layout, [60, 200, 80, 120, 60]).x
    assert x[1] == x[2] == x[3]
    assert len({x[slot] for slot in layout.routes[-1][1:-1]}) == 1


def test_a_side_input_lies_just_above_its_reader():
    rows = arranged(6, [(0, 1), (1, 2), (2, 3), (4, 5), (5, 3)]).rows
    assert [sorted(row) for row in rows if row] == [[0], [1, 4], [2, 5], [3]]


def test_the_links_of_one_tensor_share_a_line():
    layout = arranged(6, [*itertools.pairwise(range(6)), *((0, i) for i in range(2, 6))])
    assert max(map(len, layout.rows)) == 2


def test_ports_keep_their_order_and_boxes_follow():
    layout = arranged(3, [(3, 0), (4, 1), (5, 2)], entries=[2, 0, 1])
    assert layout.rows == [[4, 5, 3], [1, 2, 0]]


def test_the_link_that_closes_a_loop_is_the_one_that_points_up():
    layout = lay_out(3, (), (), [Link(0, 1, 0, closes_loop=True), Link(1, 2, 0), Link(2, 0, 0)])
    assert [slot for row in layout.rows for slot in row if slot < 3] == [1, 2, 0]
