import pytest

import opweave as ow
from opweave import ops
from support.graphs import FLOAT, feed, graph_def, node, parsed, refused

INT = FLOAT.replace("DT_FLOAT", "DT_INT32")
PAIR = feed("a"), node("b", "Neg", "a")


def colocated(name):
    return f"{FLOAT} attr {{ key: '_class' value {{ list {{ s: 'loc:@{name}' }} }} }}"


def shapes(*lengths):
    listed = " ".join(f"shape {{ dim {{ size: {length} }} }}" for length in lengths)
    return f"attr {{ key: '_output_shapes' value {{ list {{ {listed} }} }} }}"


def names(graph):
    return [op.name for op in graph]


def test_nodes_may_come_in_any_order(graph):
    graph.import_graph_def(graph_def(*reversed(PAIR)).SerializeToString())
    assert ow.Session(graph).run("b:0", {"a:0": 1}) == -1


@pytest.mark.parametrize(
    ("nodes", "mention"),
    [
        ([feed("a b")], "not a valid node name"),
        ([feed("a"), feed("a")], "two nodes"),
        ([node("a", "")], "no op type"),
        ([node("b", "Neg", "a")], "'a'"),
        ([feed("a"), node("b", "Neg", "a:1")], "no output 1"),
        ([feed("a"), node("b", "Neg", "^a", "a")], "after a control input"),
        ([feed("a"), node("b", "Neg", "a", attrs=INT)], "needs int32"),
        ([feed("a"), node("b", "Neg", "a", attrs="")], "needs the attr 'T'"),
        ([node("a", "Neg", "b"), node("b", "Neg", "a")], "cycle"),
        ([feed("a"), node("b", "Neg", "a", attrs=colocated("gone"))], "colocation"),
        ([feed("a", shapes())], "_output_shapes"),
        ([feed("a", shapes(2)), node("b", "Neg", "a", attrs=FLOAT + shapes(3))], "[2] and [3]"),
    ],
)
def test_a_defect_refuses_the_whole_graph_def(graph, nodes, mention):
    ops.no_op("existing")
    source = graph_def(feed("sound"), *nodes, producer=100)
    source.library.function.add().signature.name = "f"
    before = graph.as_graph_def()
    with refused(mention):
        graph.import_graph_def(source)
    assert graph.as_graph_def() == before


def test_bad_bytes_and_unknown_ops_are_refused(graph):
    with refused("not a serialized GraphDef"):
        graph.import_graph_def(b"\xff")
    with refused("Mystery", code=ow.Code.NOT_FOUND):
        graph.import_graph_def(graph_def(node("a", "Mystery")))


@pytest.mark.parametrize("prefix", ["p", "p/"])
def test_a_prefix_reaches_names_inputs_and_colocation(graph, prefix):
    graph.import_graph_def(
        graph_def(feed("a"), node("b", "Neg", "a", attrs=colocated("a"))), prefix=prefix
    )
    assert list(graph["p/b"].node_def.input) == ["p/a"]
    assert graph["p/b"].get_attr("_class") == [b"loc:@p/a"]
    for bad in (prefix, "not valid"):
        with refused():
            graph.import_graph_def(graph_def(*PAIR), prefix=bad)


def test_a_name_or_scope_in_use_clashes_unless_it_is_made_unique(graph):
    ops.no_op("a/inner")
    source = graph_def(*PAIR, feed("a_1"))
    with refused("'a'", "uniquify_names"):
        graph.import_graph_def(source)
    graph.import_graph_def(source, uniquify_names=True)
    assert graph["b"].inputs[0].name == "a_2:0"
    graph.import_graph_def(graph_def(feed("x")), prefix="a", uniquify_prefix=True)
    assert names(graph)[-1] == "a_3/x"


def test_the_input_map_replaces_uses(graph):
    x = ops.constant(1.0, name="x")
    result = graph.import_graph_def(
        graph_def(*PAIR),
        prefix="p",
        input_map={"a:0": x, "c:0": x},
        return_elements=["b:0", "a:0", "a"],
    )
    assert [element.name for element in result.elements] == ["p/b:0", "x:0", "p/a"]
    assert graph["p/b"].inputs[0] is x and result.unused_input_map_keys == ["c:0"]


