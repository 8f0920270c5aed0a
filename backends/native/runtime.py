"""The two native functions that run programs: the driver and the workers' loop.

For each launch the driver deals every thread a range of items. A thread works from the front
of its own range, which keeps its data in its cache from layer to layer, and then from the back
of the others'. The driver waits only for items that were claimed, never for a thread, so a
worker that is asleep, descheduled or missing just means that the others do more. When the
machine is so busy that a worker loses its core with an item in hand, the driver does without half
of the threads for a while.
"""

from __future__ import annotations

from collections.abc import Callable

from .emit import INDEX, Code, Pointer, Value, Variable
from .launch import CALLING_OUT, DECLINED
from .target import Target

# The words of an instruction. One with no kernel ends the program. TICKS is a counter's address.
KERNEL, ARGUMENTS, ITEMS, CYCLES, JUMP, ALTERNATES, BACKWARDS, TICKS = range(8)
INSTRUCTION_WORDS = 8

# The words of a pool. Those that different threads write are on different cache lines.
LINE_WORDS = 16
_JOB_KERNEL, _JOB_ARGUMENTS, _JOB_FRAME, _JOB_THREADS, _JOB_BACKWARDS = range(5)
_PENDING = LINE_WORDS
RUNNING, YIELD_FUNCTION = 2 * LINE_WORDS, 2 * LINE_WORDS + 1
_CROWDED_UNTIL, _CROWDED_THREADS = 3 * LINE_WORDS, 3 * LINE_WORDS + 1
LIMIT = 3 * LINE_WORDS + 2  # Another caller lowers it, to take its share of the cores.
RANGES = 4 * LINE_WORDS  # A line for each thread, holding first + (last << 32).

CYCLES_PER_THREAD = 4000  # Less work than this does not repay handing it over.
_CYCLES_PER_SLICE = 100_000_000  # Then Python gets a turn to see signals and deadlines.
_CYCLES_PER_CALL = 20
_CYCLES_WORTH_TIMING = 200  # A shorter launch is counted with the next.
_SPINS_PER_YIELD = 256
_IDLE_SPINS = 32 * _SPINS_PER_YIELD
_PATIENT_SPINS = 16 * _SPINS_PER_YIELD  # Yielding sooner would give away the driver's time slice.
_CROWDED_PER_STALL = 16  # How much longer than a stall the machine is taken to be busy.
_LONGEST_CROWDING = 1 << 30  # In ticks.


def _load(word: Pointer) -> Value:
    return word.code.value(INDEX, f"load atomic i64, ptr {word.name} acquire, align 8")


def _store(word: Pointer, value: Value) -> None:
    word.code.do(f"store atomic {value}, ptr {word.name} release, align 8")


def _swap_if_equal(word: Pointer, expected: Value, new: Value) -> Value:
    code = word.code
    outcome = code.assign(f"cmpxchg ptr {word.name}, {expected}, {new} acq_rel acquire")
    return code.value(INDEX.of("bool"), f"extractvalue {{i64, i1}} {outcome}, 1")


def _ticks(code: Code) -> Value:
    code.declare("i64 @llvm.readcyclecounter()")
    return code.value(INDEX, "call i64 @llvm.readcyclecounter()")


def _range_of(pool: Pointer, thread: Value) -> Pointer:
    return pool + RANGES + thread * LINE_WORDS


def _unpack(packed: Value) -> tuple[Value, Value]:
    return packed & 0xFFFFFFFF, packed >> 32


def _spin_until(
    pool: Pointer, target: Target, patience: int, finished: Callable[[Value], Value]
) -> Value:
    """Wait, and after `patience` spins let other processes have the core. Count the spins."""
    code = pool.code
    spins = Variable(code.index(0))
    with code.repeat() as leave_if:
        leave_if(finished(spins.get()))
        spins.set(spins.get() + 1)
        if target.is_x86:
            code.declare("void @llvm.x86.sse2.pause()")
            code.do("call void @llvm.x86.sse2.pause()")
        elif target.is_arm:
            code.declare("void @llvm.aarch64.isb(i32)")
            code.do("call void @llvm.aarch64.isb(i32 15)")
        with code.when((spins.get() >= patience) & (spins.get() % _SPINS_PER_YIELD).equals(0)):
            code.call_address(pool[YIELD_FUNCTION])
    return spins.get()


def _drain(pool: Pointer, own: Value) -> None:
    """Claim and run items until none is left."""
    code = pool.code
    done, visited = Variable(code.index(0)), Variable(code.index(0))
    with code.repeat() as leave_if:
        threads = _load(pool + _JOB_THREADS)
        leave_if(visited.get() >= threads)
        owner = (own + visited.get()) % threads
        word = _range_of(pool, owner)
        seen = _load(word)
        first, last = _unpack(seen)
        with code.when(first >= last):
            visited.set(visited.get() + 1)
        with code.when(first < last):
            count = (last - first + 3) >> 2
            from_front = owner.equals(own) ^ _load(pool + _JOB_BACKWARDS).differs(0)
            start = from_front.choose(first, last - count)
            rest = from_front.choose(seen + count, seen - (count << 32))
            with code.when(_swap_if_equal(word, seen, rest)):
                # The job cannot change while this thread has items to report.
                job = pool[_JOB_ARGUMENTS], pool[_JOB_FRAME]
                code.call_address(pool[_JOB_KERNEL], *job, start, start + count)
                done.set(done.get() + count)
    with code.when(done.get() > 0):
        code.assign(f"atomicrmw sub ptr {(pool + _PENDING).name}, {done.get()} acq_rel")


