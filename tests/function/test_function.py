import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import parsed, refused


def negation(name="f", **options):
    with ow.Graph().as_default() as graph:
        ops.negative(ops.placeholder("float32", name="feed"), name="neg")
    return ow.Function.from_graph(graph, name, ["feed:0"], ["neg:0"], **options)


def written(body, signature="input_arg { name: 'x' type: DT_FLOAT }"):
    text = f"signature {{ name: 'f' output_arg {{ name: 'y' type: DT_FLOAT }} {signature} }} {body}"
    return ow.Function(parsed(text, "FunctionDef"))


NEG = "node_def { name: 'n' op: 'Neg' input: 'x' attr { key: 'T' value { type: DT_FLOAT } } }"


def test_outputs_then_inputs_then_nodes_claim_names():
    function_def = negation().function_def
    (x,), (y,), (node,) = (
        function_def.signature.input_arg,
        function_def.signature.output_arg,
        function_def.node_def,
    )
    assert (x.name, y.name, node.name, dict(function_def.ret)) == (
        "feed",
        "neg",
        "neg_0",
        {"neg": "neg_0:y:0"},
    )


def test_argument_names_are_made_to_fit(graph):
    inputs = [ops.placeholder("float32", name=name) for name in ("A/b.c", "9lives", "a_b_c")]
    signature = ow.Function.from_graph(graph, "f", inputs, []).function_def.signature
    assert [argument.name for argument in signature.input_arg] == ["a_b_c", "lives", "a_b_c_0"]


def test_outputs_are_referred_to_by_argument(graph):
    x = ops.placeholder("float32", name="x")
    part = ops.split(x, 2, name="split")[1]
    with graph.control_dependencies([x]):
        taken = ops.raw.Switch(part, True, name="sw").output_true
    function_def = ow.Function.from_graph(graph, "f", [x], [taken], output_names=["y"]).function_def
    assert function_def.ret["y"] == "sw:output_true:0"
    assert [function_def.node_def[-1].input[index] for index in (0, -1)] == ["split:output:1", "^x"]


def test_inputs_outputs_and_body_are_all_optional(graph):
    assert ow.Function.from_graph(graph, "nothing", [], [])() == ()
    x = ops.placeholder("float32")
    twice = ow.Function.from_graph(graph, "twice", [x], [x, x])
    assert ow.Session(graph).run(twice(3.0)) == (3, 3)


def test_an_interior_input_cuts_the_graph(graph):
    hidden = ops.exp(ops.placeholder("float32"))
    tail = ow.Function.from_graph(graph, "tail", [hidden], [hidden * 2], prune=True)
    assert [node.op for node in tail.function_def.node_def] == ["Const", "Mul"]
    with ow.Context().as_default():
        assert float(ow.trace(lambda x: tail(x) + 1)(np.float32(3))) == 7


def test_a_bad_request_is_refused(graph):
    x = ops.placeholder("float32", [2], name="x")
    y, part, ref = -x, ops.split(x, 2)[0], ops.raw.VariableV2(shape=[], dtype="float32")
    requests = {
        "two of its inputs": {"inputs": [x, x], "outputs": []},
        "two outputs": {"inputs": [x], "outputs": [y, y], "output_names": ["a", "a"]},
        "2 names": {"inputs": [x], "outputs": [y], "output_names": ["a", "b"]},
        "the ref": {"inputs": [x], "outputs": [ref]},
        "'x:0' is in neither": {"inputs": [], "outputs": [y], "operations": [y.op]},
        "'Neg:0' is in neither": {"inputs": [x], "outputs": [y], "operations": []},
        "other outputs": {"inputs": [part], "outputs": []},
    }
    for mention, request in requests.items():
        with refused("'f'", mention):
            ow.Function.from_graph(graph, "f", **request)
    with refused(code=ow.Code.OUT_OF_RANGE):
        ow.Function.from_graph(graph, "f", ["x:1"], [])


@pytest.mark.parametrize("reference", ["n:y:0", "n:y"])
def test_a_whole_argument_can_be_read(reference):
    assert float(written(f"{NEG} ret {{ key: 'y' value: '{reference}' }}")(2.0)) == -2


