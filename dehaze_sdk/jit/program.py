"""Running a network's kernels over a frame: memory, threads, and the gates between passes."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dehaze_sdk.jit import compiler
from dehaze_sdk.jit.fields import Field
from dehaze_sdk.jit.kernel import Orders
from dehaze_sdk.jit.layout import Placed, words_for
from dehaze_sdk.jit.plan import Plan
from dehaze_sdk.jit.schedule import schedule
from dehaze_sdk.jit.target import Target
from dehaze_sdk.jit.vectors import LANES

_BLOCK = (128, 16)  # tensors are rounded up to this, so that no step needs a mask to store
_BANDS = (16, 128)  # the fewest and the most rows in a job
_JOBS = 24  # aimed for, for each thread
_WAKING = 10_000_000  # multiply-accumulates that take as long as handing work to one more thread


def _aligned(words: int) -> np.ndarray:
    spare = np.empty(words + LANES, np.uint32)
    return spare[-spare.ctypes.data // 4 % LANES :][:words]


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(frozen=True)
class _Call:
    orders: np.ndarray
    sums: np.ndarray
    pixels: int
    threads: int


class Program:
    """Frames go in and out through `source` and `result`: RGBX bytes. One frame at a time."""

    source: np.ndarray
    result: np.ndarray

    def __init__(self, output: Field, target: Target, threads: int) -> None:
        self._output, self.target, self._threads = output, target, threads
        self._plans = [Plan(work, target) for work in schedule(output)]
        self.multiple = 2 ** max(plan.work.level for plan in self._plans)  # sides must divide by it
        self._functions = [compiler.compiled(plan) for plan in self._plans]
        scratch = max(plan.layout.scratch_words for plan in self._plans)
        self._scratch = [_aligned(scratch) for _ in range(threads)]
        # By process, since a forked child inherits a pool but not its threads.
        self._helpers = functools.cache(lambda _: ThreadPoolExecutor(max(1, threads - 1)))
        self._arena = _aligned(0)
        self._size = (0, 0)
        self._calls: list[_Call] = []

    def resize(self, width: int, height: int) -> None:
        """Lay the tensors out for this size. Nothing is compiled again."""
        if (width, height) == self._size:
            return
        self._size = (0, 0)
        shapes = {
            field: self._shape(field, width, height)
            for plan in self._plans
            for field in plan.layout.tensors
        }
        starts, total = self._share_memory({field: words for field, (_, words) in shapes.items()})
        if total > len(self._arena):
            self._arena = self.source = self.result = _aligned(0)  # free the old one first
            self._arena = _aligned(total)
        base = self._arena.ctypes.data
        placed = {f: shapes[f][0]._replace(address=base + 4 * start) for f, start in starts.items()}

        def view(field: Field) -> np.ndarray:
            words = self._arena[starts[field] :][: height * placed[field].row_words]
            return words.view(np.uint8).reshape(height, -1, 4)[:, :width]

        self.source = view(next(field for field in placed if field.op == "frame"))
        self.result = view(self._output)
        self._calls = [self._call(plan, width, height, placed) for plan in self._plans]
        self._size = width, height

    def _shape(self, field: Field, width: int, height: int) -> tuple[Placed, int]:
        """Return a tensor's place, short of its address, and the words that it takes."""
        width, height = width >> field.level, height >> field.level
        across, down = _round_up(width, _BLOCK[0]), _round_up(height, _BLOCK[1])
        if field.op == "frame" or field is self._output:
            return Placed(0, LANES, across, width, height), across * down
        row = words_for((field,), self.target).count(field.channels) * LANES
        column = row * down + LANES  # one vector more spreads the columns over the cache
        return Placed(0, column, row, width, height), column * across // LANES

    def _share_memory(self, sizes: dict[Field, int]) -> tuple[dict[Field, int], int]:
        """Give each tensor, largest first, the lowest gap that is free for all of its life."""
        lives: dict[Field, list[int]] = {field: [] for field in sizes}
        for number, plan in enumerate(self._plans):
            for field in plan.layout.tensors:
                lives[field].append(number)
        starts: dict[Field, int] = {}
        for field in sorted(sizes, key=lambda field: -sizes[field]):
            first, last, start = lives[field][0], lives[field][-1], 0
            rivals = [f for f in starts if lives[f][0] <= last and lives[f][-1] >= first]
            for rival in sorted(rivals, key=starts.__getitem__):
                if starts[rival] < start + sizes[field]:
                    start = max(start, starts[rival] + sizes[rival])
            starts[field] = start
        return starts, max(starts[field] + sizes[field] for field in sizes)

    def _call(self, plan: Plan, width: int, height: int, placed: dict[Field, Placed]) -> _Call:
        width, height = width >> plan.work.level, height >> plan.work.level
        strips = -(-width // (plan.vectors * LANES))
        band = _round_up(
            int(np.clip(height * strips / (_JOBS * self._threads), *_BANDS)), plan.rows
        )
        jobs = strips * -(-height // band)
        sums = _aligned(jobs * plan.sum_words).view(np.float32).reshape(jobs, -1)
        orders = Orders(
            0, 0, jobs, strips, band, width, height, plan.constants.ctypes.data, sums.ctypes.data
        )
        tensors = [number for field in plan.layout.tensors for number in placed[field]]
        # Work / n + n * waking is least at this n, which spares a small frame a server's cores.
        threads = min(jobs, round(math.sqrt(plan.cost * width * height / _WAKING)))
        return _Call(np.array([*orders, *tensors], np.int64), sums, width * height, threads)

    def run(self) -> None:
        known: dict[str, np.ndarray] = {}
        for plan, function, call in zip(self._plans, self._functions, self._calls, strict=True):
            for field, at in plan.offsets.items():
                if field.op == "uniform":
                    values = plan.constants[at : at + field.channels].view(np.float32)
                    values[:] = field.detail.value(known).ravel()
            call.sums.fill(0)
            self._share_out(function, call)
            if plan.sum_words:
                totals = call.sums.sum(0).reshape(-1, LANES).sum(1) / np.float32(call.pixels)
                for field, at in plan.offsets.items():
                    if field.op == "mean":
                        mean = totals[at // LANES :][: field.channels]
                        known[field.detail] = mean.reshape(1, -1, 1, 1)

    def _share_out(self, function: compiler.Function, call: _Call) -> None:
        """Each call has its own counters, so a helper that wakes late finds no job, and leaves."""
        orders = call.orders.copy()

        def work(scratch: np.ndarray) -> int:
            return function(orders.ctypes.data, scratch.ctypes.data)

        helping = []
        try:
            with suppress(RuntimeError):  # a closing interpreter starts no more work on threads
                for scratch in self._scratch[1 : call.threads]:
                    helping.append(self._helpers(os.getpid()).submit(work, scratch))
            while not work(self._scratch[0]):
                wait(helping, timeout=0.002)
        except BaseException:  # after Ctrl-C, no helper may be left writing to memory
            wait(helping)
            raise

    def close(self) -> None:
        self._helpers(os.getpid()).shutdown()
        self._size, self._calls = (0, 0), []
        self._arena = self.source = self.result = _aligned(0)
