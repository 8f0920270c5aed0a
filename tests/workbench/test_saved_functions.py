"""The workbench and the command take a saved function wherever they take a signature."""

import pytest

import opweave as ow
from opweave import workbench
from support.saved_objects import Scale, X, save_network


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_network(tmp_path_factory.mktemp("network"), has_signature=False)


def test_inspect_lists_the_functions_with_their_arguments(folder):
    summary = workbench.inspect(folder)
    assert summary.saved_functions["find"] == "(words=string[?]) -> float32[?]"
    assert summary.saved_functions["layers.0.__call__"] == "(x=float32[?, 2]) -> float32[?, 2]"
    assert {"__call__#0", "__call__#2", "bounds"} < summary.saved_functions.keys()
    assert summary.outputs == [] and workbench.check(folder) == []


def test_run_calls_the_model_or_the_function_that_is_named(folder):
    def run(name):
        return workbench.run(folder, {"x": X}, signature=name)["output_0"].tolist()

    assert run(None) == run("__call__") == [[6, 12]] and run("layers.1") == [[3, 6]]
    listed = workbench.inspect(folder).saved_functions
    assert run(next(name for name in listed if "shift=1" in listed[name])) == [[7, 13]]
    with pytest.raises(ow.InvalidArgumentError, match="__call__#2"):
        run("__call__#3")
    with pytest.raises(ow.NotFoundError, match=r"(?s)no signature or function 'fnd'.*'find'"):
        run("fnd")


def test_optimize_diff_and_draw_pick_a_function(folder):
    small = workbench.optimize(folder, signature="layers.0")
    assert small.unverified is None
    assert workbench.diff_values(folder, small.model, signature="layers.0").outputs == []
    changed = ow.load(folder)
    changed.root.layers[1].factor.assign(1.0)
    assert workbench.diff_values(folder, changed, signature="layers.0").outputs == []
    assert workbench.diff_values(folder, changed).outputs != []
    assert len(workbench.diff(folder, changed)) == 1
    assert "find_words" in workbench.draw(folder, signature="find").dot()
    assert "find_words" not in workbench.draw(folder).dot()


def test_a_model_with_nothing_to_call_has_a_problem(tmp_path):
    module = ow.Module()
    module.factor = Scale(1.0).factor
    ow.save_model(module, tmp_path)
    assert ["nothing to call" in x.message for x in workbench.check(tmp_path)] == [True]
    with pytest.raises(ow.InvalidArgumentError, match="no signature and no __call__"):
        workbench.run(tmp_path)