@pytest.mark.parametrize(
    "ret", ["", "ret { key: 'y' value: 'n:0' }", "ret { key: 'y' value: 'gone:y:0' }"]
)
def test_a_missing_or_dangling_result_is_refused(ret):
    with refused("'f'", "'y'"):
        written(f"{NEG} {ret}")(2.0)


def test_a_control_output_runs_though_no_result_needs_it(graph):
    x = ops.placeholder("bool", [])
    check = ops.raw.Assert(x, ["checked"])
    function = ow.Function.from_graph(graph, "f", [x], [x], control_outputs=[check])
    assert function.function_def.signature.is_stateful
    with refused("checked"):
        ow.Session(graph).run(function(False))


def test_an_attr_placeholder_becomes_an_attr_of_the_signature(graph):
    x = ops.placeholder("float32")
    y = ops.raw.LeakyRelu(
        ops.raw.LeakyRelu(x, alpha=ow.AttrPlaceholder("slope")), alpha=ow.AttrPlaceholder("slope")
    )
    function = ow.Function.from_graph(graph, "f", [x], [y])
    assert [(attr.name, attr.type) for attr in function.function_def.signature.attr] == [
        ("slope", "float")
    ]
    by_name = graph.create_op(graph.add_function(function), [-1.0], {"slope": 3}).outputs[0]
    assert ow.Session(graph).run([function(-1.0, slope=0.5), by_name]) == [-0.25, -9]
    with refused("slope"):
        function(1.0)


def test_arguments_can_be_typed_by_attrs():
    text = """
        signature {
            name: 'Total' attr { name: 'T' type: 'type' } attr { name: 'N' type: 'int' }
            input_arg { name: 'xs' type_attr: 'T' number_attr: 'N' }
            output_arg { name: 'y' type_attr: 'T' }
        }
        node_def {
            name: 'n' op: 'AddN' input: 'xs'
            attr { key: 'T' value { placeholder: 'T' } }
            attr { key: 'N' value { placeholder: 'N' } }
        }
        ret { key: 'y' value: 'n:sum:0' }"""
    total = ow.Function(parsed(text, "FunctionDef"))
    assert (total([1, 2, 3]).numpy(), total([0.5, 1.0]).numpy()) == (6, 1.5)


def test_an_inputs_private_attrs_and_shape_are_kept(graph):
    x = graph.create_op(
        "Placeholder", attrs={"dtype": "float32", "shape": [2], "_note": "hi"}
    ).outputs[0]
    attrs = ow.Function.from_graph(graph, "f", [x], [x]).function_def.arg_attr[0].attr
    assert attrs["_note"].s == b"hi" and attrs["_output_shapes"].list.shape[0].dim[0].size == 2


def test_a_function_round_trips_through_bytes_with_its_attrs():
    function = negation(description="negates")
    function.set_attr("_noinline", True)
    copy = ow.Function(function.function_def.SerializeToString())
    assert (copy.description, copy.get_attr("_noinline")) == ("negates", True)
    with refused("'absent'"):
        copy.get_attr("absent")
    with refused("FunctionDef"):
        ow.Function(b"\xff")


def test_a_hash_tells_definitions_apart():
    first, same, other = (negation(append_hash=True, description=text).name for text in "aab")
    assert first == same != other and first.startswith("f_")


def test_a_library_holds_copies_under_distinct_names(graph):
    function = negation()
    assert graph.add_function(function) == graph.add_function(negation()) == "f"
    function.set_attr("_changed", True)
    assert "_changed" not in graph.library.get_function_def("f").attr
    for clash in (function, negation("Neg")):
        with refused():
            graph.add_function(clash)
    graph.library.remove("f")
    assert list(graph.library) == []
    with refused("'f'"):
        graph.library.remove("f")


def test_a_gradient_link_is_set_once_and_exported(graph):
    graph.add_function(negation("f"), negation("gradient"))
    graph.add_function(negation("g"))
    for name in "gg":
        graph.add_function(negation(name), "gradient")
    with refused("gradient of 'f'"):
        graph.add_function(negation("f"), negation("other"))
    library = graph.as_graph_def().library
    assert [(x.function_name, x.gradient_func) for x in library.gradient] == [
        ("f", "gradient"),
        ("g", "gradient"),
    ]
    assert "other" not in graph.library


