"""A .pt2 package: the fused module compiled by AOTInductor, for the GPU here or else the CPU."""

import importlib.util
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch.export import Dim, ExportedProgram

from dehaze_export.framing import Framed
from dehaze_export.models import Network
from dehaze_sdk import probes
from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.errors import DehazeError, last_line
from dehaze_sdk.metrics import psnr
from dehaze_sdk.spec import Size, Spec

_KERNEL_DB = 50  # a build with our kernels must be this close to the one without


def default_precision() -> str:
    return "fp16" if torch.cuda.is_available() else "fp32"


def capture(framed: Framed, size: Size) -> ExportedProgram:
    """Trace for any batch and size. Kernels are tuned for frames of `size`."""
    device = framed.device
    # The compiler takes shortcuts for a batch of one, or for sides that need no padding, and they
    # are wrong for other frames. So the example is the general case.
    example = torch.zeros(2, size[1] | 1, size[0] | 1, 3, dtype=torch.uint8, device=device)
    free = dict.fromkeys(range(3), Dim.DYNAMIC)
    return torch.export.export(framed, (example,), dynamic_shapes=[free])


def write(network: Network, spec: Spec, size: Size, path: Path, say: Callable[[str], None]) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    spec = replace(spec, built_with=f"torch {torch.__version__} for {device}")

    def prepared() -> Framed:
        framed = Framed(network, torch.float16 if spec.precision == "fp16" else torch.float32)
        return framed.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    _compile(prepared(), spec, size, path)
    if device == "cuda" and importlib.util.find_spec("triton"):
        from dehaze_export import kernels

        candidate, framed = path.with_name("triton.pt2"), prepared()
        try:
            if (fused := kernels.install(framed.fused)) is None:
                return
            framed.fused = fused
            _compile(framed, spec, size, candidate)
            say(f"Triton kernels: {keep_if_better(candidate, path, size)}")
        except Exception as error:  # a kernel that this GPU cannot take must not lose the export
            say(f"Triton kernels: not used ({last_line(error)})")


def keep_if_better(candidate: Path, best: Path, size: Size) -> str:
    """Move `candidate` over `best` if it gives the same frames sooner. Return the verdict."""
    frames = [*probes.frames().values(), probes.sample(size)]
    results, times = [], []
    for path in (best, candidate):
        with DehazeEngine(path) as engine:
            results.append([engine.run(frame) for frame in frames])
            times.append(min(_device_ms(engine, frames[-1]) for _ in range(20)))
    agreement = min(map(psnr, *results))
    if agreement < _KERNEL_DB:
        return f"not used ({agreement:.1f} dB from the compiler's)"
    if times[1] < times[0]:
        candidate.replace(best)
    verdict = "used" if times[1] < times[0] else "not used"
    return f"{verdict} ({times[1]:.2f} ms against {times[0]:.2f})"


def _device_ms(engine: DehazeEngine, frame: object) -> float:
    engine.run(frame)
    return engine.device_ms


def _compile(framed: Framed, spec: Spec, size: Size, path: Path) -> None:
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            program = capture(framed, size)
            torch._inductor.aoti_compile_and_package(program, package_path=str(path))
    except (RuntimeError, OSError) as error:
        raise DehazeError(
            f"AOTInductor could not compile {spec.model} ({last_line(error)}). "
            "It needs a C++ compiler, and on a GPU the CUDA toolkit."
        ) from error
    with zipfile.ZipFile(path, "a") as package:
        root = package.namelist()[0].partition("/")[0]
        package.writestr(f"{root}/extra/dehaze.json", spec.to_json())
