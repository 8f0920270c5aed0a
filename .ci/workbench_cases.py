"""Put the workbench to the shared cases, with TensorFlow as the judge. Takes the cases folder."""

import contextlib
import io
import json
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
import typer
from tensorflow.python.grappler import tf_optimizer

import opweave as ow
from opweave.cli.app import app

COMMAND = typer.main.get_command(app)
CASE_SECONDS = 30
REPAIRABLE = (
    "colocated_with_removed_node",
    "control_input_listed_first",
    "frozen_update_in_training_branch",
    "gpu_pinned_channels_first",
)


def command(*arguments, statuses=(0,)):
    """Its stdout. Any exception is one that a user would have seen as a traceback."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = COMMAND([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    assert status in statuses, f"{arguments[0]} exited with {status}: {err.getvalue()}"
    return out.getvalue()


def cases_in(folder):
    for path in sorted(folder.rglob("case.json")):
        case = json.loads(path.read_text())
        yield {**case, "folder": path.parent, "path": path.parent / case["model"]}


def arrays(case, prefix, names):
    with np.load(case["folder"] / "values.npz") as values:
        found = [values[f"{prefix}{index}"] for index in range(len(names))]
    return [array.astype(object) if array.dtype.kind == "S" else array for array in found]


def assert_expected(case, session):
    feeds = dict(zip(case["feeds"], arrays(case, "in", case["feeds"]), strict=True))
    for target in case["init"]:
        session.run(target)
    results = session.run(case["fetches"], feeds)
    for actual, wanted in zip(results, arrays(case, "out", case["fetches"]), strict=True):
        actual = np.asarray(actual, dtype=object if wanted.dtype == object else None)
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(actual, wanted, case["rtol"], case["atol"], strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)


def in_tensorflow(graph_def):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def assert_right_in_both(case, path):
    with ow.load(path).session() as session:
        assert_expected(case, session)
    graph = in_tensorflow(tf.compat.v1.GraphDef.FromString(path.read_bytes()))
    with tf.compat.v1.Session(graph=graph) as session:
        assert_expected(case, session)


def node_count(graph_def):
    return len(graph_def.node) + sum(len(x.node_def) for x in graph_def.library.function)


def after_grappler(case):
    """With its default passes but for fusion, told to keep the same feeds and fetches."""
    graph = ow.load(case["path"]).graph
    graph_def = tf.compat.v1.GraphDef.FromString(graph.as_graph_def().SerializeToString())
    # Importing fills in the default attrs, without which Grappler refuses a graph.
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=in_tensorflow(graph_def).as_graph_def())
    meta_graph.collection_def["train_op"].node_list.value.extend(case["fetches"] + case["init"])
    for name in case["feeds"]:
        info = meta_graph.signature_def["feeds"].inputs[name]
        info.name, info.dtype = name, graph[name].dtype.base.enum
        info.tensor_shape.ParseFromString(graph[name].shape.as_proto().SerializeToString())
    for node in meta_graph.graph_def.node:
        node.device = ""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.min_graph_nodes = -1
    config.graph_options.rewrite_options.remapping = 2  # Off: it writes ops private to TensorFlow.
    try:
        return node_count(tf_optimizer.OptimizeGraph(config, meta_graph))
    except ValueError:
        return -1  # Grappler refuses a few graphs that TensorFlow runs.


def inspects_and_checks(case, scratch, totals):
    tags = ["--tags", ",".join(case["tags"])] if case.get("tags") else []
    command("inspect", case["path"], *tags)
    command("check", case["path"], *tags, statuses=(0, 1))


def optimizes(case, scratch, totals):
    out = scratch / "optimized.pb"
    ends = "--inputs", ",".join(case["feeds"]), "--outputs", ",".join(case["fetches"])
    report = json.loads(command("optimize", case["path"], "-o", out, *ends, "--json"))
    assert_right_in_both(case, out)
    counts = report["before"]["node_count"], report["after"]["node_count"], after_grappler(case)
    totals.append((*counts, report["unverified"] is None))


def repairs(case, scratch, totals):
    command("check", case["path"], statuses=(1,))
    command("check", case["path"], "--fix", "-o", scratch / "repaired.pb")
    assert_right_in_both(case, scratch / "repaired.pb")


def walks_through(case, scratch, totals):
    frozen, small = scratch / "frozen.pb", scratch / "small.pb"
    command("freeze", case["path"], "-o", frozen)
    command("optimize", frozen, "-o", small)
    command("check", small)
    command("diff", case["path"], small, "--values")
    command("diff", frozen, small, "--values")
    for suffix in ("html", "svg", "dot"):
        command("draw", small, "-o", scratch / f"small.{suffix}")
    keys = {side: [f"{key}:0" for key in case[side]] for side in ("feeds", "fetches")}
    assert_right_in_both({**case, **keys}, small)


class OutOfTime(BaseException):
    """Not an Exception, which a Session would take for a kernel's."""


def out_of_time(*_):
    raise OutOfTime


def failures(step, cases, totals):
    start, failed = time.monotonic(), 0
    for case in cases:
        signal.alarm(CASE_SECONDS)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                step(case, Path(scratch), totals)
        except (Exception, OutOfTime) as error:
            failed += 1
            print(f"{case['folder']}: {type(error).__name__}: {' '.join(str(error).split()):.300}")
    signal.alarm(0)
    seconds = time.monotonic() - start
    print(f"{step.__name__}: {len(cases) - failed} of {len(cases)} ({seconds:.0f} s)", flush=True)
    return failed or not cases


def main(folder):
    signal.signal(signal.SIGALRM, out_of_time)
    public, totals = list(cases_in(folder / "public")), []
    steps = {
        inspects_and_checks: public,
        optimizes: [case for case in public if case["kind"] == "graphdef" and case["feeds"]],
        repairs: [
            case for case in cases_in(folder / "reports") if case["folder"].name in REPAIRABLE
        ],
        walks_through: list(cases_in(folder / "public" / "basic_pitch")),
    }
    failed = sum(failures(step, cases, totals) for step, cases in steps.items())
    verified = sum(row[-1] for row in totals)
    before, ours, theirs, _ = np.array([row for row in totals if row[2] >= 0]).T
    print(f"Grappler took {len(ours)} of the {len(totals)} graphs")
    print(
        f"Nodes: {before.sum()} before, {ours.sum()} after optimize, {theirs.sum()} after Grappler"
    )
    print(f"Fewer than Grappler in {sum(ours < theirs)} cases, and more in {sum(ours > theirs)}")
    print(f"Verified on sample inputs: {verified} of {len(totals)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