def _share(
    pool: Pointer, instruction: Pointer, frame: Value, threads: Value, target: Target
) -> None:
    code = pool.code
    count = instruction[ITEMS]
    (pool + _JOB_KERNEL).store(instruction[KERNEL])
    (pool + _JOB_ARGUMENTS).store(instruction[ARGUMENTS])
    (pool + _JOB_FRAME).store(frame)
    _store(pool + _JOB_THREADS, threads)
    _store(pool + _JOB_BACKWARDS, instruction[BACKWARDS])
    (instruction + BACKWARDS).store(instruction[BACKWARDS] ^ instruction[ALTERNATES])
    _store(pool + _PENDING, count)
    with code.loop(0, threads) as thread:
        start, stop = (count * (thread + end) // threads for end in (0, 1))
        _store(_range_of(pool, thread), start + (stop << 32))
    started = _ticks(code)
    _drain(pool, code.index(0))
    drained = _ticks(code)
    spins = _spin_until(pool, target, _PATIENT_SPINS, lambda _: _load(pool + _PENDING).equals(0))
    with code.when(spins >= _PATIENT_SPINS):
        now = _ticks(code)
        with code.when(now - drained > drained - started):
            crowding = ((now - drained) * _CROWDED_PER_STALL).at_most(_LONGEST_CROWDING)
            (pool + _CROWDED_UNTIL).store(now + crowding)
            (pool + _CROWDED_THREADS).store(threads >> 1)


def driver_text(target: Target) -> str:
    """driver(instruction, frame, pool, threads) returns where to resume, or 0 at the end."""
    code = Code(4)
    start, frame, pool_address, most_threads = code.arguments
    pool = code.pointer_at(pool_address, "int64")
    address, spent, clock = Variable(start), Variable(code.index(0)), Variable(_ticks(code))
    allowed = Variable(most_threads)
    status = code.pointer_at(frame, "int64") + DECLINED
    with code.when((status.load() & CALLING_OUT).differs(0)):  # It holds the time of leaving.
        previous = code.pointer_at(start, "int64") + -INSTRUCTION_WORDS
        counter = code.pointer_at(previous[TICKS], "int64")
        counter.store(counter.load() + (clock.get() - status.load()).at_least(0))
        status.store(code.index(0))
    with code.repeat() as leave_if:
        instruction = code.pointer_at(address.get(), "int64")
        with code.when(status.load().equals(CALLING_OUT)):
            status.store(_ticks(code) | CALLING_OUT)
            code.finish(address.get())
        leave_if(instruction[KERNEL].equals(0) | status.load().differs(0))
        with code.when(spent.get() > _CYCLES_PER_SLICE):
            code.finish(address.get())
        items, cycles = instruction[ITEMS], instruction[CYCLES]
        spent.set(spent.get() + cycles + _CYCLES_PER_CALL)
        address.set(address.get() + INSTRUCTION_WORDS * 8)
        with code.when((allowed.get() > 1) & (allowed.get() > _load(pool + LIMIT))):
            allowed.set(allowed.get().at_most(_load(pool + LIMIT)))
            _store(pool + RUNNING, allowed.get())
        with code.when((allowed.get() > 1) & (clock.get() < pool[_CROWDED_UNTIL])):
            allowed.set(allowed.get().at_most(pool[_CROWDED_THREADS]))
            _store(pool + RUNNING, allowed.get())
        threads = (cycles // CYCLES_PER_THREAD).at_most(allowed.get()).at_most(items)
        with code.when((threads <= 1) & (items > 0)):
            job = instruction[ARGUMENTS], frame, code.index(0), items
            with code.when(code.call_address(instruction[KERNEL], *job).differs(0)):
                address.set(address.get() + instruction[JUMP] * (INSTRUCTION_WORDS * 8))
        with code.when(threads > 1):
            _share(pool, instruction, frame, threads, target)
        with code.when(cycles >= _CYCLES_WORTH_TIMING):
            now = _ticks(code)
            counter = code.pointer_at(instruction[TICKS], "int64")
            counter.store(counter.load() + (now - clock.get()))
            clock.set(now)
    return code.text()


def worker_text(target: Target) -> str:
    """worker(pool, thread) helps with launches, and returns once it has been idle for a while."""
    code = Code(2)
    pool, own = code.pointer_at(code.arguments[0], "int64"), code.arguments[1]

    def has_work(spins: Value) -> Value:
        with code.when((spins > _IDLE_SPINS) & (_load(pool + RUNNING) <= own)):
            code.finish(0)
        first, last = _unpack(_load(_range_of(pool, own)))
        return first < last

    with code.repeat():
        _spin_until(pool, target, 0, has_work)
        _drain(pool, own)
    return code.text()
