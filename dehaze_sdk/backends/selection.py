"""Choosing the backend for an artefact. Only "auto" chooses; anything named is met or raises."""

import re
from contextlib import suppress

from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends import cuda, openvino
from dehaze_sdk.backends.base import Backend
from dehaze_sdk.errors import DehazeError, check_choice
from dehaze_sdk.installs import installed
from dehaze_sdk.jit import target
from dehaze_sdk.jit.fields import Unsupported
from dehaze_sdk.plans import library

BACKENDS = ("auto", "tensorrt", "onnxruntime", "llvm", "openvino", "aoti")
PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int16", "int8")
_RUNS = {
    "plan": ("tensorrt",),
    "pt2": ("aoti",),
    "onnx": ("tensorrt", "onnxruntime", "llvm", "openvino"),
}


def open_backend(artefact: Artefact, backend: str, device: str, precision: str) -> Backend:
    check_choice("backend", backend, BACKENDS)
    check_choice("precision", precision, PRECISIONS)
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", str(device)):
        raise DehazeError(f"{device!r} is not a known device. Choose from auto, cpu, cuda, cuda:N.")
    if backend not in ("auto", *_RUNS[artefact.kind]):
        raise DehazeError(
            f"{backend} cannot run {artefact.path.name}. Use {' or '.join(_RUNS[artefact.kind])}."
        )
    device = str(device)
    kind, _, number = device.partition(":")
    index = int(number or 0)
    if kind == "cuda":
        cuda.require_gpu(index, f'device="{device}"')
    if artefact.kind != "onnx":
        return _open_compiled(artefact, device, index, precision)
    if precision == "int8" and artefact.spec.precision != "int8":
        if artefact.int8 is None:
            raise DehazeError(
                f"{artefact.path.name} is not quantised. Create one that is with "
                "dehaze-export --precision int8."
            )
        artefact = Artefact.open(artefact.int8)
    if backend == "auto":
        backend = _best_on_gpu(device, precision)
    if (backend, kind) in (("llvm", "cuda"), ("openvino", "cuda"), ("tensorrt", "cpu")):
        raise DehazeError(f'{backend} does not run on {device} here. Use device="auto".')
    if backend == "tensorrt":
        from dehaze_sdk.backends.plan_cache import open_cached

        return open_cached(artefact, index, precision)
    if backend == "onnxruntime":
        from dehaze_sdk.backends.onnxruntime import OnnxRuntimeBackend

        on_gpu = device != "cpu" and (device != "auto" or _has_onnxruntime_gpu())
        return OnnxRuntimeBackend(artefact, index if on_gpu else None, precision)
    if backend == "llvm":
        return _open_llvm(artefact, precision)
    if backend == "auto" and not artefact.spec.thumbnail:
        # OpenVINO runs what our kernels cannot, or says why not. It has no INT16 to try.
        with suppress(Unsupported if precision == "int16" else DehazeError):
            # Our kernels have no use for AMX, which multiplies BF16 and INT8 far faster.
            if precision == "fp32" or not target.host().has_amx:
                return _open_llvm(artefact, precision)
    return openvino.OpenVinoBackend(artefact, precision)


def _open_llvm(artefact: Artefact, precision: str) -> Backend:
    from dehaze_sdk.backends.llvm import LlvmBackend

    return LlvmBackend(artefact, precision)


def _has_onnxruntime_gpu() -> bool:
    return bool(cuda.gpu_count() and installed("onnxruntime-gpu"))


def _best_on_gpu(device: str, precision: str) -> str:
    """Return "auto" where the choice falls to the CPU."""
    if device != "cpu" and precision not in ("bf16", "int16") and cuda.gpu_count():
        if library.available():
            return "tensorrt"
        if _has_onnxruntime_gpu():
            return "onnxruntime"
    if device.startswith("cuda"):
        raise DehazeError(
            "There is a GPU, but no library that runs ONNX on it in this precision. "
            "In your dehaze-sdk checkout, run: pip install '.[tensorrt]'"
        )
    return "auto"


def _open_compiled(artefact: Artefact, device: str, index: int, precision: str) -> Backend:
    from dehaze_sdk.backends import aoti, tensorrt

    spec = artefact.spec
    home = "cpu" if spec.built_with.endswith("for cpu") else "cuda"
    if device != "auto" and not device.startswith(home):
        raise DehazeError(f"{artefact.path} was built for {home}. On {device}, use the .onnx.")
    if precision not in ("auto", spec.precision):
        raise DehazeError(
            f"{artefact.path} was built in {spec.precision}. "
            f"Export it again with --precision {precision}."
        )
    if artefact.kind == "plan":
        return tensorrt.TensorRtBackend(artefact, index)
    return aoti.AotiCpuBackend(artefact) if home == "cpu" else aoti.AotiCudaBackend(artefact, index)
