import contextlib
import gc
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

from opweave.schemas import concurrency
from support.forks import in_child


@contextlib.contextmanager
def held_by_another_thread(manager):
    entered, done = threading.Event(), threading.Event()

    def hold():
        with manager:
            entered.set()
            done.wait()

    thread = concurrency.start_thread("test", hold)
    entered.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_child_finds_the_locks_of_other_threads_free_and_keeps_its_own():
    theirs, ours = concurrency.Lock(), concurrency.Lock()
    with held_by_another_thread(theirs), ours:
        assert in_child(lambda: (theirs.acquire(blocking=False), ours.release())) == (True, None)
        assert not theirs.acquire(blocking=False)


def test_a_fork_waits_for_a_lock_that_blocks_it():
    lock, steps, entered = concurrency.Lock(blocks_fork=True), [], threading.Event()

    def change():
        with lock:
            entered.set()
            time.sleep(0.1)
            steps.append("done")

    concurrency.start_thread("test", change)
    entered.wait()
    assert in_child(lambda: steps) == ["done"]


def test_a_fork_waits_for_an_import(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(0.1)\nvalue = 3")
    monkeypatch.syspath_prepend(tmp_path)
    concurrency.start_thread("test", lambda: concurrency.import_module("slow_to_import"))
    while "slow_to_import" not in sys.modules:
        time.sleep(0.001)
    assert in_child(lambda: concurrency.import_module("slow_to_import").value) == 3


def test_a_package_and_its_module_import_from_two_threads(tmp_path, monkeypatch):
    (package := tmp_path / "slow_package").mkdir()
    (package / "__init__.py").write_text("import time\ntime.sleep(0.05)\nfrom .part import value")
    (package / "part.py").write_text("value = 3")
    monkeypatch.syspath_prepend(tmp_path)
    with ThreadPoolExecutor(2) as pool:
        modules = pool.map(concurrency.import_module, ["slow_package.part", "slow_package"])
        assert [module.value for module in modules] == [3, 3]


def test_after_fork_runs_in_the_child_and_keeps_nothing_alive():
    class Owner(list):
        __hash__ = object.__hash__

        def reset(self):
            self.append("reset")

    owner = Owner()
    concurrency.after_fork(owner.reset)
    assert (in_child(owner.copy), owner) == (["reset"], [])
    owner = weakref.ref(owner)
    assert owner() is None


def test_once_runs_once_among_threads():
    make = concurrency.once(lambda: time.sleep(0.02) or object())
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: make(), range(4)))) == 1


def test_another_threads_pause_leaves_the_collector_on():
    with contextlib.ExitStack() as later:
        with held_by_another_thread(concurrency.collector_paused()):
            assert not gc.isenabled()
            assert in_child(gc.isenabled)
            later.enter_context(concurrency.collector_paused())
        assert gc.isenabled()
    assert gc.isenabled()
