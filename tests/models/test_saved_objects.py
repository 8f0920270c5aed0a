"""A loaded model's root: its attributes, its functions and its one set of Variables."""

import gc
import pickle
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.saved_models import EXPORTED, OLD_CALL, write_old_model
from support.saved_objects import ROWS, Scale, X, editing, node_at, save_network


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save_network(tmp_path_factory.mktemp("network"))


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


@pytest.fixture
def model(saved):
    return ow.load(saved)


def listed(tensor):
    return tensor.numpy().tolist()


def test_the_root_has_the_saved_attributes(model):
    root = model.root
    assert root is model.root and isinstance(root, ow.Module)
    assert [listed(layer.factor) for layer in root.layers] == [2, 3]
    assert {key: listed(x) for key, x in root.extras.items()} == {"steps": 0, "spare": 7}
    assert listed(root.layers[1](X)) == [[3, 6]] and not callable(root.extras["spare"])
    assert listed(root.signatures["serving_default"](X)["y"]) == [[2, 4]]
    assert listed(root.table[["b", "c"]]) == listed(root.find(["b", "c"])) == [2, -5]
    assert len(model.variables) == 4 and len(model.trainable_variables) == 3
    assert "layers" in dir(root)
    with pytest.raises(AttributeError, match="Did you mean 'layers'"):
        root.layer  # noqa: B018


def test_a_call_picks_its_trace(model):
    assert listed(model(X)) == listed(model([[1, 2]], False)) == listed(model(x=X)) == [[6, 12]]
    assert listed(model(ow.Variable(X), shift=1)) == [[7, 13]]
    assert listed(model.root.extras["steps"]) == 0
    model(X, training=True)
    assert listed(model.root.extras["steps"]) == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda f: f(X, training=True, shift=1),
        lambda f: f(X[0]),
        lambda f: f(ops.constant([[1, 2]])),
        lambda f: f("text"),
        lambda f: f(None),
        lambda f: f(),
        lambda f: f(X, False, 0),
        lambda f: f(X, mask=None),
        lambda f: f(X, training=np.array([True, False])),
    ],
)
def test_a_call_that_fits_no_trace_is_told_of_those_that_there_are(model, call):
    with pytest.raises(ow.InvalidArgumentError, match="'__call__': no saved trace takes") as error:
        call(model)
    assert "(x=float32[?, 2], training=True, shift=0) -> float32[?, 2]" in error.value.hint


def test_arguments_and_results_nest(model):
    result = model.root.bounds({"by": (2,), "x": X})
    assert result["nothing"] is None and type(result["range"]).__name__ == "Pair"
    assert (listed(result["range"].low), listed(result["range"][1])) == ([[-1, 0]], [[2, 3]])
    traced = ow.trace(model.root.bounds)({"by": [ops.constant(2.0)], "x": X})["range"]
    assert listed(pickle.loads(pickle.dumps(traced._replace(high=1))).low) == [[-1, 0]]


def test_one_set_of_variables_serves_everything(model, tmp_path):
    signature = model.signatures["serving_default"]
    for _ in range(5):  # By now a plan takes the variable for a constant.
        signature(X), model(X)
    model.root.layers[0].factor.assign(10.0)
    ow.save_model(model, tmp_path)
    derived = [model, ow.load(tmp_path), model.inlined(), model.inlined().inlined()]
    for each in derived:
        assert each.signatures["serving_default"](X)["y"].tolist() == [[10, 20]]
    assert listed(model(X)) == [[30, 60]]
    assert ow.workbench.run(model, {"x": X})["y"].tolist() == [[10, 20]]
    for graph in (ow.freeze(signature), ow.workbench.freeze(model)):
        assert ow.Session(graph).run("y:0", {"x:0": X}).tolist() == [[10, 20]]
    fresh = model.session().run(signature.outputs, {signature.inputs["x"]: X})
    assert fresh["y"].tolist() == [[2, 4]]


