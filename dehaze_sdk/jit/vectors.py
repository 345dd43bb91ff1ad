"""Writing LLVM code as Python: values with operators, loops, and memory in 32-bit words.

A vector is 16 lanes, which always hold 16 pixels of one row.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Union

from llvmlite import ir

LANES = 16
INDEX, INT, FLOAT, POINTER = ir.IntType(64), ir.IntType(32), ir.FloatType(), ir.PointerType()
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)

Operand = Union["Value", float]
Index = Union["Value", int]


def _binary(integer: str, floating: str = "") -> Any:
    def operator(a: "Value", b: Operand) -> "Value":
        builder, operands = a.code.builder, (a.raw, a.like(b).raw)
        if a.is_float:  # "contract" lets a product and a sum become one instruction
            return Value(a.code, getattr(builder, floating)(*operands, flags=("contract",)))
        return Value(a.code, getattr(builder, integer)(*operands))

    return operator


def _comparison(sign: str) -> Any:
    def operator(a: "Value", b: Operand) -> "Value":
        compare = a.code.builder.fcmp_ordered if a.is_float else a.code.builder.icmp_signed
        return Value(a.code, compare(sign, a.raw, a.like(b).raw))

    return operator


class Value:
    """A number or a vector in the code being written. `//`, `%` and `>>` are unsigned."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw

    __add__ = __radd__ = _binary("add", "fadd")
    __sub__ = _binary("sub", "fsub")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __truediv__ = _binary("", "fdiv")
    __floordiv__ = _binary("udiv")
    __mod__ = _binary("urem")
    __and__ = _binary("and_")
    __or__ = _binary("or_")
    __lshift__ = _binary("shl")
    __rshift__ = _binary("lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")

    def __rsub__(self, other: Operand) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> "Value":
        return self.like(other) / self

    @property
    def is_float(self) -> bool:
        return self.raw.type in (FLOAT, FLOATS)

    def like(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else self.code.constant(other, self.raw.type)

    def choose(self, yes: "Value", no: Operand) -> "Value":
        return Value(self.code, self.code.builder.select(self.raw, yes.raw, yes.like(no).raw))

    def at_least(self, other: Operand) -> "Value":
        return (self > other).choose(self, other)

    def at_most(self, other: Operand) -> "Value":
        return (self < other).choose(self, other)

    def bits_as(self, kind: ir.Type) -> "Value":
        return Value(self.code, self.code.builder.bitcast(self.raw, kind))

    def to_floats(self) -> "Value":
        return Value(self.code, self.code.builder.sitofp(self.raw, FLOATS))

    def lane(self, index: Index) -> "Value":
        return Value(self.code, self.code.builder.extract_element(self.raw, self.code.raw(index)))

    def to_index(self) -> "Value":
        return Value(self.code, self.code.builder.sext(self.raw, INDEX))

    def spread(self) -> "Value":
        """Copy a number to every lane."""
        builder = self.code.builder
        raw = builder.trunc(self.raw, INT) if self.raw.type == INDEX else self.raw
        first = builder.insert_element(ir.VectorType(raw.type, LANES)(None), raw, INT(0))
        return self.code.shuffle([Value(self.code, first)], [0] * LANES)


class Memory:
    """An address. Adding to it counts 32-bit words."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw

    def __add__(self, words: Index) -> "Memory":
        offset = [self.code.raw(words)]
        return Memory(self.code, self.code.builder.gep(self.raw, offset, source_etype=INT))

    def load(self, kind: ir.Type = FLOATS) -> Value:
        return Value(self.code, self.code.builder.load(self.raw, align=4, typ=kind))

    def spread(self, kind: ir.Type = FLOAT) -> Value:
        return self.load(kind).spread()

    def store(self, value: Value) -> None:
        self.code.builder.store(value.raw, self.raw, align=4)

    def prefetch(self) -> None:
        """Start reading into the second-level cache. Any address is safe."""
        hints = [self.code.constant(n, INT) for n in (0, 2, 1)]
        self.code.call("llvm.prefetch.p0", ir.VoidType(), Value(self.code, self.raw), *hints)

    def follow(self) -> "Memory":
        return Memory(self.code, self.load(POINTER).raw)

    def count(self) -> Value:
        """Add one to the 64-bit number here, for all threads to see, and return what it was."""
        return Value(self.code, self.code.builder.atomic_rmw("add", self.raw, INDEX(1), "acq_rel"))

    def counted(self) -> Value:
        return Value(self.code, self.code.builder.load_atomic(self.raw, "acquire", 8, typ=INDEX))

    def unless(self, condition: Value, other: "Memory") -> "Memory":
        return Memory(self.code, self.code.builder.select(condition.raw, other.raw, self.raw))


class Code:
    """One function of `arity` addresses that returns a number."""

    def __init__(self, name: str, arity: int) -> None:
        self.module = ir.Module()
        function = ir.Function(self.module, ir.FunctionType(INDEX, [POINTER] * arity), name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Memory(self, argument) for argument in function.args]

    def raw(self, index: Index) -> Any:
        return index.raw if isinstance(index, Value) else INDEX(int(index))

    def constant(self, value: Any, kind: ir.Type = FLOATS) -> Value:
        if isinstance(kind, ir.VectorType) and not isinstance(value, list):
            value = [float(value) if kind == FLOATS else value] * kind.count
        return Value(self, kind(value))

    def call(self, name: str, kind: ir.Type, *arguments: Value) -> Value:
        signature = ir.FunctionType(kind, [argument.raw.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return Value(self, self.builder.call(function, [argument.raw for argument in arguments]))

    def shuffle(self, vectors: Sequence[Value], lanes: Sequence[int]) -> Value:
        """Pick lanes, counted through all of `vectors`."""
        used = sorted({lane // LANES for lane in lanes})
        result, mask = vectors[used[0]].raw, [lane % LANES for lane in lanes]
        for source in used[1:] or used:
            mask = [
                LANES + lane % LANES if lane // LANES == source != used[0] else kept
                for lane, kept in zip(lanes, mask, strict=True)
            ]
            result = self.builder.shuffle_vector(result, vectors[source].raw, INTS(mask))
            mask = list(range(LANES))
        return Value(self, result)

    def range(
        self, start: Index, stop: Index, step: int = 1, carry: list[Value] | None = None
    ) -> Iterator[Value]:
        """Write a loop, which must run at least once. Assign to the items of `carry` inside it."""
        builder, carry = self.builder, [] if carry is None else carry
        before, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        firsts = [self.raw(start), *(value.raw for value in carry)]
        phis = [builder.phi(first.type) for first in firsts]
        index, *carry[:] = (Value(self, phi) for phi in phis)
        yield index
        following = index + step
        for phi, first, value in zip(phis, firsts, [following, *carry], strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(value.raw, builder.block)
        after = builder.append_basic_block()
        builder.cbranch((following < stop).raw, body, after)
        builder.position_at_end(after)

    @contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.raw):
            yield

    def finish(self, result: int) -> None:
        self.builder.ret(INDEX(result))
