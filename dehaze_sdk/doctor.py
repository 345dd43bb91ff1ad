"""Finding out what runs on this machine, and how to mend what does not."""

from dataclasses import dataclass
from importlib.util import find_spec

from dehaze_sdk import probes
from dehaze_sdk.backends import cuda
from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.errors import DehazeError, last_line
from dehaze_sdk.installs import clashes, installed
from dehaze_sdk.jit import target
from dehaze_sdk.jit.fields import Unsupported
from dehaze_sdk.plans import library


@dataclass(frozen=True)
class Finding:
    subject: str
    state: str  # "ok", "present", "absent" or "broken"
    detail: str


def examine() -> list[Finding]:
    """Run a known frame through each backend that could work here, then the default choice."""
    has_gpu = cuda.gpu_count() > 0
    has_ort = find_spec("onnxruntime") is not None
    no_gpu = None if has_gpu else "no CUDA device"

    def unless(present: object, extra: str) -> str | None:
        return None if present else f"not installed: pip install '.[{extra}]'"

    candidates = (
        ("llvm", "cpu", _without_llvm()),
        ("openvino", "cpu", None),
        ("onnxruntime", "cpu", unless(has_ort, "onnxruntime")),
        ("onnxruntime", "cuda", no_gpu or unless(installed("onnxruntime-gpu"), "onnxruntime-gpu")),
        ("tensorrt", "cuda", no_gpu or unless(library.available(), "tensorrt")),
    )
    findings = [Finding(name, "broken", fix) for name, fix in clashes().items()]
    for backend, device, missing in candidates:
        subject = f"{backend} on {device}"
        findings.append(
            Finding(subject, "absent", missing) if missing else _try(subject, backend, device)
        )
    torch = installed("torch")
    detail = (
        f"torch {torch}; not run, since a .pt2 loads only when named"
        if torch
        else unless(None, "export")
    )
    findings.append(Finding("aoti (.pt2)", "present" if torch else "absent", detail or ""))
    return [*findings, _try("default choice", "auto", "auto")]


def _without_llvm() -> str | None:
    try:
        target.host()
    except Unsupported as error:
        return str(error.args[0])
    return None


def _try(subject: str, backend: str, device: str) -> Finding:
    try:
        with DehazeEngine(backend=backend, device=device) as engine:
            probes.check_reference(engine.run, engine.spec, "The result")
            return Finding(subject, "ok", repr(engine))
    except DehazeError as error:
        return Finding(subject, "broken", str(error))
    except Exception as error:  # a damaged install can raise anything
        return Finding(
            subject, "broken", f"{last_line(error)}. Install it again with --force-reinstall."
        )
