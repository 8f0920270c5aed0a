import pytest

import opweave as ow
from opweave import ops
from opweave.graph.renaming import rename_functions
from support.graphs import refused


def model(factor):
    """Whatever the factor, its functions have the same names, and only the innermost differ."""

    @ow.custom_gradient
    def scale(x):
        return x * factor, lambda grad: grad * (10 * factor)

    inner, same = ow.trace(lambda x: scale(x)), ow.trace(lambda x: x + 1)
    outer = ow.trace(lambda x: ow.cond(x > 0, lambda: inner(x), lambda: -x))
    with ow.Graph().as_default() as graph:
        ops.identity(same(outer(ops.placeholder("float32", [], name="x"))), name="y")
    graph_def = graph.as_graph_def()
    names = {name: f"f{index}" for index, name in enumerate(graph.library)}
    (entry,) = graph_def.library.registered_gradients
    rename_functions(graph_def, names, {entry.registered_op_type: "CustomGradient-1"})
    return graph_def


@pytest.mark.parametrize("option", ["uniquify_names", "uniquify_prefix"])
def test_clashing_functions_are_renamed_with_their_callers_and_gradients(option):
    graph, counts = ow.Graph(), []
    for prefix, factor in {"a": 2.0, "b": 3.0, "c": 3.0}.items():
        graph.import_graph_def(model(factor), prefix=prefix, **{option: True})
        counts.append(len(graph.library))
    assert counts[0] < counts[1] == counts[2] < 2 * counts[0]
    for prefix, expected in {"a": [3, 20], "b": [4, 30], "c": [4, 30]}.items():
        x, y = graph[f"{prefix}/x:0"], graph[f"{prefix}/y:0"]
        assert ow.Session(graph).run([y, *ow.gradients(y, [x])], {x: 1}) == expected


def test_without_renaming_a_clash_is_refused():
    graph = ow.Graph()
    graph.import_graph_def(model(2.0), prefix="a")
    with refused("a different function"):
        graph.import_graph_def(model(3.0), prefix="b")
