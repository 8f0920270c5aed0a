import json
import re
from xml.etree import ElementTree

import pytest

import opweave as ow
from opweave import ops, workbench
from support.graphs import feed, loaded, node, refused
from support.workbench import branching, calling, chain, looping, saved_model

ODD_NAME = r"</script><b>&\"{{data}}\001"


def svg_of(source):
    return ElementTree.fromstring(workbench.draw(source).svg())


def texts(svg):
    return [element.text for element in svg.findall(".//{*}text")]


def test_an_image_shows_nodes_scopes_functions_and_shapes(tmp_path):
    assert {"Placeholder", "net", "active", "?\N{MULTIPLICATION SIGN}3"} <= set(
        texts(svg_of(chain()))
    )
    assert {"functions", "Tanh"} <= set(texts(svg_of(calling())))
    assert "hidden" in texts(svg_of(saved_model(tmp_path / "model")))


@pytest.mark.parametrize("make", [branching, looping, ow.Graph])
def test_every_coordinate_is_a_number(make):
    assert not re.search("NaN|Infinity|undefined", workbench.draw(make()).svg())


def test_names_stay_text():
    drawing = workbench.draw(loaded(feed(ODD_NAME), node("y", "Neg", ODD_NAME)), title="<i>")
    name = '</script><b>&"{{data}}\\x01'
    assert name in texts(ElementTree.fromstring(drawing.svg()))
    page = drawing.html()
    assert (page.count("</script>"), "<b>" in page, "<i>" in page) == (2, False, False)
    data = json.loads(re.search('"application/json">(.*?)</script>', page)[1])
    assert name in [item["name"] for item in data["items"]]
    assert r"&amp;\"{{data}}\\x01" in drawing.dot()


def test_the_page_refers_to_nothing_outside():
    assert not re.search(r"(src|href)\s*=|@import", workbench.draw(chain()).html())


def test_a_long_flat_graph_is_divided_into_parts(graph):
    x = ops.placeholder("float32", [], name="x")
    for _ in range(2000):
        x = -x
    assert "part 20 of 20" in texts(svg_of(graph))
    assert workbench.draw(graph).dot().count(" -> ") == 2000


def test_a_graph_shows_itself_in_a_notebook():
    assert chain()._repr_html_().startswith('<iframe sandbox="allow-scripts"')


def test_the_file_name_picks_the_form(tmp_path):
    workbench.draw(chain()).save(tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text().startswith("digraph")
    with refused(".svg"):
        workbench.draw(chain()).save(tmp_path / "graph.png")
