"""Time from process start to a first result, and peak memory, beside TensorFlow in the same run.

Usage: python cold_start.py CASE_FOLDER... [--rounds 3]

A case folder has a model, its inputs and outputs in values.npz, and a case.json that names them
(make_models.py writes some). Both libraries start from compiled bytecode and a warm disk cache,
and both results are checked. TensorFlow counts with whichever of its loaders does better.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

START = """
import json, sys
import numpy as np
case = json.load(open(sys.argv[1] + "/case.json"))
path, values = sys.argv[1] + "/" + case["model"], np.load(sys.argv[1] + "/values.npz")
inputs = [values[f"in{i}"] for i in range(len(case["feeds"]))]
feeds = {k: x.astype(object) if x.dtype.kind == "S" else x for k, x in zip(case["feeds"], inputs)}
fetches = case["fetches"]
"""
PROGRAMS = {
    "opweave": """
import opweave as ow
model = ow.load(path, tags=case.get("tags"))
if case["kind"] == "saved_model":
    results = model.signatures[case["signature"]](**feeds)
else:
    results = model.session().run({name: name for name in fetches}, feeds)
""",
    "tensorflow v1": """
import tensorflow.compat.v1 as tf
tf.disable_eager_execution()
session, names = tf.Session(), {name: name for name in fetches}
if case["kind"] == "saved_model":
    signature = tf.saved_model.load(session, case["tags"], path).signature_def[case["signature"]]
    feeds = {signature.inputs[key].name: x for key, x in feeds.items()}
    names = {key: signature.outputs[key].name for key in fetches}
elif case["kind"] == "checkpoint":
    tf.train.import_meta_graph(path + ".meta", clear_devices=True).restore(session, path)
else:
    tf.import_graph_def(tf.GraphDef.FromString(open(path, "rb").read()), name="")
results = session.run(names, feeds)
""",
    "tensorflow v2": """
import tensorflow as tf
model = tf.saved_model.load(path, case["tags"])
results = model.signatures[case["signature"]](**{k: tf.constant(x) for k, x in feeds.items()})
""",
}
FINISH = """
import os, resource
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)
for index, name in enumerate(fetches):
    actual, expected = np.asarray(results[name]), values[f"out{index}"]
    if expected.dtype.kind == "f":
        assert np.allclose(actual, expected, case["rtol"], case["atol"]), name
    else:
        assert (actual == expected).all(), name
os._exit(0)
"""
RSS_UNITS_PER_MB = 1 << (20 if sys.platform == "darwin" else 10)


def measure(name: str, folder: Path, environment: dict[str, str]) -> tuple[float, float]:
    """Seconds and megabytes at the moment that a new process has its result."""
    command = [sys.executable, "-c", START + PROGRAMS[name] + FINISH, str(folder)]
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment)
        assert process.stdout
        peak = process.stdout.readline()
        seconds = time.perf_counter() - started
        process.communicate()
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{name} failed on {folder}:\n{log.read()[-2000:]}")
    return seconds, int(peak) / RSS_UNITS_PER_MB


def compare(folder: Path, rounds: int, environment: dict[str, str]) -> str:
    is_saved_model = json.loads((folder / "case.json").read_text())["kind"] == "saved_model"
    names = [name for name in PROGRAMS if is_saved_model or name != "tensorflow v2"]
    runs = [[measure(name, folder, environment) for name in names] for _ in range(rounds + 1)]
    cells = []
    for quantity, form in enumerate(("{:.2f} s", "{:.0f} MB")):
        ours, *peers = (
            statistics.median(run[index][quantity] for run in runs[1:])  # The first warms up.
            for index in range(len(names))
        )
        cells += [form.format(ours), form.format(min(peers)), f"{min(peers) / ours:.1f}"]
    return f"| {folder.parent.name}/{folder.name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("| Model | opweave | TensorFlow | Times faster | opweave | TensorFlow | Times smaller |")
    print("| --- |" + " ---: |" * 6)
    with tempfile.TemporaryDirectory() as bytecode:
        environment = {"PYTHONPYCACHEPREFIX": bytecode, **os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        for folder in args.folders:
            print(compare(folder.resolve(), args.rounds, environment), flush=True)


if __name__ == "__main__":
    main()
