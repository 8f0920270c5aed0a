"""Symbolic sizes: integers that are known only when a program runs.

A `Size` stands wherever an `int` may, and is typed as one. An *open* size is a `Size`, and a fixed
one is always a plain `int`. The rules for code that handles both:

- Arithmetic builds polynomials in normal form, and `==` asks whether two are the same polynomial.
  So `a == b` means "for every shape", and `a != b` only "not for every shape".
- `same(a, b)` demands equality, as an op does of its operands.
- `<`, `if size`, `min`, `max` and `int(size)` answer for the example, and leave a *guard*: the code
  then serves only the shapes that give the same answer. That is always right, but each answer
  that can change costs another compilation. `minimum`, `maximum`, `lowest` and `highest` do not.
- A choice that only affects speed looks at `estimate(size)`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

MAX_SIZE = 2**31 - 1

_Terms: TypeAlias = dict[tuple[int, ...], int]  # From a product of atoms to its coefficient.
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


class LowerAgain(Exception):  # noqa: N818 - It is no error.
    """More is known of the symbols than the views that were made so far can show."""


class _Atom(NamedTuple):
    """A symbol, or a function of two sizes that no polynomial can express."""

    function: str  # A key of _FUNCTIONS, or '' for a symbol.
    operands: tuple[int, ...]
    symbols: frozenset[int]  # The numbers of the atoms that it depends on and that are symbols.
    example: int
    typical: int
    low: float
    high: float


class Size(_Integer):
    """A polynomial in the atoms of one `Symbols`. Equal ones are the same object."""

    def __init__(self, owner: Symbols, terms: _Terms) -> None:
        self.owner, self.terms, self.number = owner, terms, len(owner.sizes)
        self.example = self.typical = 0
        self.low = self.high = 0.0
        for monomial, coefficient in terms.items():
            example = typical = coefficient
            low = high = float(coefficient)
            for atom in map(owner.atoms.__getitem__, monomial):
                example, typical = example * atom.example, typical * atom.typical
                ends = [x * y if x and y else 0 for x in (low, high) for y in (atom.low, atom.high)]
                low, high = min(ends), max(ends)
            self.example, self.typical = self.example + example, self.typical + typical
            self.low, self.high = self.low + low, self.high + high

    def __repr__(self) -> str:
        return f"Size({_spelled(self)}, example={self.example})"

    def __add__(self, other: int) -> int:
        return self.owner.apply(_sum, self, other)

    def __mul__(self, other: int) -> int:
        return self.owner.apply(_product, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        return self.owner.apply(_quotient, self, other)

    def __rfloordiv__(self, other: int) -> int:
        return self.owner.apply(_quotient, other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __ge__(self, other: int) -> bool:
        return self.owner.is_natural(self - other)

    def __le__(self, other: int) -> bool:
        return self.owner.is_natural(other - self)

    def __gt__(self, other: int) -> bool:
        return not self <= other

    def __lt__(self, other: int) -> bool:
        return not self >= other

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __index__(self) -> int:
        self.owner.guard_zero(self - self.example)
        return self.example


class Symbols:
    """The open sizes of one program, and the guards under which its code is right."""

    def __init__(self) -> None:
        self.atoms: list[_Atom] = []
        self.sizes: dict[frozenset[Any], Size] = {}
        self.guards: dict[int, None] = {}
        """None of these may be negative."""
        self.counts: dict[int, int] = {}
        """How many elements each tensor has, and the bytes of one. Too many are refused."""
        self._symbols: list[int] = []
        self._guesses: set[int] = set()
        self._solved: dict[int, int] = {}
        self._results: dict[tuple[Any, int, int], int] = {}

    def new(self, example: int | None, typical: int, low: int = 1) -> int:
        """Make a symbol. One that has no example is taken to be whatever an op demands."""
        number = len(self.atoms)
        self._symbols.append(number)
        if example is None:
            self._guesses.add(number)
            example = typical
        self.atoms.append(_Atom("", (), frozenset([number]), example, typical, low, math.inf))
        return self.of({(number,): 1})

    def of(self, terms: _Terms) -> int:
        terms = {monomial: count for monomial, count in terms.items() if count}
        if not any(terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        if key not in self.sizes:
            self.sizes[key] = Size(self, terms)
        return self.sizes[key]

    def apply(self, function: Callable[[Symbols, int, int], int], a: Any, b: Any) -> int:
        """Compute each result once, since layers repeat the same arithmetic."""
        key = function, a, b
        if key not in self._results:
            if not (hasattr(a, "__index__") and hasattr(b, "__index__")):
                return NotImplemented
            self._results[key] = function(self, *(x if is_open(x) else int(x) for x in (a, b)))
        return self._results[key]

    def atom(self, function: str, a: int, b: int, low: float, high: float) -> int:
        if low == high:
            return int(low)
        if (key := (function, a, b)) not in self._results:
            compute, symbols = _FUNCTIONS[function], self._symbols_of(a) | self._symbols_of(b)
            divisor = (
                (estimate(b) if function == "quotient" else b.typical) if type(b) is Size else b
            )
            typical = compute(a.typical if type(a) is Size else a, divisor)
            example = compute(example_of(a), example_of(b))
            self.atoms.append(_Atom(function, (a, b), symbols, example, typical, low, high))
            self._results[key] = self.of({(len(self.atoms) - 1,): 1})
        return self._results[key]

    def is_natural(self, size: int) -> bool:
        """Whether it is at least 0. If that depends on the shape, the answer is guarded."""
        if lowest(size) >= 0 or highest(size) < 0:
            return lowest(size) >= 0
        holds = example_of(size) >= 0
        self.guards[size if holds else -1 - size] = None
        return holds

    def guard_zero(self, size: int) -> None:
        self.guards.update(dict.fromkeys([size, -size]))

    def make_zero(self, size: Size) -> bool:
        """Eliminate a symbol so that a size is 0, or else guard that. False if it cannot be 0."""
        solutions = []
        for monomial, count in size.terms.items():
            if len(monomial) == 1 and not self.atoms[number := monomial[0]].function:
                value, rest = divmod(self.of({monomial: count}) - size, count)
                is_guess = number in self._guesses
                fits = size.example == 0 or (is_guess and example_of(value) >= 1)
                if fits and rest == 0 and number not in self._symbols_of(value):
                    solutions.append((is_guess, lowest(value) >= 0, number, value))
        if solutions:
            *_, number, value = max(solutions)
            self._solved[number] = value
            raise LowerAgain
        if size.example == 0:
            self.guard_zero(size)
        return size.example == 0

    def restart(self) -> None:
        """Forget the guards, except that each eliminated symbol must be what it was solved for."""
        self.guards.clear()
        self.counts.clear()
        for number in self._solved:
            symbol = self.of({(number,): 1})
            self.guard_zero(symbol - self.resolved(symbol))

    def resolved(self, size: int) -> int:
        """Express a size without the symbols that have been eliminated."""
        if type(size) is not Size or self._symbols_of(size).isdisjoint(self._solved):
            return size

        def value(number: int) -> int:
            atom = self.atoms[number]
            if atom.function:
                return _FUNCTIONS[atom.function](*map(self.resolved, atom.operands))
            return self.resolved(self._solved.get(number, self.of({(number,): 1})))

        return sum(count * math.prod(map(value, atoms)) for atoms, count in size.terms.items())

    def compiled(self, wanted: Sequence[int]) -> Callable[..., Sequence[int] | None]:
        """Make a function from the symbols' values to these sizes, or to None if a guard fails."""
        needed: set[int] = set()
        pending = [*wanted, *self.guards]
        while pending:
            for number in {x for atoms in _terms(pending.pop()) for x in atoms} - needed:
                needed.add(number)
                pending += self.atoms[number].operands
        lines = [f"def evaluate({', '.join(f'a{number}' for number in self._symbols)}):"]
        lines += [f" if a{n} < {self.atoms[n].low:d}: return None" for n in self._symbols]
        for number in sorted(needed.difference(self._symbols)):
            function, (a, b), *_ = self.atoms[number]
            lines.append(f" x = {_spelled(a)}; y = {_spelled(b)}")
            lines += [" if y < 1: return None"] * (function == "quotient" and is_open(b))
            lines.append(f" a{number} = {_SPELLINGS[function]}")
        lines += [f" if {_spelled(guard)} < 0: return None" for guard in self.guards]
        lines.append(f" return [{', '.join(map(_spelled, wanted))}]")
        namespace: dict[str, Any] = {}
        exec(compile("\n".join(lines), "<opweave sizes>", "exec"), namespace)
        return namespace["evaluate"]

    def _symbols_of(self, size: int) -> frozenset[int]:
        return frozenset().union(*(self.atoms[x].symbols for atoms in _terms(size) for x in atoms))


