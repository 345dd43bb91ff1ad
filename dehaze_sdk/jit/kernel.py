"""Writing a pass's function: threads take jobs from a counter, and a job is part of a strip."""

from collections.abc import Iterable
from typing import NamedTuple

from llvmlite import ir

from dehaze_sdk.jit.convolutions import Stepwise
from dehaze_sdk.jit.layout import Placed, Scope, Spot, Tensor
from dehaze_sdk.jit.plan import Plan
from dehaze_sdk.jit.pointwise import SpotWriter
from dehaze_sdk.jit.vectors import INDEX, INTS, LANES, Code, Index, Memory, Value

_SPINS = 20_000  # a third of a millisecond or so


class Orders(NamedTuple):
    """What one call is to do, as 64-bit numbers. A `Placed` for each tensor follows."""

    taken: int
    done: int
    jobs: int
    strips: int
    band: int  # the rows of one job
    width: int
    height: int
    constants: int
    sums: int  # each job adds to sums of its own, so a mean is the same whoever did which


def write(plan: Plan, name: str) -> str:
    """The function takes orders and scratch. It returns 1 if it saw every job done, else 0."""
    code = Code(name, 2)
    orders, scratch = code.arguments
    at = {field: orders + 2 * number for number, field in enumerate(Orders._fields)}
    jobs, strips, band, width, height = (at[field].load(INDEX) for field in Orders._fields[2:7])
    tensors = {
        field: Tensor(orders + 2 * (len(Orders._fields) + number * len(Placed._fields)))
        for number, field in enumerate(plan.layout.tensors)
    }
    scope = Scope(code, plan.target, at["constants"].follow(), scratch, tensors)
    for _ in code.range(0, jobs + 1):
        job = at["taken"].count()
        with code.only_if(job >= jobs):
            # Sleeping and waking would cost more than the last job of another thread.
            for _ in code.range(0, _SPINS):
                with code.only_if(at["done"].counted() >= jobs):
                    code.finish(1)
                code.call("llvm.x86.sse2.pause", ir.VoidType())
            code.finish(0)
        sums = at["sums"].follow() + job * plan.sum_words
        top, column = job // strips * band, job % strips * plan.vectors
        for row in code.range(top, (top + band).at_most(height), plan.rows):
            for window, stride in plan.windows:
                window.slide(scope, row * stride, column * stride, row <= top)
            for layer in plan.convolutions.values():
                if isinstance(layer, Stepwise):
                    layer.run(scope, row, column)
            _write_step(plan, scope, row, column, (width, height), sums)
        at["done"].count()
    code.finish(0)
    return str(code.module)


def _write_step(
    plan: Plan, scope: Scope, top: Value, column: Value, size: tuple[Value, Value], sums: Memory
) -> None:
    code, (width, height) = scope.code, size
    across = min(plan.target.spots, plan.vectors)
    together = plan.target.spots // across
    lanes = code.constant(list(range(LANES)), INTS)
    for first in code.range(top, (top + plan.rows).at_most(height), together):
        rows = [first + down for down in range(together)]
        lefts: Iterable[Index] = [0]
        if across < plan.vectors:  # the last strip can reach past the frame
            stop = ((width + (LANES - 1)) // LANES - column).at_most(plan.vectors)
            lefts = code.range(0, stop, across)
        for left in lefts:
            places = [left + n for n in range(across)]
            spots = [Spot(row, column + place, place) for row in rows for place in places]
            inside = [
                lanes < (spot.row < height).choose(width - spot.column * LANES, 0).spread()
                for spot in spots
            ]
            SpotWriter(plan, scope, spots, inside, sums).write()
