"""Keep the elements of small buffers in a kernel's registers.

Every access is at a fixed offset, so it is known while the code is written which lane of which
value holds an element. A slice, a transpose or a concatenation then costs at most a shuffle.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..emit import Pointer, Type, Value, Variable
from ..launch import Kernel
from ..memory import Buffer, View

MAX_SCALARS = 3
"""Up to this many elements are quicker as scalars than as a vector that is taken apart."""


class Element(NamedTuple):
    vector: Value
    lane: int


def elements_of(vector: Value, count: int) -> list[Element]:
    return [Element(vector, lane) for lane in range(count)]


def _runs(offsets: Iterable[int], most: int) -> Iterator[range]:
    """Cover some offsets with ranges of consecutive ones."""
    run = range(0)
    for offset in sorted(set(offsets)):
        if run and offset == run.stop and len(run) < most:
            run = range(run.start, offset + 1)
            continue
        if run:
            yield run
        run = range(offset, offset + 1)
    if run:
        yield run


class RegisterFile:
    """The contents of buffers at the current point of a kernel.

    A buffer that the kernel writes has a variable for each vector of it, which carries that over
    jumps. Those in `in_memory` are loaded and stored at each access instead.
    """

    def __init__(
        self, kernel: Kernel, written: Collection[Buffer], in_memory: Collection[Buffer]
    ) -> None:
        self._kernel, self._written, self._in_memory = kernel, written, in_memory
        self._pointers: dict[Buffer, Pointer] = {}
        self._variables: dict[Buffer, dict[range, Variable]] = {}
        self._invariant: dict[Buffer, dict[int, Element]] = {}
        self._current: dict[Buffer, dict[int, Element]] = {}
        self._assembled: dict[tuple[Element, ...], Value] = {}

    def lanes(self, dtype: str) -> int:
        return self._kernel.target.lanes * 32 // max(Type(dtype).bits, 32)

    def pointer(self, buffer: Buffer) -> Pointer:
        if buffer not in self._pointers:
            self._pointers[buffer] = self._kernel.pointer(View(buffer, 0, (), ()))
        return self._pointers[buffer]

    def read(self, buffer: Buffer, offsets: Sequence[int]) -> list[Element]:
        if buffer not in self._written:
            known = self._invariant.setdefault(buffer, {})
            missing = [offset for offset in offsets if offset not in known]
            with self._kernel.at_entry():
                known.update(zip(missing, self.load(self.pointer(buffer), missing), strict=True))
        elif buffer in self._in_memory:
            return self.load(self.pointer(buffer), offsets)
        else:
            known = self._current.setdefault(buffer, {})
            for offset in offsets:
                if offset not in known:
                    span = self._span(buffer, offset)
                    vector = self._variable(buffer, span).get()
                    for lane, place in enumerate(span):
                        known.setdefault(place, Element(vector, lane))
        return [known[offset] for offset in offsets]

    def write(self, buffer: Buffer, offsets: Sequence[int], elements: Sequence[Element]) -> None:
        if buffer in self._in_memory:
            self.store(self.pointer(buffer), offsets, elements)
        else:
            self._current.setdefault(buffer, {}).update(zip(offsets, elements, strict=True))

    def load(self, start: Pointer, offsets: Sequence[int]) -> list[Element]:
        loaded: dict[int, Element] = {}
        for run in _runs(offsets, self.lanes(start.element)):
            vector = (start + run.start).load(len(run))
            loaded.update(zip(run, elements_of(vector, len(run)), strict=True))
        return [loaded[offset] for offset in offsets]

    def store(self, start: Pointer, offsets: Sequence[int], elements: Sequence[Element]) -> None:
        placed = dict(zip(offsets, elements, strict=True))
        most = 1 if len(placed) <= MAX_SCALARS else self.lanes(start.element)
        for run in _runs(offsets, most):
            (start + run.start).store(self.vector([placed[offset] for offset in run]))

    def vector(self, elements: Sequence[Element]) -> Value:
        """Assemble a vector of these elements."""
        key = tuple(elements)
        if key not in self._assembled:
            self._assembled[key] = _assemble(elements)
        return self._assembled[key]

    def flush(self, buffers: Collection[Buffer]) -> None:
        """Move these buffers' elements to their variables, as a jump requires."""
        for buffer in [x for x in self._current if x in buffers]:
            for span in dict.fromkeys(self._span(buffer, x) for x in sorted(self._current[buffer])):
                self._variable(buffer, span).set(self.vector(self.read(buffer, span)))
            del self._current[buffer]

    def write_back(self, buffers: Collection[Buffer]) -> None:
        """Store these buffers in memory, for the kernels that follow."""
        self.flush(buffers)
        for buffer, variables in self._variables.items():
            for span, variable in variables.items() if buffer in buffers else ():
                (self.pointer(buffer) + span.start).store(variable.get())

    @contextlib.contextmanager
    def block(self, results: Collection[Buffer]) -> Iterator[None]:
        """Enclose code that may not run. Of what it writes, only `results` outlive it."""
        current = {buffer: dict(known) for buffer, known in self._current.items()}
        assembled = dict(self._assembled)
        yield
        self.flush(results)
        self._current, self._assembled = current, assembled

    def _span(self, buffer: Buffer, offset: int) -> range:
        width = 1 if buffer.size <= MAX_SCALARS else self.lanes(buffer.dtype)
        start = offset - offset % width
        return range(start, min(start + width, buffer.size))

    def _variable(self, buffer: Buffer, span: range) -> Variable:
        variables = self._variables.setdefault(buffer, {})
        if span not in variables:
            with self._kernel.at_entry():
                variables[span] = Variable((self.pointer(buffer) + span.start).load(len(span)))
        return variables[span]


def _assemble(elements: Sequence[Element]) -> Value:
    first, *others = dict.fromkeys(vector for vector, _ in elements)
    code, count = first.code, len(elements)

    def placed(source: Value) -> Value:
        """Move a source's elements to their lanes, whatever the other lanes get."""
        own = next(lane for vector, lane in elements if vector is source)
        order = [lane if vector is source else own for vector, lane in elements]
        return source if order == [*range(source.type.lanes)] else source.shuffle(order)

    result = placed(first)
    for source in others:
        order = [n + count * (vector is source) for n, (vector, _) in enumerate(elements)]
        blend = f"shufflevector {result}, {placed(source)}, {code.vector('int32', order)}"
        result = code.value(result.type, blend)
    return result