@pytest.mark.parametrize("optimize", [True, False])
def test_functions_are_called_by_name_or_indirectly_and_nest(graph, optimize):
    graph.add_function(negation())
    x = ops.placeholder("float32")
    by_name = graph.create_op("f", [x]).outputs[0]
    (indirect,) = ops.raw.PartitionedCall([by_name * 3], f="f", Tout=["float32"])
    outer = ow.Function.from_graph(graph, "outer", [x], [indirect])
    with ow.Graph().as_default() as other:
        assert ow.Session(other, optimize=optimize).run(outer(2.0)) == 6


def test_a_library_can_be_made_from_bytes_alone(graph):
    graph.add_function(negation())
    library = type(graph.library).from_graph_def(graph.as_graph_def().SerializeToString())
    assert [library.get_op_def(name).name for name in ("f", "Neg")] == ["f", "Neg"]


def test_a_librarys_function_can_be_used_in_a_new_trace():
    graph = ow.Graph()
    graph.add_function(negation())
    function = ow.Function.from_library(graph, "f")
    assert float(ow.trace(lambda x: function(x) * 2)(np.float32(4))) == -8


def test_a_context_calls_functions_by_name_until_they_are_removed():
    with ow.Context() as context, context.as_default():
        context.add_function(negation().function_def.SerializeToString())
        assert float(ow.apply("f", [2.0]).outputs[0]) == -2
        assert float(ow.trace(lambda x: ow.apply("f", [x]).outputs[0])(np.float32(3))) == -3
        with refused("takes 1 inputs"):
            ow.apply("f", [1.0, 2.0])
        context.add_function(negation())
        context.remove_function("f")
        assert "f" in context.library
        context.remove_function("f")
        with refused("'f'", code=ow.Code.NOT_FOUND):
            ow.apply("f", [2.0])


@pytest.mark.parametrize("optimize", [True, False])
def test_recursion_runs_deeper_than_pythons_stack(graph, optimize):
    n = ops.placeholder("int32", [])
    with ow.Graph().as_default() as inner:
        m = ops.placeholder("int32", [])
        (rest,) = ops.raw.PartitionedCall([m - 1], f="total", Tout=["int32"])
        more = ow.Function.from_graph(inner, "more", [m], [rest + m])
        done = ow.Function.from_graph(inner, "done", [m], [m], prune=True)
    (result,) = ops.raw.StatelessIf(n > 0, [n], Tout=["int32"], then_branch=more, else_branch=done)
    graph.add_function(ow.Function.from_graph(graph, "total", [n], [result]).function_def)
    session = ow.Session(graph, optimize=optimize)
    assert session.run(result, {n: 400}) == 400 * 401 // 2
    with refused("call_depth", code=ow.Code.RESOURCE_EXHAUSTED):
        session.run(result, {n: 5000})


def test_a_loaded_part_that_writes_files_cannot_be_wrapped(graph, tmp_path):
    write = ops.raw.WriteFile(str(tmp_path / "out"), "text", name="write")
    graph.add_function(ow.Function.from_graph(graph, "f", [], [], control_outputs=[write]))
    ow.save(graph, tmp_path / "graph.pb")
    loaded = ow.load(tmp_path / "graph.pb").graph
    with refused("'write'", code=ow.Code.PERMISSION_DENIED):
        ow.Function.from_library(loaded, "f")
    with refused("'write'", code=ow.Code.PERMISSION_DENIED):
        ow.Function.from_graph(loaded, "g", [], [], control_outputs=["write"])


def test_a_context_lists_its_functions_and_a_lone_tensor_counts_as_a_list():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [2])
        function = ow.Function.from_graph(graph, "negate", x, -x)
    with ow.Context() as context:
        context.add_function(function)
        assert context.list_functions() == ["negate"]
    assert function([1.0, 2.0]).numpy().tolist() == [-1, -2]