@pytest.mark.parametrize("wrap", [lambda f: f, ow.trace], ids=["eager", "traced"])
def test_functions_and_signatures_train(model, wrap):
    first, second = (layer.factor for layer in model.root.layers)

    def step():
        with ow.GradientTape() as tape:
            loss = ops.reduce_sum(model(X) + model.signatures["serving_default"](X)["y"])
        gradients = tape.gradient(loss, [first, second])
        first.assign_sub(1.0)
        return gradients

    step = wrap(step)
    assert [[*map(listed, step())] for _ in range(2)] == [[12, 6], [12, 3]]


def test_functions_and_signatures_run_under_transforms(model):
    batch, signature = np.stack([X, 2 * X]), model.signatures["serving_default"]
    assert listed(ow.vmap(model)(batch)) == [[[6, 12]], [[12, 24]]]
    assert listed(ow.vmap(signature)(batch)["y"]) == [[[2, 4]], [[4, 8]]]
    assert listed(ow.jvp(model, (ops.constant(X),), (ops.ones_like(X),))[1]) == [[6, 6]]
    assert ow.trace(lambda x: model(x)).get_concrete_function(ROWS).outputs[0].shape == [None, 2]


def test_models_whose_functions_share_names_stay_apart(folder, saved, tmp_path):
    with editing(folder) as meta_graph:
        for node in (x for f in meta_graph.graph_def.library.function for x in f.node_def):
            node.op = "AddV2" if node.op == "Mul" else node.op
    a, b = ow.load(saved), ow.load(folder)

    @ow.trace(input_signature=[ROWS])
    def both(x):
        served = [each.signatures["serving_default"](x)["y"] for each in (a, b)]
        return {"y": ops.concat([a(x), b(x), *served], 0)}

    ow.save_model({"serving_default": both}, tmp_path / "both")
    again = ow.load(tmp_path / "both").signatures["serving_default"]
    assert listed(both(X)["y"]) == again(X)["y"].tolist() == [[6, 12], [6, 7], [2, 4], [3, 4]]


def test_a_tensorflow_1_model_has_variables_and_trains(tmp_path):
    with ow.Graph().as_default() as graph:
        weight = ops.raw.VariableV2(shape=[], dtype="float32", name="weight")
        y = ops.identity(weight) * ops.placeholder("float32", [], name="x")
        assign = ops.raw.Assign(weight, 3.0)
    built = ow.Model(graph)
    built.add_signature("default", {"x": "x:0"}, {"y": y})
    (session := built.session()).run(assign)
    ow.save_model(built, tmp_path, session=session)

    model = ow.load(tmp_path)
    (variable,) = model.trainable_variables
    assert model.root.variables[0] is variable and variable.name == "weight"

    @ow.trace
    def step():
        with ow.GradientTape() as tape:
            loss = model.signatures["default"](x=2.0)["y"]
        variable.assign_sub(tape.gradient(loss, variable))

    step(), step()
    assert model.signatures["default"](x=1.0)["y"] == -1
    with pytest.raises(ow.InvalidArgumentError, match=r"(?s)without a __call__.*'default'"):
        model(1.0)


def test_the_roots_signatures_agree_with_the_models(tmp_path):
    write_old_model(tmp_path)
    model = ow.load(tmp_path)
    name, feeds, _ = OLD_CALL
    for key, tensor in model.root.signatures[name](**feeds).items():
        assert listed(tensor) == model.signatures[name](**feeds)[key].tolist()


def test_an_object_of_an_unknown_kind_blocks_only_itself(folder):
    with editing(folder) as meta_graph:
        node_at(meta_graph, "layers", "1", "factor").ClearField("variable")
        node_at(meta_graph, "layers", "0").user_object.identifier = "os.system"
        node_at(meta_graph, "layers").children.add(node_id=10**6, local_name="2")
        node_at(meta_graph).children.add(node_id=1, local_name="__class__")
        node_at(meta_graph, "bounds").function.function_spec.fullargspec.int64_value = 1
    root = ow.load(folder).root
    assert listed(root.layers[0](X)) == [[2, 4]] and listed(root.find(["a"])) == [1]
    for use in (lambda: root(X), lambda: ops.square(root.layers[1].factor)):
        with pytest.raises(ow.UnimplementedError, match=r"object '.+': it is of a kind"):
            use()
    with pytest.raises(ow.DataLossError, match="'bounds'"):
        root.bounds(X)


