"""Timing an engine, beside the papers' figures."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dehaze_sdk import machine, probes
from dehaze_sdk.backends import cuda
from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.spec import Size, parse_size


@dataclass(frozen=True)
class Published:
    model: str
    latency_ms: float
    parameters_m: float
    gmacs: float | None
    size: str
    hardware: str


_MIX = ("not stated; its MACs fit 256x256", "not stated; trained on RTX 3090s")
PUBLISHED = (
    Published("rranet", 1000 / 166.11, 0.3, None, "1600x1200", "RTX 2080 Ti; precision not stated"),
    Published("mixdehazenet-s", 14.56, 3.16, 22.06, *_MIX),
    Published("mixdehazenet-b", 28.45, 6.25, 43.61, *_MIX),
    Published("mixdehazenet-l", 56.52, 12.42, 86.7, *_MIX),
)


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p95_ms: float
    p99_ms: float
    fps: float
    runs: int

    @classmethod
    def of(cls, milliseconds: list[float]) -> "Timing":
        median, p95, p99 = map(float, np.percentile(milliseconds, [50, 95, 99]))
        return cls(median, p95, p99, 1000 / median, len(milliseconds))


def measure(call: Callable[[], object], seconds: float, least: int = 5, warm_up: int = 2) -> Timing:
    """Time `call`, which must return only once its work is done."""
    for _ in range(warm_up):
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    return Timing.of(times)


def benchmark(
    engine: DehazeEngine, size: str | Size = "1600x1200", seconds: float = 5
) -> dict[str, Any]:
    """Time `engine.run` on a photo of `size` for about `seconds`. The result is ready for JSON."""
    if not 0 <= seconds < float("inf"):
        raise DehazeError(f"Cannot time for {seconds} seconds. Give a number from 0 up.")
    width, height = parse_size(size)
    frame, spec = probes.sample((width, height)), engine.spec
    on_device: list[float] = []

    def call() -> None:
        engine.run(frame)
        on_device.append(engine.device_ms)

    whole = measure(call, seconds)
    family = spec.model.partition("-")[0]
    result = {
        "model": spec.model,
        "weights": spec.weights,
        "backend": engine.backend,
        "device": engine.device,
        "precision": engine.precision,
        "size": [width, height],
        "network_size": list(spec.thumbnail or spec.working_size(width, height)),
        "parameters": spec.parameters,
        "gmacs": spec.gmacs(width, height),
        "whole_call": asdict(whole),
        "device_only": asdict(Timing.of(on_device[-whole.runs :])),
        "peak_memory_mb": machine.peak_memory_mb(),
        "machine": machine.describe(),
        "published": [asdict(row) for row in PUBLISHED if row.model.startswith(family)],
    }
    if engine.device != "cpu" and engine.backend != "onnxruntime":
        device = cuda.Cuda(int(engine.device.partition(":")[2]))
        _, free, total = device.api.cudaMemGetInfo()
        result["gpu_memory_in_use_mb"] = (total - free) / 1e6
    return result