def _terms(size: int) -> Mapping[tuple[int, ...], int]:
    return size.terms if type(size) is Size else {(): size}


def _spelled(size: int) -> str:
    """Write a polynomial in Python. Only numbers reach the text."""
    terms = [
        "*".join([f"{count:d}"] * (count != 1 or not atoms) + [f"a{x:d}" for x in atoms])
        for atoms, count in _terms(size).items()
    ]
    return " + ".join(terms) if len(terms) < 64 else f"sum([{', '.join(terms)}])"


def _sum(owner: Symbols, a: int, b: int) -> int:
    terms = dict(_terms(a))
    for monomial, count in _terms(b).items():
        terms[monomial] = terms.get(monomial, 0) + count
    return owner.of(terms)


def _product(owner: Symbols, a: int, b: int) -> int:
    terms: _Terms = {}
    for first, count in _terms(a).items():
        for second, other in _terms(b).items():
            monomial = tuple(sorted(first + second))
            terms[monomial] = terms.get(monomial, 0) + count * other
    return owner.of(terms)


def _exact_quotient(owner: Symbols, dividend: int, divisor: int) -> int | None:
    """Divide polynomials by long division, if that leaves nothing over."""

    def leading(size: int) -> tuple[tuple[int, ...], int]:
        return max(_terms(size).items(), key=lambda term: (len(term[0]), term[0][::-1]))

    quotient, (factors, count) = 0, leading(divisor)
    while dividend != 0:
        monomial, total = leading(dividend)
        if total % count or any(monomial.count(x) < factors.count(x) for x in factors):
            return None
        rest = list(monomial)
        for factor in factors:
            rest.remove(factor)
        term = owner.of({tuple(rest): total // count})
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def _quotient(owner: Symbols, a: int, b: int) -> int:
    if b <= 0:
        return -a // -b if b < 0 else 1 // 0
    if type(b) is Size:
        if (exact := _exact_quotient(owner, a, b)) is not None:
            return exact
        return owner.atom("quotient", a, b, min(lowest(a), 0), max(highest(a), 0))
    # In normal form, the dividend's coefficients are below the divisor and share no factor with it.
    whole = owner.of({monomial: count // b for monomial, count in _terms(a).items()})
    rest = _terms(a - whole * b)
    common = math.gcd(b, *(count for monomial, count in rest.items() if monomial))
    a, b = owner.of({monomial: count // common for monomial, count in rest.items()}), b // common
    if type(a) is not Size:
        return whole + a // b
    constant = a.terms.get((), 0)
    (monomial, count), *others = _terms(a - constant).items()
    inner = owner.atoms[monomial[0]]
    if (len(monomial), count, others, inner.function) == (1, 1, [], "quotient"):
        dividend, divisor = inner.operands
        if not is_open(divisor):
            return whole + (dividend + constant * divisor) // (divisor * b)
    low, high = (end // b if math.isfinite(end) else end for end in (a.low, a.high))
    return whole + owner.atom("quotient", a, b, low, high)


def _greatest(owner: Symbols, a: int, b: int) -> int:
    if lowest(a - b) >= 0 or highest(a - b) <= 0:
        return a if lowest(a - b) >= 0 else b
    return owner.atom("maximum", a, b, max(lowest(a), lowest(b)), max(highest(a), highest(b)))


def _least(owner: Symbols, a: int, b: int) -> int:
    if lowest(a - b) >= 0 or highest(a - b) <= 0:
        return b if lowest(a - b) >= 0 else a
    return owner.atom("minimum", a, b, min(lowest(a), lowest(b)), min(highest(a), highest(b)))


def maximum(a: int, b: int) -> int:
    size = a if type(a) is Size else b
    return size.owner.apply(_greatest, a, b) if type(size) is Size else max(a, b)


def minimum(a: int, b: int) -> int:
    size = a if type(a) is Size else b
    return size.owner.apply(_least, a, b) if type(size) is Size else min(a, b)


_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "quotient": lambda a, b: a // b,
    "maximum": maximum,
    "minimum": minimum,
}
_SPELLINGS = {"quotient": "x // y", "maximum": "x if x > y else y", "minimum": "x if x < y else y"}


def one_if_at_least(a: int, b: int) -> int:
    """1 if a >= b, and else 0."""
    return minimum(maximum(a - b + 1, 0), 1)


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def scaled(count: int, factor: float) -> int:
    """Multiply by a fraction, roughly."""
    return count * round(factor * 16) // 16


def is_open(size: object) -> bool:
    return type(size) is Size


def any_open(sizes: Iterable[object]) -> bool:
    return Size in map(type, sizes)


def lowest(size: int) -> float:
    return size.low if type(size) is Size else size


def highest(size: int) -> float:
    return size.high if type(size) is Size else size


def least_extent(extent: int) -> int:
    """A lower bound of a size that is known to be positive."""
    if type(extent) is Size:
        return int(max(extent.low, math.gcd(*extent.terms.values())))
    return extent


def example_of(size: int) -> int:
    return size.example if type(size) is Size else size


def estimate(size: int) -> int:
    """A typical magnitude. It ignores the example, so that every process makes the same code."""
    return max(abs(size.typical), 1) if type(size) is Size else size


def is_guess(size: int) -> bool:
    """Whether its example is made up."""
    return type(size) is Size and not size.owner._symbols_of(size).isdisjoint(size.owner._guesses)


def same(a: int, b: int) -> bool:
    """Demand that two sizes are equal. It may raise `LowerAgain`."""
    if a == b:
        return True
    difference = a - b
    return type(difference) is Size and difference.owner.make_zero(difference)


def same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(map(same, first, second))
