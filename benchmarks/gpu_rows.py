"""One step of benchmarks/gpu.py. It takes a JSON request and prints a JSON answer."""

import json
import sys
import time
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from benchmarks import common
from benchmarks.floors import least_gb
from dehaze_export import export
from dehaze_export.formats.onnx import convert
from dehaze_export.framing import Framed, describe
from dehaze_export.models import Network
from dehaze_export.options import ExportOptions
from dehaze_export.stages import load_network
from dehaze_sdk import DehazeEngine, probes
from dehaze_sdk.benchmark import measure
from dehaze_sdk.metrics import psnr
from dehaze_sdk.spec import parse_size

_SUFFIXES = {"aoti": "pt2", "tensorrt": "plan", "onnxruntime": "onnx"}


def _device_ms(call: Callable[[], object], device: str) -> float:
    """Calls are queued back to back, and the clock stops once the device has finished."""
    burst = 10 if device == "cuda" else 1

    def synchronised() -> None:
        for _ in range(burst):
            call()
        if device == "cuda":
            torch.cuda.synchronize()

    return measure(synchronised, 0.3, 3).median_ms / burst


def _half(device: str) -> torch.dtype:
    return torch.float16 if device == "cuda" else torch.float32


def ceilings(job: Any) -> dict[str, float]:
    side = 8192 if job.device == "cuda" else 512
    a, b = torch.randn(2, side, side, device=job.device, dtype=_half(job.device))
    rate = side**3 / _device_ms(lambda: a @ b, job.device) / 1e6
    return {
        "gmac_per_s": rate,
        "gb_per_s": 2 * a.nbytes / _device_ms(lambda: a.copy_(b), job.device) / 1e6,
    }


def _network(job: Any) -> Network:
    return load_network(job.model, ExportOptions(**common.weights_for(job.model)))[0]


def _artefact(job: Any) -> Path:
    return Path(job.folder, f"{job.model}-{job.size}", job.row, f"{job.model}.{_SUFFIXES[job.row]}")


def _in_torch(job: Any, row: str) -> Callable[[Tensor], Tensor]:
    """The training form, or for torch.compile the fused one with none of our kernels."""
    network = _network(job)
    dtype = torch.float32 if row == "eager fp32" else _half(job.device)
    framed = Framed(network, dtype)
    if row != "torch.compile":
        framed.fused = network.to(dtype)
    layout = torch.contiguous_format if row == "eager fp32" else torch.channels_last
    framed.to(job.device, memory_format=layout)  # type: ignore[call-overload]
    return torch.compile(framed, mode="reduce-overhead") if row == "torch.compile" else framed


def _frame(job: Any) -> Tensor:
    return torch.tensor(probes.sample(parse_size(job.size)), device=job.device)[None]


def build(job: Any) -> dict[str, Any]:
    start, notes = time.monotonic(), list[str]()
    if job.row == "torch.compile":  # fills the compiler's cache for the timed process
        _in_torch(job, job.row)(_frame(job))
    elif job.row == "onnxruntime":  # export's own checks would need OpenVINO
        framed, path = Framed(network := _network(job)), _artefact(job)
        path.parent.mkdir(parents=True)
        path.write_bytes(
            convert(framed, describe(network, framed, "benchmark")).SerializeToString()
        )
    else:
        export(
            job.model,
            formats=[_SUFFIXES[job.row]],
            size=job.size,
            output_dir=_artefact(job).parent,
            say=notes.append,
            **common.weights_for(job.model),
        )
    return {"seconds": time.monotonic() - start, "kernels": [n for n in notes if "Triton" in n]}


def time_row(job: Any) -> dict[str, Any]:
    size, frames = parse_size(job.size), _frame(job)
    frame = frames[0].cpu().numpy()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = _in_torch(job, "eager fp32")(frames)[0].cpu().numpy()
    answer: dict[str, Any] = {}
    if job.row in _SUFFIXES:
        engine = DehazeEngine(_artefact(job), backend=job.row, device=job.device)
        result = engine.run(frame)
        on_device = job.device == "cuda" and job.row != "onnxruntime"
        source, out = (frames[0], frames[0].clone()) if on_device else (frame, frame.copy())
        answer["device_ms"] = _device_ms(lambda: engine.run(source, out=out), job.device)
        answer["host_ms"] = measure(lambda: engine.run(frame), 0.3, 3).median_ms
        stream = measure(lambda: sum(1 for _ in engine.map(repeat(frame, 30))), 0.3, 1, 1)
        answer["map_fps"] = 30 * stream.fps
        if job.row == "aoti":
            with torch.profiler.profile() as profile:
                _device_ms(lambda: engine.run(source, out=out), job.device)
            table = profile.key_averages().table(
                sort_by=f"self_{job.device}_time_total", row_limit=25
            )
            Path(job.profile).write_text(table)
    else:
        module = _in_torch(job, job.row)
        result = module(frames)[0].cpu().numpy()
        answer["device_ms"] = _device_ms(lambda: module(frames), job.device)
    network = _network(job)
    gmacs = describe(network, Framed(network), "").gmacs(*size)
    return answer | {
        "db_from_fp32": psnr(result, expected),
        "gmacs": gmacs,
        "least_gb": least_gb(job.model, size),
    }


if __name__ == "__main__":
    request = SimpleNamespace(**json.loads(sys.argv[1]))
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    print(
        json.dumps(
            {"ceilings": ceilings, "build": build, "time": time_row}[request.action](request)
        )
    )
