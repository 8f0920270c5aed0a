#!/usr/bin/env python3
"""Race opweave against its peers on frozen models, side by side in one run.

Usage: python race.py MODEL_FOLDER... [--backend native] [--vs tensorflow,onnxruntime,openvino]

A model folder is a case (make_models.py writes four). Each contender runs in its own
process and they take turns; idle ones are paused so that spinning threads cannot interfere.
The ratio is opweave's median latency over the fastest peer's, so lower is better.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Runner = Callable[[np.ndarray], np.ndarray]
BURST_SECONDS = 0.2
WARM_UP_SECONDS = 2.0
SLOW_BLAS_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def opweave(folder: Path, case: dict[str, Any], backend: str) -> Runner:
    import opweave as ow

    session = ow.load(folder / "graph.pb").session(backend=backend)
    return lambda x: session.run(case["fetches"][0], {case["feeds"][0]: x})


def tensorflow(folder: Path, case: dict[str, Any], backend: str) -> Runner:
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default():
        tf.import_graph_def(tf.GraphDef.FromString((folder / "graph.pb").read_bytes()), name="")
        session = tf.Session()
    return lambda x: session.run(case["fetches"][0], {case["feeds"][0]: x})


def onnxruntime(folder: Path, case: dict[str, Any], backend: str) -> Runner:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = ort.InferenceSession(folder / "model.onnx", options)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def openvino(folder: Path, case: dict[str, Any], backend: str) -> Runner:
    import openvino as ov

    config = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = ov.Core().compile_model(folder / "graph.pb", "CPU", config).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True)[0]


CONTENDERS = {f.__name__: f for f in (opweave, tensorflow, onnxruntime, openvino)}


def serve(name: str, folder: Path, backend: str) -> None:
    """Report the first result, then time a burst for each duration read from stdin."""
    case = json.loads((folder / "case.json").read_text())
    with np.load(folder / "values.npz") as values:
        example, expected = values["in0"], values["out0"]
    run = CONTENDERS[name](folder, case, backend)
    run(example)
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps(int(peak[1]) // 1024 if peak else 0), flush=True)
    other = np.ascontiguousarray(np.flip(example)) / 2  # Alternating inputs defeats memoising.
    for line in sys.stdin:
        run(other)
        times: list[float] = []
        end = time.perf_counter() + float(line)
        while len(times) < 4 or time.perf_counter() < end:
            for x in (other, example):
                start = time.perf_counter()
                result = run(x)
                times.append((time.perf_counter() - start) * 1e3)
        np.testing.assert_allclose(result, expected, rtol=case["rtol"], atol=case["atol"])
        print(json.dumps(times), flush=True)


class Contender:
    def __init__(self, name: str, folder: Path, backend: str) -> None:
        self.name = name
        self.times: list[float] = []
        env = {key: value for key, value in os.environ.items() if key not in SLOW_BLAS_SETTINGS}
        command = [sys.executable, __file__, str(folder), "--serve", name, "--backend", backend]
        start = time.perf_counter()
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
        )
        self.peak_mb = self.reply()
        self.cold_seconds = time.perf_counter() - start
        self.burst(WARM_UP_SECONDS)

    def reply(self) -> Any:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise SystemExit(f"{self.name} failed")

    def burst(self, seconds: float) -> list[float]:
        self.process.send_signal(signal.SIGCONT)
        print(seconds, file=self.process.stdin, flush=True)
        times: list[float] = self.reply()
        self.process.send_signal(signal.SIGSTOP)
        return times


def convert_to_onnx(folder: Path) -> None:
    case = json.loads((folder / "case.json").read_text())
    command = [sys.executable, "-m", "tf2onnx.convert", "--opset", "17"]
    command += ["--graphdef", str(folder / "graph.pb"), "--output", str(folder / "model.onnx")]
    command += ["--inputs", case["feeds"][0], "--outputs", case["fetches"][0]]
    subprocess.run(command, check=True, capture_output=True)


def race(folder: Path, peers: list[str], backend: str, rounds: int) -> float:
    if "onnxruntime" in peers and not (folder / "model.onnx").exists():
        convert_to_onnx(folder)
    field: list[Contender] = []
    try:
        for name in ["opweave", *peers]:
            field.append(Contender(name, folder, backend))
        for _ in range(rounds):
            for contender in field:
                contender.times += contender.burst(BURST_SECONDS)
    finally:
        for contender in field:
            contender.process.kill()
            contender.process.wait()
    medians = [statistics.median(contender.times) for contender in field]
    for contender, median in zip(field, medians, strict=True):
        print(
            f"{folder.name:16} {contender.name:12} {median:9.2f} ms   "
            f"cold {contender.cold_seconds:5.2f} s   peak {contender.peak_mb:5} MB"
        )
    return medians[0] / min(medians[1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--vs", default="tensorflow,onnxruntime,openvino")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--max-ratio", type=float, default=float("inf"), help="for every model")
    parser.add_argument("--max-mean", type=float, default=float("inf"), help="geometric mean")
    parser.add_argument("--serve", choices=CONTENDERS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve, args.folders[0], args.backend)
        return 0

    peers = args.vs.split(",")
    ratios = {f.name: race(f, peers, args.backend, args.rounds) for f in args.folders}
    mean = statistics.geometric_mean(ratios.values())
    print(*(f"{name} {ratio:.2f}" for name, ratio in ratios.items()), f"mean {mean:.2f}", sep=", ")
    return 0 if max(ratios.values()) <= args.max_ratio and mean <= args.max_mean else 1


if __name__ == "__main__":
    sys.exit(main())
