"""The AVX-512 kernels on any AVX2 CPU, with their own instructions spelled out in plain ones."""

import operator
from contextlib import contextmanager
from functools import reduce
from unittest.mock import patch

from dehaze_sdk.jit import compiler
from dehaze_sdk.jit.target import Target
from dehaze_sdk.jit.vectors import LANES, Code, Value
from dehaze_sdk.jit.words import BF16

FEATURES = ("avx512bf16", "avx512bw", "avx512vnni", "emulated")


def _parts(word, bits, signed):
    mask, sign = 2**bits - 1, 2 ** (bits - 1) * signed
    return [(((word >> at) + sign) & mask) - sign for at in range(0, 32, bits)]


def _dot(total, a, b):
    return reduce(operator.add, map(operator.mul, a, b), total)


def _pick(a, lanes, b):
    result = a.raw
    for lane in range(LANES):
        source = lanes.lane(lane)
        picked = ((source & LANES) > 0).choose(*(v.lane(source % LANES) for v in (b, a)))
        result = a.code.builder.insert_element(result, picked.raw, a.code.raw(lane))
    return Value(a.code, result)


INSTRUCTIONS = {
    "dpbf16ps": lambda total, a, b: _dot(total, BF16.unpack(a), BF16.unpack(b)),
    "vpdpwssd": lambda total, a, b: _dot(total, _parts(a, 16, True), _parts(b, 16, True)),
    "vpdpbusd": lambda total, a, b: _dot(total, _parts(a, 8, False), _parts(b, 8, True)),
    "vpermi2var": _pick,
}


@contextmanager
def avx512():
    """Programs made inside, for a target with `FEATURES`, run here."""
    call, machine = Code.call, compiler._machine

    def spelled_out(code, name, kind, *arguments):
        if "avx512" in name:
            return INSTRUCTIONS[name.split(".")[3]](*arguments)
        return call(code, name, kind, *arguments)

    with (
        patch.object(Code, "call", spelled_out),
        patch.object(compiler, "_machine", lambda _: machine(Target(("avx2", "fma")))),
    ):
        yield
