import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import opweave as ow
from opweave import ops, workbench
from opweave.graph.tolerant_import import load_graph
from support.drawings import recurrent, tangle, two_signatures
from support.graphs import feed, loaded, node, refused
from support.workbench import X, altered, branching, calling, chain, looping, saved_model

ODD_NAME = r"</script><b>&\"{{data}}\001"


def svg_of(source):
    return ElementTree.fromstring(workbench.draw(source).svg())


def texts(svg):
    return [element.text for element in svg.findall(".//{*}text")]


def outline_of(drawing):
    return json.loads(re.search('"application/json">(.*?)</script>', drawing.html())[1])


def named(outline, name):
    return [item for item in outline["items"] if item.get("name") == name]


def test_an_image_shows_nodes_scopes_functions_and_shapes(tmp_path):
    assert {"Placeholder", "net", "active", "?\N{MULTIPLICATION SIGN}3"} <= set(
        texts(svg_of(chain()))
    )
    assert {"Tanh"} <= set(texts(svg_of(calling())))
    assert "hidden" in texts(svg_of(saved_model(tmp_path / "model")))


@pytest.mark.parametrize("make", [branching, looping, ow.Graph])
def test_every_coordinate_is_a_number(make):
    assert not re.search(r"\b(nan|inf|None)\b", workbench.draw(make()).svg())


def test_names_stay_text():
    drawing = workbench.draw(loaded(feed(ODD_NAME), node("y", "Neg", ODD_NAME)), title="<i>")
    name = '</script><b>&"{{data}}\\x01'
    assert name in texts(ElementTree.fromstring(drawing.svg()))
    page = drawing.html()
    assert (page.count("</script>"), "<b>" in page, "<i>" in page) == (2, False, False)
    data = json.loads(re.search('"application/json">(.*?)</script>', page)[1])
    assert name in [item.get("name") for item in data["items"]]
    assert r"&amp;\"{{data}}\\x01" in drawing.dot()


def test_the_page_refers_to_nothing_outside():
    assert not re.search(r"(src|href)\s*=|@import", workbench.draw(chain()).html())


def test_a_long_flat_graph_is_divided_into_parts(graph):
    x = ops.placeholder("float32", [], name="x")
    for _ in range(2000):
        x = -x
    drawing = workbench.draw(graph)
    assert "part 20 of 20" in texts(ElementTree.fromstring(drawing.svg()))
    assert drawing.dot().count(" -> ") == 2000


def test_a_function_that_has_only_a_result_opens(graph):
    ops.identity(ow.trace(lambda: ops.identity(ops.constant(7.0)))(), name="y")
    assert "scope role-function open" in [x.get("class") for x in svg_of(graph).iter()]


def test_a_graph_shows_itself_in_a_notebook():
    assert chain()._repr_html_().startswith('<iframe sandbox="allow-scripts"')


