#!/usr/bin/env python3
"""Race opweave against its peers on SavedModels, under requests whose shapes keep changing.

Usage: python traffic.py MODEL_FOLDER... [--precision float32] [--vs tensorflow,openvino,...]

A model folder holds saved_model/ and traffic.json (make_traffic_models.py writes both). Every
contender starts cold, with an empty cache, in a process of its own, and serves the same seeded
requests. They take turns, and idle ones are paused. The first half of the requests is the warm-up
and the second is steady traffic. The first peer's answers are the reference. Run it without a
network, since some peers report usage. Ratios are opweave over the best peer:

    steady   mean latency in the second half
    whole    everything, from starting the process to the last answer
    stall    the worst request after the first, over the fastest peer's time for it or else 20 ms
    memory   peak resident memory

In a lower precision, OpenVINO runs in bfloat16, and for int8 onnxruntime runs the model that its
`quantize_dynamic` makes. TensorFlow stays in float32.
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
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Runner = Callable[[Arrays], Arrays]
TURN = 5  # Requests in one turn. The last answer of each turn is checked.
FIGURES = ("steady", "whole", "stall", "memory")
ALLOWED_ERROR = {"float32": 1e-4, "bfloat16": 2e-2, "int8": 0.12}
ALLOWED_TOKEN_ERROR = 0.02  # Tokens may part ways at a near tie.
UNNOTICED_SECONDS = 0.02
SLOW_BLAS_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def request(traffic: dict[str, Any], number: int) -> Arrays:
    """Sizes are drawn from 'one_of', or log-uniformly from 'between'."""
    rng = np.random.default_rng([traffic["seed"], number])
    sizes = {
        name: rng.choice(size["one_of"])
        if "one_of" in size
        else round(np.exp(rng.uniform(*np.log(size["between"]))))
        for name, size in traffic["sizes"].items()
    }
    return {
        name: rng.uniform(*x["range"], [sizes.get(n, n) for n in x["shape"]]).astype(x["dtype"])
        for name, x in traffic["inputs"].items()
    }


def opweave(folder: Path, precision: str) -> Runner:
    import opweave as ow

    signature = ow.load(folder / "saved_model", precision=precision).signatures["serving_default"]
    return lambda feeds: signature(**feeds)


def tensorflow(folder: Path, precision: str) -> Runner:
    import tensorflow as tf

    model = tf.saved_model.load(str(folder / "saved_model"))
    return lambda feeds: {
        key: value.numpy() for key, value in model.signatures["serving_default"](**feeds).items()
    }


def onnxruntime(folder: Path, precision: str) -> Runner:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    session = ort.InferenceSession(onnx_file(folder, precision), options)
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def openvino(folder: Path, precision: str) -> Runner:
    import openvino as ov

    hint = "f32" if precision == "float32" else "bf16"
    config = {"INFERENCE_PRECISION_HINT": hint, "PERFORMANCE_HINT": "LATENCY"}
    model = ov.Core().compile_model(folder / "model.onnx", "CPU", config)
    infer = model.create_infer_request()
    return lambda feeds: {
        port.any_name: value for port, value in infer.infer(feeds, share_inputs=True).items()
    }


CONTENDERS = {f.__name__: f for f in (opweave, tensorflow, onnxruntime, openvino)}


def onnx_file(folder: Path, precision: str) -> Path:
    return folder / ("int8.onnx" if precision == "int8" else "model.onnx")


def convert_to_onnx(folder: Path, precision: str) -> None:
    """A conversion that fails is not tried again, and the peers that need it drop out."""
    model, tried = folder / "model.onnx", folder / "tried"
    if not tried.exists() and not model.exists():
        command = [sys.executable, "-m", "tf2onnx.convert", "--opset", "17", "--output", str(model)]
        command += ["--saved-model", str(folder / "saved_model")]
        subprocess.run(command, capture_output=True, check=False)
        tried.touch()
    if model.exists() and not onnx_file(folder, precision).exists():
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(
            model, onnx_file(folder, precision), op_types_to_quantize=["MatMul"], per_channel=True
        )


def serve(name: str, folder: Path, precision: str, scratch: Path) -> None:
    """Serve each range of requests that is read from stdin."""
    traffic = json.loads((folder / "traffic.json").read_text())
    run = CONTENDERS[name](folder, precision)
    for line in sys.stdin:
        times = []
        for number in range(*json.loads(line)):
            feeds = request(traffic, number)
            start = time.perf_counter()
            answer = run(feeds)
            times.append(time.perf_counter() - start)
        (value,) = answer.values()
        np.save(scratch / f"{name}.npy", value)
        peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
        print(json.dumps([times, int(peak[1]) // 1024 if peak else 0]), flush=True)


class Contender:
    def __init__(self, name: str, folder: Path, precision: str, scratch: Path) -> None:
        self.name, self.answer = name, scratch / f"{name}.npy"
        self.times: list[float] = []
        self.errors: list[float] = []
        self.peak_mb, self.gives_tokens = 0, False
        env = {key: value for key, value in os.environ.items() if key not in SLOW_BLAS_SETTINGS}
        env["OPWEAVE_CACHE_DIR"] = str(scratch / "cache")
        command = [
            sys.executable,
            __file__,
            str(folder),
            f"--precision={precision}",
            "--serve",
            name,
            "--scratch",
            str(scratch),
        ]
        start = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if name == "opweave" else subprocess.DEVNULL,
            text=True,
            env=env,
        )
        self.is_alive = self.turn(0, 1)
        self.cold_seconds = time.perf_counter() - start

    def turn(self, start: int, stop: int) -> bool:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        os.write(self.process.stdin.fileno(), f"[{start}, {stop}]\n".encode())
        if not (line := self.process.stdout.readline()):
            return False
        self.process.send_signal(signal.SIGSTOP)
        times, self.peak_mb = json.loads(line)
        self.times += times
        return True

    @property
    def steady(self) -> float:
        return statistics.mean(self.times[len(self.times) // 2 :])

    @property
    def whole(self) -> float:
        return self.cold_seconds + sum(self.times[1:])

    @property
    def error(self) -> float:
        return statistics.mean(self.errors)


def error_of(answer: np.ndarray, reference: np.ndarray) -> float:
    """Relative in the Euclidean norm. For tokens, the share that differ."""
    if answer.shape != reference.shape:
        return 1.0
    if reference.dtype.kind != "f":
        return float(np.mean(answer != reference))
    return float(np.linalg.norm(answer - reference) / np.linalg.norm(reference))


def play(folder: Path, names: list[str], precision: str, requests: int | None) -> list[Contender]:
    count = requests or json.loads((folder / "traffic.json").read_text())["requests"]
    started: list[Contender] = []
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for name in names:
                started.append(Contender(name, folder, precision, Path(scratch)))
            for start in range(1, count, TURN):
                for contender in started:
                    contender.is_alive = contender.is_alive and contender.turn(start, start + TURN)
                if not (started[0].is_alive and started[1].is_alive):
                    raise SystemExit(f"{folder.name}: opweave or {names[1]} failed")
                reference = np.load(started[1].answer)
                for contender in (x for x in started if x.is_alive):
                    contender.gives_tokens = reference.dtype.kind != "f"
                    contender.errors.append(error_of(np.load(contender.answer), reference))
        finally:
            for contender in started:
                contender.process.kill()
                contender.process.wait()
    return started


def race(folder: Path, peers: list[str], precision: str, requests: int | None) -> dict[str, float]:
    if set(peers) - {"tensorflow"}:
        convert_to_onnx(folder, precision)
    field = play(folder, ["opweave", *peers], precision, requests)
    for x in field:
        figures = "does not run it"
        if x.is_alive:
            figures = (
                f"steady {x.steady * 1e3:8.2f} ms   whole {x.whole:6.1f} s   "
                f"cold {x.cold_seconds:5.2f} s   peak {x.peak_mb:5} MB   error {x.error:.1e}"
            )
        print(f"{folder.name:20} {x.name:12} {figures}", flush=True)
    ours, *rivals = (x for x in field if x.is_alive)
    fastest = min(rivals, key=lambda x: x.steady)
    allowed = ALLOWED_TOKEN_ERROR if ours.gives_tokens else ALLOWED_ERROR[precision]
    may_diverge = ours.gives_tokens and precision != "float32"  # One other token changes the rest.
    if ours.error > allowed and not may_diverge:
        raise SystemExit(f"{folder.name}: an error of {ours.error:.1e} is above {allowed:.1e}")
    pairs = zip(ours.times[1:], fastest.times[1:], strict=True)
    return {
        "steady": ours.steady / fastest.steady,
        "whole": ours.whole / min(x.whole for x in rivals),
        "stall": max(a / max(b, UNNOTICED_SECONDS) for a, b in pairs),
        "memory": ours.peak_mb / min(x.peak_mb for x in rivals),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--requests", type=int, help="in place of the number in traffic.json")
    parser.add_argument("--precision", default="float32", choices=ALLOWED_ERROR)
    parser.add_argument("--vs", default="tensorflow,onnxruntime,openvino")
    for figure in FIGURES:
        parser.add_argument(
            f"--max-{figure}", type=float, default=float("inf"), help="geometric mean"
        )
    parser.add_argument("--max-ratio", type=float, default=float("inf"), help="steady, every model")
    parser.add_argument("--serve", choices=CONTENDERS, help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve, args.folders[0], args.precision, args.scratch)
        return 0

    rows = {
        f.name: race(f, args.vs.split(","), args.precision, args.requests) for f in args.folders
    }
    holds = all(row["steady"] <= args.max_ratio for row in rows.values())
    means = {x: statistics.geometric_mean(row[x] for row in rows.values()) for x in FIGURES}
    for name, row in (rows | {"mean": means}).items():
        print(f"{name:20}", *(f"{figure} {ratio:.2f}" for figure, ratio in row.items()), sep="  ")
    return 0 if holds and all(means[x] <= getattr(args, f"max_{x}") for x in means) else 1


if __name__ == "__main__":
    sys.exit(main())
