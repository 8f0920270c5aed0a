import json
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

import opweave as ow
from opweave import ops, workbench
from opweave.cli.app import app
from support.native_checks import noise

SIZE = 16
FEEDS = {"x": noise(24, SIZE)}


def layer(x, name, *, is_fragile=False):
    """A fragile layer's inputs have a large offset, which its weights cancel."""
    weights = noise(SIZE, SIZE, seed=len(name), scale=SIZE**-0.5)
    return ops.matmul(x + 100 if is_fragile else x, weights - weights.mean(0), name=name)


def graph_of(build):
    with ow.Graph().as_default() as graph:
        ops.identity(build(ops.placeholder("float32", [24, SIZE], name="x")), name="y")
    return graph


def chain(x):
    """The scale is folded into the weights before it, which replaces their product."""
    scale = np.linspace(1, 2, SIZE, dtype=np.float32)
    return layer(layer(layer(x, "first"), "middle", is_fragile=True) * scale, "last")


def in_a_loop(x):
    def body(turn, x):
        return turn + 1, layer(layer(x, "step", is_fragile=True), "other")

    return ow.while_loop(lambda turn, _: turn < 2, body, (0, layer(x, "first")))[1]


def in_functions(x):
    """Both have a node of the same name."""
    sound = ow.trace(lambda x: layer(x, "dense"))
    fragile = ow.trace(lambda x: layer(x, "dense", is_fragile=True))
    return fragile(sound(x))


@pytest.mark.parametrize(
    ("build", "worst", "count"),
    [(chain, "middle", 3), (in_a_loop, "step", 3), (in_functions, "dense", 2)],
)
def test_the_layer_that_loses_most_is_named_and_can_be_kept(build, worst, count):
    graph = graph_of(build)
    loss = workbench.diff_precision(graph, "int8", FEEDS)
    first, *others = loss.layers
    assert (first.name.rpartition("/")[2], first.op_type) == (worst, "MatMul")
    assert len({x.name for x in loss.layers}) == count
    assert first.error > 10 * others[0].error > 0
    assert [x.name for x in loss.outputs] == ["y"]
    assert loss.keep_float32 == [first.name]

    exact = workbench.run(graph, FEEDS)["y"]
    kept = workbench.run(graph, FEEDS, precision=ow.Precision("int8", loss.keep_float32))["y"]
    error = np.linalg.norm(kept - exact) / np.linalg.norm(exact)
    assert 0 < error == pytest.approx(loss.error_if_kept, rel=1e-2)
    assert error < loss.errors["y"] / 10


def test_a_layer_is_judged_by_its_effect_on_the_outputs():
    graph = graph_of(lambda x: layer(x, "loud") + 1e-4 * layer(x, "quiet", is_fragile=True))
    loss = workbench.diff_precision(graph, "int8", FEEDS)
    assert [x.name for x in loss.layers] == ["loud", "quiet"]


def test_labels_are_judged_by_the_share_that_changes():
    graph = graph_of(lambda x: ops.argmax(layer(x, "dense", is_fragile=True), 1))
    exact, narrow = (workbench.run(graph, FEEDS, precision=x)["y"] for x in ("float32", "int8"))
    assert workbench.diff_precision(graph, "int8", FEEDS).errors == {"y": np.mean(exact != narrow)}
    assert (exact != narrow).any()


def test_the_command_gives_options_that_can_be_pasted(tmp_path, monkeypatch):
    def command(line, status):
        result = CliRunner().invoke(app, shlex.split(line))
        assert result.exit_code == status, result.output
        return result

    monkeypatch.chdir(tmp_path)
    ow.save(graph_of(chain), "model.pb")
    options = command("diff model.pb --values --precision int8", 1).stdout.splitlines()[-1]
    assert options.split() == ["--precision", "int8", "--keep-float32", "middle"]
    loss = json.loads(command(f"diff model.pb --values {options} --rtol 0.1 --json", 0).stdout)
    assert {x["name"] for x in loss["layers"]} == {"first", "last"}
    exact, narrow = (
        np.array(json.loads(command(f"run model.pb {x} --json", 0).stdout)["y"])
        for x in ("", options)
    )
    error = np.linalg.norm(narrow - exact) / np.linalg.norm(exact)
    assert error == pytest.approx(loss["errors"]["y"], rel=1e-2)
    for line, message in [
        ("diff model.pb", "a second model"),
        ("diff model.pb --precision int8", "need --values"),
        ("diff model.pb other.pb --values --precision int8", "with itself"),
        ("run model.pb --keep-float32 middle", "needs --precision"),
        ("run model.pb --precision int9", "int8"),
        ("run model.pb --precision int8 --keep-float32 midle", "middle"),
    ]:
        assert message in command(line, 2).output
