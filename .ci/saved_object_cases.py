"""Save each public SavedModel that has an object graph, and compare what TensorFlow then exposes.

Takes the cases folder. It also compares `model.root`, before and after the save, with TensorFlow's.
"""

import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

import opweave as ow


def is_resource(value):
    """Those are compared by their presence, and by what the signatures that use them give."""
    return "_create_resource" in getattr(value, "__dict__", ())


def children(value):
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return {str(index): item for index, item in enumerate(value) if item is not None}
    if isinstance(value, ow.Module):
        return {} if is_resource(value) else dict(vars(value))
    if isinstance(value, tf.__internal__.tracking.AutoTrackable):
        return {name: getattr(value, name) for name in value._trackable_children()}
    if "Optimizer" in type(value).__name__:
        return value._trackable_children()
    return {}


def described(value, *, with_traces):
    if isinstance(value, tf.Variable | ow.Variable):
        array = np.asarray(value.numpy(), object if value.dtype.name == "string" else None)
        contents = array.tolist() if array.dtype.hasobject else array.tobytes()
        return "variable", value.dtype.name, array.shape, value.trainable, contents
    if with_traces and hasattr(value, "structured_input_signature"):
        return "trace", value.structured_input_signature, value.structured_outputs
    if with_traces and hasattr(value, "concrete_functions"):
        return "function", [described(x, with_traces=True) for x in value.concrete_functions]
    return "callable" if callable(value) and not is_resource(value) else "object"


def exposed(root, *, with_traces=False):
    """What each attribute is, under the first of its shortest paths."""
    found, seen = [("", root)], {id(root)}
    for path, value in found:
        for name, child in sorted(children(value).items()):
            if id(child) not in seen and not name.startswith("_self_"):  # TensorFlow's own books.
                seen.add(id(child))
                found.append((f"{path}.{name}", child))
    return {path: described(value, with_traces=with_traces) for path, value in found}


def assert_same(actual, expected, subject):
    paths = [x for x in sorted({*actual, *expected}) if actual.get(x) != expected.get(x)]
    assert not paths, f"{subject} differs at {len(paths)} paths, such as {paths[:3]}"


def assert_expected(case, folder, root):
    with np.load(folder / "values.npz") as values:
        feeds = {key: tf.constant(values[f"in{i}"]) for i, key in enumerate(case["feeds"])}
        results = root.signatures[case["signature"]](**feeds)
        for index, key in enumerate(case["fetches"]):
            actual, wanted = np.asarray(results[key]), values[f"out{index}"]
            if wanted.dtype.kind in "fc":
                np.testing.assert_allclose(actual, wanted, case["rtol"], case["atol"])
            else:
                np.testing.assert_array_equal(actual.astype(wanted.dtype), wanted)


def check(path, theirs, cases, scratch):
    model = ow.load(path)
    ow.save_model(model, scratch)
    again = tf.saved_model.load(scratch)
    assert_same(exposed(again, with_traces=True), exposed(theirs, with_traces=True), "TensorFlow's")
    assert_same(exposed(model.root), exposed(theirs), "the root")
    assert_same(exposed(ow.load(scratch).root), exposed(theirs), "the root after a save")
    assert Path(scratch, "keras_metadata.pb").exists() == (path / "keras_metadata.pb").exists()
    for case, folder in cases[:1]:
        assert_expected(case, folder, again)


def main(folder):
    models = {}
    for file in sorted((folder / "public").rglob("case.json")):
        case = json.loads(file.read_text())
        path = (file.parent / case["model"]).resolve()
        if (path / "saved_model.pb").is_file():
            cases = models.setdefault(path, [])
            cases += [(case, file.parent)] if case["kind"] == "saved_model" else []
    count = failed = 0
    for path, cases in models.items():
        meta_graphs = ow.protos.SavedModel.FromString(
            (path / "saved_model.pb").read_bytes()
        ).meta_graphs
        if len(meta_graphs) == 1 and meta_graphs[0].object_graph_def.nodes:
            try:
                theirs = tf.saved_model.load(str(path))
            except RuntimeError as error:  # It lacks an op that the model uses.
                print(f"{path}: TensorFlow cannot load the original: {error!s:.80}")
                continue
            count += 1
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    check(path, theirs, cases, scratch)
            except Exception as error:
                failed += 1
                print(f"{path}: {type(error).__name__}: {' '.join(str(error).split()):.300}")
    print(f"{count - failed} of {count} models with an object graph expose the same after a save")
    return bool(failed or not count)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