def test_bad_maps_and_return_elements_are_refused(graph):
    x, first = ops.constant(1.0), ops.no_op()
    foreign = ow.Graph().create_op("Placeholder", attrs={"dtype": "float32"}).outputs[0]
    for input_map in ({"a:0": foreign}, {"a:0": ops.constant(1)}, {"^a": x}, {"a:0": first}):
        with refused():
            graph.import_graph_def(graph_def(*PAIR), input_map=input_map)
    for element in ("c", "b:1"):
        with refused(element):
            graph.import_graph_def(graph_def(*PAIR), return_elements=[element])


def test_control_inputs_are_remapped_without_repeats(graph):
    first = ops.no_op("first")
    source = graph_def(feed("a"), feed("b"), node("c", "NoOp", "^a", "^b", attrs=""))
    graph.import_graph_def(source, input_map={"^a": first, "^b": first})
    assert graph["c"].control_inputs == (first,)


def test_extra_controls_go_only_where_they_are_not_inherited(graph):
    first, x = ops.no_op("first"), ops.constant(1.0)
    source = graph_def(*PAIR, node("c", "Neg", "b"))
    graph.import_graph_def(source, input_map={"a:0": x}, control_inputs=[first])
    assert [op.name for op in first.control_outputs] == ["a", "b"]


def test_a_back_edge_is_the_one_legal_cycle(graph):
    two = FLOAT + "attr { key: 'N' value { i: 2 } }"
    nodes = (
        feed("a"),
        node("merge", "Merge", "a", "next", attrs=two),
        node("next", "NextIteration", "merge"),
    )
    graph.import_graph_def(graph_def(*nodes))
    assert graph["merge"].inputs[1] is graph["next:0"]


def test_defaults_devices_and_colocation_options(graph):
    source = graph_def(
        feed("a", "device: '/gpu:0'"), node("b", "LeakyRelu", "a", attrs=colocated("gone"))
    )
    graph.import_graph_def(source, default_device="/cpu:0", validate_colocation=False)
    assert [op.device for op in graph] == ["/gpu:0", "/cpu:0"]
    assert graph["b"].get_attr("alpha") == pytest.approx(0.2)


def test_output_shapes_are_merged_and_removed(graph):
    graph.import_graph_def(graph_def(feed("a", shapes(2, 9))))
    assert graph["a:0"].shape == [2] and "_output_shapes" not in graph["a"].node_def.attr


def test_versions_are_checked_and_joined(graph):
    for versions in ("min_consumer: 2475", "bad_consumers: 2474"):
        with refused("247"):
            graph.import_graph_def(parsed(f"versions {{ {versions} }}"))
    graph.import_graph_def(parsed("versions { producer: 9999 min_consumer: 5 bad_consumers: 1 }"))
    graph.import_graph_def(parsed("versions { producer: 30 min_consumer: 2 bad_consumers: 3 }"))
    assert graph.as_graph_def().versions == parsed(
        "producer: 30 min_consumer: 5 bad_consumers: [1, 3]", "VersionDef"
    )


def test_a_removed_op_imports_only_from_before_its_removal():
    nodes = feed("a"), node("top", "TopK", "a", attrs=FLOAT + "attr { key: 'k' value { i: 1 } }")
    ow.Graph().import_graph_def(graph_def(*nodes, producer=6))
    with refused("TopK", code=ow.Code.UNIMPLEMENTED):
        ow.Graph().import_graph_def(graph_def(*nodes, producer=7))


@pytest.mark.parametrize(("producer", "rank"), [(21, None), (22, 0)])
def test_an_old_placeholders_empty_shape_means_unknown(graph, producer, rank):
    empty = "attr { key: 'shape' value { shape {} } }"
    graph.import_graph_def(graph_def(feed("a", empty), producer=producer))
    assert graph["a:0"].shape.rank == rank


def test_functions_come_before_the_nodes_that_call_them():
    with ow.Graph().as_default() as source:
        name = source.add_function(ow.trace(lambda x: -x).get_concrete_function(ow.TensorSpec([])))
        source.create_op(name, [2.0], name="call")
    graph = ow.Graph()
    graph.import_graph_def(source.as_graph_def(), prefix="p")
    assert list(graph.library) == [name] and ow.Session(graph).run("p/call:0") == -2