def test_objects_that_the_graph_lacks_are_made_from_their_descriptions(folder):
    with editing(folder) as meta_graph:
        meta_graph.ClearField("signature_def"), meta_graph.ClearField("saver_def")
        meta_graph.ClearField("collection_def"), meta_graph.graph_def.ClearField("node")
    model = ow.load(folder)
    assert listed(model(X)) == [[6, 12]] and listed(model.root.find(["b"])) == [2]


def test_the_root_is_a_snapshot(folder):
    model = ow.load(folder)
    shutil.rmtree(folder)
    assert listed(model(X)) == [[6, 12]] and listed(model.root.extras["spare"]) == 7


def test_a_function_reads_no_file_but_the_models_own(tmp_path):
    (secret := tmp_path / "secret").write_text("text")
    (words := tmp_path / "words").write_text("own")
    module = ow.Module()
    module.words = ow.Asset(words)
    module.read = ow.trace(lambda name: ops.raw.ReadFile(name))
    module.read(ops.constant(str(words)))
    ow.save_model(module, tmp_path / "model", signatures={})
    root = ow.load(tmp_path / "model").root
    shutil.rmtree(tmp_path / "model")
    assert root.read(root.words.asset_path).numpy() == b"own"
    for read in (root.read, ow.trace(root.read)):
        with pytest.raises(ow.PermissionDeniedError):
            read(ops.constant(str(secret)))


def test_a_dropped_model_is_freed_without_the_collector(saved):
    gc.disable()
    try:
        model = ow.load(saved)
        model(X), model.root.signatures["serving_default"](X)
        session = weakref.ref(model.shared_session())
        del model
        assert session() is None
    finally:
        gc.enable()


def test_serving_a_signature_imports_nothing_for_objects():
    code = f"""
import sys, opweave
model = opweave.load({str(EXPORTED)!r})
model.shared_session()
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    unwanted = "saved_objects", "shared_state", "restoring_steps", "structures", "eager.context"
    assert [name for name in loaded if name.endswith(unwanted)] == []


def test_load_takes_the_options_of_its_session(saved, tmp_path):
    for backend in ("numpy", "native"):
        signature = ow.load(saved, backend=backend).inlined().signatures["serving_default"]
        assert ("native" in signature.explain()) == (backend == "native")
    assert "[7, 2]" in ow.load(saved).signatures["serving_default"].explain(np.ones((7, 2), "f"))
    with pytest.raises(ow.InvalidArgumentError, match="no back end named 'nativ'"):
        ow.load(saved, backend="nativ")

    module = Scale(1.0)
    module.spin = ow.trace(lambda x: ow.while_loop(lambda i: i > 0, lambda i: [i * 1], [x]))
    module.spin(ops.constant(0))
    ow.save_model(module, tmp_path)
    model = ow.load(tmp_path, config=ow.protos.ConfigProto(operation_timeout_in_ms=20))
    with pytest.raises(ow.DeadlineExceededError):
        model.root.spin(1)


def test_freeze_takes_a_saved_function(model):
    def run(function, output, **feeds):
        graph = ow.freeze(function)
        assert not any(op.type == "VarHandleOp" for op in graph)
        return ow.Session(graph).run(f"{output}:0", {f"{k}:0": x for k, x in feeds.items()})

    root = model.root
    root.layers[1].factor.assign(5.0)
    assert run(root, "output_0", x=X).tolist() == [[10, 20]]
    assert run(root.layers[1].__call__, "output_0", x=X).tolist() == [[5, 10]]
    assert run(root.find, "output_0", words=["b", "z"]).tolist() == [2, -5]
    assert run(root.bounds, "range_low", batch_x=X, batch_by_0=1).tolist() == [[0, 1]]
    assert run(root.signatures["serving_default"], "y", x=X).tolist() == [[2, 4]]
    shifted = root.__call__.get_concrete_function(ow.TensorSpec([1, 2]), shift=1)
    assert listed(shifted(X)) == run(shifted, "output_0", x=X).tolist() == [[11, 21]]
    with pytest.raises(ow.FailedPreconditionError, match="it changes the variable"):
        ow.freeze(root.__call__.get_concrete_function(X, True))