def test_the_file_name_picks_the_form(tmp_path):
    workbench.draw(chain()).save(tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text().startswith("digraph")
    with refused(".svg"):
        workbench.draw(chain()).save(tmp_path / "graph.png")


def test_an_image_shows_signatures_and_what_a_loop_is_given(tmp_path):
    shown = set(texts(svg_of(two_signatures(tmp_path / "two"))))
    assert {"features", "float32[?, 3]", "best", "int64[?]", "output of learn"} <= shown
    assert "AssignAddVariableOp" in shown
    shown = texts(svg_of(recurrent(tmp_path / "loop")))
    assert {
        "body",
        "cond",
        *(f"\N{LEFTWARDS ARROW} {x}" for x in ("serving_default/gate", "steps")),
    } <= set(shown)


@pytest.mark.parametrize(("reach", "scopes"), [(3, 0), (400, 0), (50, 6)])
def test_every_edge_has_a_strand_in_each_scope_that_it_passes(reach, scopes):
    outline = outline_of(workbench.draw(tangle(400, reach, scopes=scopes)))
    items, found = outline["items"], set()
    for scope, item in enumerate(items):
        for _, _, strands in item["layout"]["links"] if "layout" in item else ():
            found |= {(scope, edge) for strand in strands for edge in strand[2:]}

    def around(position):
        return (
            [*around(parent), parent] if (parent := items[position].get("parent", 0)) >= 0 else []
        )

    wanted = set()
    for edge, (source, target, _) in enumerate(outline["edges"]):
        start, end = set(around(source)), set(around(target))
        wanted |= {(scope, edge) for scope in {*(start ^ end), max(start & end)}}
    assert len(outline["edges"]) == 2 * 399
    assert found == wanted


def test_the_same_model_gives_the_same_bytes(tmp_path):
    script = """
import hashlib, sys
from opweave import workbench
for drawing in map(workbench.draw, sys.argv[1:]):
    print(hashlib.sha256((drawing.html() + drawing.svg() + drawing.dot()).encode()).hexdigest())
"""
    models = [two_signatures(tmp_path / "two"), recurrent(tmp_path / "loop")]
    command = [sys.executable, "-c", script, *models]
    first, second = (
        subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second


def test_a_problem_in_a_function_shows_on_its_inlined_copy(tmp_path):
    model = ow.load(saved_model(tmp_path / "model"))
    graph_def = model.graph.as_graph_def()
    for function in graph_def.library.function:
        for each in (x for x in function.node_def if x.name == "hidden"):
            each.device = "/GPU:3"
    outline = outline_of(workbench.draw(model.with_graph(load_graph(graph_def))))
    shown = outline["items"][outline["problems"][0]["item"]]
    assert (shown["name"], shown.get("parent", 0)) == ("hidden", 0)
    assert "\N{WARNING SIGN} device-pin" in shown["lines"]


def test_a_problem_of_a_constant_shows_on_its_reader():
    def pin(nodes):
        nodes[nodes["y"].input[1]].device = "/GPU:3"

    (y,) = named(outline_of(workbench.draw(altered(chain(), pin))), "y")
    assert "fixable" in y["classes"]


def test_a_signature_whose_tensor_is_gone_is_drawn(tmp_path):
    model = ow.load(saved_model(tmp_path / "model"))
    outline = outline_of(workbench.draw(model.with_graph(ow.Graph())))
    assert outline["signatures"][0]["outputs"] == [["score", 0, "missing"]]
    assert "signature" in [problem["kind"] for problem in outline["problems"]]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_profile_reaches_the_nodes_of_inlined_calls(backend, tmp_path):
    model = ow.load(two_signatures(tmp_path / "model"))
    timings = workbench.profile(model, {"features": X}, backend=backend)
    outline = outline_of(workbench.draw(model, profile=timings))
    assert [named(outline, x)[0]["backend"] for x in ("product", "Softmax")] == [backend] * 2
    assert outline["items"][0]["seconds"] == pytest.approx(sum(x.seconds for x in timings))


def test_the_kernels_of_a_native_region_have_times_of_their_own(graph):
    x = ops.placeholder("float32", [64, 64], name="x")
    ops.matmul(ops.matmul(x, x, name="square"), x, name="cube")
    (region,) = workbench.profile(graph, workbench.sample_inputs(graph), backend="native")
    assert {part.node for part in region.parts if part.seconds} == {"square", "cube"}


def test_a_profile_reaches_the_nodes_of_a_function():
    timings = workbench.profile(calling(), {"x": X}, backend="numpy")
    items = outline_of(workbench.draw(calling(), profile=timings))["items"]
    assert {"MatMul", "Tanh"} <= {item.get("type") for item in items if "seconds" in item}


def test_a_profile_of_something_else_is_refused():
    with refused("names no node"):
        workbench.draw(chain(), profile=[workbench.Timing("elsewhere", "Neg", 1.0)])
    with refused("workbench.profile"):
        workbench.draw(chain(), profile=True)
