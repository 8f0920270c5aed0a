"""The multiply-adds that a product is built from, for each type and each processor.

Narrow weights are packed in 32-bit words, each of which holds two or four neighbours along the
depth. So every product has the same tiles and panels, and only its innermost step differs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from ..emit import Pointer, Type, Value
from ..launch import Kernel
from ..target import Target


@dataclass(frozen=True)
class Dot:
    """Multiply and add in one type. A subclass takes a word of narrow weights in `parts` steps."""

    left: str
    total: str
    group: int = 1
    """The elements of the depth in a lane of the packed operand."""
    parts: int = 1
    places: tuple[int, ...] = (0,)
    """Where in its lane each of those lies, from the lowest bits up."""

    @property
    def name(self) -> str:
        """How `explain` describes a narrow product."""
        return ""

    def factor(self, first: Pointer, part: int) -> Value:
        """Load what multiplies a part of the weights, given the start of a group on the left."""
        return first[part]

    def weights(self, packed: Value, part: int) -> Value:
        return packed

    def add(self, factor: Value, weights: Value, total: Value) -> Value:
        if total.type.kind == "f":
            return factor.times_plus(weights, total)
        return factor * weights + total


def plain(dtype: str) -> Dot:
    return Dot(dtype, dtype)


class _Widening(Dot):
    """float32 times narrow weights, which are widened in registers."""

    @property
    def name(self) -> str:
        return f"{'bfloat16' if self.group == 2 else 'int8'} weights"

    def weights(self, packed: Value, part: int) -> Value:
        if self.group == 2:
            return (packed & -(1 << 16) if part else packed << 16).reinterpret("float32")
        return ((packed << 24 - 8 * self.places[part]) >> 24).convert("float32")


class _Words(Dot):
    """The left operand is narrow too, and is read a word at a time."""

    @property
    def name(self) -> str:
        return "bfloat16" if self.group == 2 else "int8"

    def factor(self, first: Pointer, part: int) -> Value:
        return Pointer(first.code, "int32", first.name)[part]


@dataclass(frozen=True)
class _Instruction(_Words):
    """One instruction multiplies the elements of two words, and adds them all to a lane."""

    intrinsic: str = ""  # With a place for the bits of a vector.
    element: str = ""  # LLVM's type for the operands, and how many fit a word.
    per_word: int = 1
    most_lanes: int = 4

    def add(self, factor: Value, weights: Value, total: Value) -> Value:
        def add(total: Value, *operands: Value) -> Value:
            lanes = total.type.lanes
            spelled = f"<{lanes * self.per_word} x {self.element}>"
            return _call(self.intrinsic.format(32 * lanes), total.type, [total], spelled, operands)

        return _in_registers(add, [total, factor, weights], self.most_lanes)


@dataclass(frozen=True)
class _Shorts(_Words):
    """int16 times int8, for processors that cannot add the products of bytes without saturating."""

    most_lanes: int = 0  # Of x86's pmaddwd, or 0 elsewhere.

    def weights(self, packed: Value, part: int) -> Value:
        shorts = _bitcast(packed, Type("int16", 2 * packed.type.lanes))
        return _bitcast((shorts if part else shorts << 8) >> 8, packed.type)

    def add(self, factor: Value, weights: Value, total: Value) -> Value:
        if self.most_lanes:
            return _in_registers(_pmaddwd, [total, factor, weights], self.most_lanes)
        count = 2 * total.type.lanes
        first, second = (
            _bitcast(x, Type("int16", count)).convert("int32") for x in (factor, weights)
        )
        terms = first * second
        return total + (terms.shuffle(range(0, count, 2)) + terms.shuffle(range(1, count, 2)))


def widening(dot: Dot) -> Dot:
    """The product of float32 with the weights that were packed for another dot."""
    return _Widening("float32", "float32", dot.group, dot.group, dot.places)


def bfloat16_dot(target: Target) -> Dot:
    shape = "bfloat16", "float32", 2, 1, (0, 1)
    if target.has("avx512bf16"):
        return _Instruction(*shape, "llvm.x86.avx512bf16.dpbf16ps.{}", "bfloat", 2, 16)
    if target.is_arm and target.has("bf16"):
        return _Instruction(*shape, "llvm.aarch64.neon.bfdot.v4f32.v8bf16", "bfloat", 2)
    return widening(Dot(*shape))


def multiplies_bfloat16(target: Target) -> bool:
    """Whether the processor has an instruction for that."""
    return bfloat16_dot(target).left == "bfloat16"


def rounded_operand(x: Value) -> Value:
    """Round float32 to bfloat16 for a product, which takes subnormal numbers for zero anyway."""
    if not (x.type.lanes >= 8 and cast(Kernel, x.code).target.has("avx512bf16")):
        return x.convert("bfloat16")
    spelled, result = f"<{x.type.lanes} x bfloat>", x.type.of("bfloat16")
    if x.type.lanes > 16:
        half = x.type.lanes // 2
        return _joined(*(rounded_operand(x.shuffle(range(n, n + half))) for n in (0, half)))
    callee = f"{spelled} @llvm.x86.avx512bf16.cvtneps2bf16.{32 * x.type.lanes}"
    x.code.declare(f"{callee}({x.type})")
    return x.code.value(
        result, f"bitcast {spelled} {x.code.assign(f'call {callee}({x})')} to {result}"
    )


def paired(first: Value, second: Value) -> Value:
    """Interleave two vectors of bfloat16 as one of words."""
    lanes = first.type.lanes
    order = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    return _bitcast(_joined(first, second).shuffle(order), Type("int32", lanes))


def int8_dot(target: Target) -> Dot:
    """Its sums are exact. Its left operand is uint8, int8 or int16, as the processor wants it."""
    shape = "int32", 4, 1, (0, 1, 2, 3)
    if target.has("avx512vnni") or target.has("avxvnni"):
        lanes = 16 if target.has("avx512vnni") else 8
        return _Instruction("uint8", *shape, "llvm.x86.avx512.vpdpbusd.{}", "i32", 1, lanes)
    if target.is_arm and target.has("dotprod"):
        return _Instruction("int8", *shape, "llvm.aarch64.neon.sdot.v4i32.v16i8", "i8", 4)
    lanes = 16 if target.has("avx512bw") else 8 if target.has("avx2") else 4 * target.is_x86
    return _Shorts("int16", "int32", 4, 2, (0, 2, 1, 3), lanes)


def _pmaddwd(total: Value, *operands: Value) -> Value:
    lanes = total.type.lanes
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes]
    total += _call(f"llvm.x86.{name}", total.type, [], f"<{2 * lanes} x i16>", operands)
    # This empty assembly keeps LLVM from regrouping the sums, which makes it spill them.
    constraint = "=v,0" if lanes == 16 else "=x,0"
    return total.code.value(
        total.type, f'call {total.type} asm sideeffect "", "{constraint}"({total})'
    )


def _bitcast(value: Value, result: Type) -> Value:
    return value.code.value(result, f"bitcast {value} to {result}")


def _call(
    name: str, result: Type, leading: Sequence[Value], spelled: str, operands: Sequence[Value]
) -> Value:
    """Call an intrinsic that sees the words of `operands` as vectors of another type."""
    code = operands[0].code
    types = [*(str(x.type) for x in leading), *[spelled] * len(operands)]
    code.declare(f"{result} @{name}({', '.join(types)})")
    casts = [f"{spelled} {code.assign(f'bitcast {x} to {spelled}')}" for x in operands]
    return code.value(result, f"call {result} @{name}({', '.join([*map(str, leading), *casts])})")


def _in_registers(function: Callable[..., Value], vectors: Sequence[Value], most: int) -> Value:
    """Apply an instruction that takes from 4 to `most` lanes to vectors of any length."""
    lanes = vectors[0].type.lanes
    if lanes < 4:
        longer = [x.shuffle([lane % lanes for lane in range(4)]) for x in vectors]
        return function(*longer).shuffle(range(lanes))
    if lanes <= most:
        return function(*vectors)
    low, high = (
        _in_registers(
            function, [x.shuffle(range(start, start + lanes // 2)) for x in vectors], most
        )
        for start in (0, lanes // 2)
    )
    return _joined(low, high)


def _joined(low: Value, high: Value) -> Value:
    lanes = 2 * low.type.lanes
    order = low.code.vector("int32", range(lanes))
    return low.code.value(Type(low.type.element, lanes), f"shufflevector {low}, {high}, {order}")
