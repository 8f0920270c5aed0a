"""A few seeded inputs for each fuzzer. What the long runs have found has tests of its own."""

import contextlib
import subprocess
import sys

import pytest

import opweave as ow
from fuzz import graphs, parsers
from fuzz.damage import damaged_bytes
from fuzz.verdict import succeeds_or_is_refused
from support.draw import Draw

SEEDS = {
    "any_op": range(0, 900, 15),
    "native_op": range(0, 120, 3),
    "open_sizes": range(0, 120, 8),
    "network": range(3),
    "control_flow": [*range(1, 15), 81],
    "saved_model": [*range(1, 8, 2), 93],
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name in ("tensor_bytes", "decompressed_bytes"):
        monkeypatch.setattr(ow.limits, name, 1 << 20)


@contextlib.contextmanager
def noting(note):
    try:
        yield
    except BaseException as failure:
        failure.add_note(note)
        raise


@pytest.mark.parametrize("name", parsers.TARGETS)
def test_a_parser_reads_damaged_bytes_or_refuses_them(name):
    parse, examples = parsers.TARGETS[name]
    sound, draw, refusals = examples(), Draw(name, 0), 0
    for data in sound:
        parse(data)
    for _ in range(150):
        data = damaged_bytes(draw.choice(sound), draw)
        with noting(f"input: {data!r}"), succeeds_or_is_refused() as outcome:
            parse(data)
        refusals += outcome.error is not None
    assert 0 < refusals < 150


@pytest.mark.parametrize("name", graphs.TARGETS)
def test_a_damaged_graph_runs_or_is_refused(name):
    has_run = []
    for seed in SEEDS[name]:
        with noting(f"seed {seed}"):
            has_run.append(graphs.TARGETS[name](seed))
    assert any(has_run)


@pytest.mark.parametrize(("at_end", "position"), [(True, 10), (False, -1)])
def test_guard_pages_catch_an_access_one_byte_outside(at_end, position):
    script = (
        f"import sys; sys.path[:] = {sys.path}\n"
        "import ctypes, resource\n"
        "from fuzz.guard_pages import guarded, np, region\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"with guarded({at_end}):\n"
        "    block = region.np.empty([10], np.dtype('uint8'))\n"
        "    print(block.sum(), flush=True)\n"
        f"    ctypes.string_at(block.ctypes.data + {position}, 1)\n"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.returncode < 0) == ("2550\n", True)
