"""Running a network's kernels over a frame: the threads, and the gates between passes."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dehaze_sdk.jit import compiler
from dehaze_sdk.jit.arena import Arena, aligned, round_up
from dehaze_sdk.jit.fields import Field, in_order
from dehaze_sdk.jit.kernel import Orders
from dehaze_sdk.jit.plan import Plan
from dehaze_sdk.jit.schedule import schedule
from dehaze_sdk.jit.target import Target
from dehaze_sdk.jit.vectors import LANES

_BANDS = (16, 128)  # the fewest and the most rows in a job
_JOBS = 24  # aimed for, for each thread
_WAKING = 10_000_000  # multiply-accumulates that take as long as handing work to one more thread


@dataclass(frozen=True)
class _Call:
    orders: np.ndarray
    sums: np.ndarray
    pixels: int
    threads: int


class Program:
    """Frames go in and out through `source` and `result`: RGBX bytes. One frame at a time."""

    def __init__(self, output: Field, target: Target, threads: int) -> None:
        self._output, self.target, self._threads = output, target, threads
        self._plans = [Plan(work, target) for work in schedule(output)]
        self.multiple = 2 ** max(plan.work.level for plan in self._plans)  # sides must divide by it
        self._functions = [compiler.compiled(plan) for plan in self._plans]
        scratch = max(plan.layout.scratch_words for plan in self._plans)
        self._scratch = [aligned(scratch) for _ in range(threads)]
        # By process, since a forked child inherits a pool but not its threads.
        self._helpers = functools.cache(lambda _: ThreadPoolExecutor(max(1, threads - 1)))
        self._frame = next(field for field in in_order(output) if field.op == "frame")
        self._arena = Arena(self._plans, (self._frame, output))
        self._size = (0, 0)
        self._calls: list[_Call] = []

    @property
    def source(self) -> np.ndarray:
        return self._arena.picture(self._frame)

    @property
    def result(self) -> np.ndarray:
        return self._arena.picture(self._output)

    def resize(self, width: int, height: int) -> None:
        """Lay the tensors out for this size. Nothing is compiled again."""
        if (width, height) != self._size:
            self._size = (0, 0)  # in case memory runs out
            self._arena.resize(width, height)
            self._calls = [self._call(plan, width, height) for plan in self._plans]
            self._size = width, height

    def _call(self, plan: Plan, width: int, height: int) -> _Call:
        width, height = width >> plan.work.level, height >> plan.work.level
        strips = -(-width // (plan.vectors * LANES))
        rows = int(np.clip(height * strips / (_JOBS * self._threads), *_BANDS))
        band = round_up(rows, plan.rows)
        jobs = strips * -(-height // band)
        sums = aligned(jobs * plan.sum_words).view(np.float32).reshape(jobs, -1)
        orders = Orders(
            0, 0, jobs, strips, band, width, height, plan.constants.ctypes.data, sums.ctypes.data
        )
        tensors = [number for field in plan.layout.tensors for number in self._arena.placed[field]]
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
        self._arena.free()
