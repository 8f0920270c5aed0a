"""Run fuzzers for a while, each in a process of its own with a cap on memory and time.

Parsers get bytes, guided by coverage, which needs atheris. Checksums are recomputed, so that damage
gets past them. Graphs are damaged by seed, in their edges, attrs, constants and feeds. Native code
runs with each buffer beside a guard page, and must refuse what numpy refuses. A damaged SavedModel
is run, checked, repaired, optimized, drawn and saved.

A finding is a crash, a hang, a warning, an exception that is no `ow.Error`, an `InternalError`, or
an allocation that failed because no limit had looked at it. The exit status is 1 if there is any,
and each says how to repeat it.
"""

import argparse
import faulthandler
import itertools
import multiprocessing
import os
import re
import resource
import sys
import tempfile
import time
import traceback
from pathlib import Path

_MEMORY_BYTES = 4 << 30
_SECONDS_FOR_ONE_INPUT = 20
_TENSOR_BYTES = 1 << 20  # What is within the limits must fit the caps too.


def _set_caps():
    import opweave as ow

    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    ow.limits.tensor_bytes = ow.limits.decompressed_bytes = _TENSOR_BYTES


def _fuzz_parser(name, seconds):
    import atheris

    from fuzz.parsers import TARGETS
    from fuzz.verdict import succeeds_or_is_refused

    parse, examples = TARGETS[name]

    def attempt(data):
        with succeeds_or_is_refused():
            parse(data)

    corpus = Path(tempfile.gettempdir(), f"opweave-fuzz-{os.getuid()}", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for index, data in enumerate(examples()):
        (corpus / f"example-{index}").write_bytes(data)
        attempt(data)  # It loads the modules that are to be instrumented.
    _instrument(atheris)
    _set_caps()
    flags = {
        "max_total_time": max(seconds, 1),  # 0 would mean for ever.
        "timeout": _SECONDS_FOR_ONE_INPUT,
        "artifact_prefix": f"{corpus}-",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    atheris.Setup([sys.argv[0], str(corpus), *(f"-{k}={v}" for k, v in flags.items())], attempt)
    atheris.Fuzz()


def _instrument(atheris):
    import gc
    import types

    for item in gc.get_objects():
        if type(item) is types.FunctionType and (item.__module__ or "").startswith("opweave."):
            atheris.instrument_func(item)


def _fuzz_graphs(name, deadline, seed, results, findings):
    """The counters are shared, so they survive a crash."""
    from fuzz.graphs import TARGETS

    _set_caps()
    faulthandler.enable()
    seen = set()
    for seed.value in itertools.count(seed.value):  # noqa: B020
        faulthandler.dump_traceback_later(_SECONDS_FOR_ONE_INPUT, exit=True)
        try:
            results.value += TARGETS[name](seed.value)
        except Exception as exception:
            findings.value += 1
            cause = exception.__cause__ or exception
            place = traceback.extract_tb(cause.__traceback__)[-1]
            kind = place.filename, place.lineno, re.sub(r"[^A-Za-z]", "", str(exception))[:20]
            if kind not in seen:
                seen.add(kind)
                where = f"{Path(place.filename).name}:{place.lineno}"
                print(f"{name} --seed {seed.value}: {where}: {exception!r:.400}", flush=True)
        if time.time() > deadline:
            return


def _exit_status(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _run_graph_target(name, seconds, first):
    deadline = time.time() + seconds
    seed, results, findings = (multiprocessing.RawValue("q", n) for n in (first, 0, 0))
    while status := _exit_status(_fuzz_graphs, name, deadline, seed, results, findings):
        print(f"{name} --seed {seed.value}: it crashed or hung, with status {status}", flush=True)
        findings.value += 1
        if time.time() > deadline:
            break
        seed.value += 1
    count = seed.value + 1 - first
    print(f"{name}: {count} inputs, of which {results.value} ran; {findings.value} findings")
    return findings.value


def main():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads reserves memory.
    sys.path[0] = str(Path(__file__).parents[1])
    from fuzz import graphs, parsers

    names = [*parsers.TARGETS, *graphs.TARGETS]
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("targets", nargs="*", help=f"by default all: {', '.join(names)}")
    options.add_argument("--seconds", type=int, default=60, help="for each target")
    options.add_argument("--seed", type=int, default=int(time.time()), help="the first, for graphs")
    arguments = options.parse_args()
    if unknown := set(arguments.targets) - set(names):
        options.error(f"there is no target {min(unknown)!r}")
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OPWEAVE_CACHE_DIR"] = scratch
        for name in arguments.targets or names:
            print(f"== {name}", flush=True)
            if name in graphs.TARGETS:
                has_failed = _run_graph_target(name, arguments.seconds, arguments.seed)
            else:
                has_failed = _exit_status(_fuzz_parser, name, arguments.seconds)
            failed += [name] * bool(has_failed)
    print(f"Findings in: {', '.join(failed)}" if failed else "No findings")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
