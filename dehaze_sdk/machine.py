"""What a measurement was taken on."""

import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from dehaze_sdk import __version__
from dehaze_sdk.backends import cuda
from dehaze_sdk.concurrency import cores
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.installs import installed

_PACKAGES = (
    *(
        "numpy",
        "numba",
        "llvmlite",
        "openvino",
        "onnxruntime",
        "onnxruntime-gpu",
        "tensorrt",
        "tensorrt-rtx",
    ),
    *("cuda-bindings", "torch", "triton", "pillow", "av"),
)


def gpus() -> list[str]:
    try:
        return [cuda.Cuda(index).describe() for index in range(cuda.gpu_count())]
    except DehazeError:
        return ["a CUDA device (install cuda-bindings to name it)"] * cuda.gpu_count()


def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", listing.read_text() if listing.exists() else "")
    return found[1] if found else platform.processor() or platform.machine()


def describe() -> dict[str, object]:
    return {
        "cpu": _cpu_name(),
        "cores": cores(),
        "gpus": gpus(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {
            "python": platform.python_version(),
            "dehaze-sdk": __version__,
            **{name: version for name in _PACKAGES if (version := installed(name))},
        },
        **jetson_state(),
    }


def jetson_state(root: Path = Path("/")) -> dict[str, object]:
    """The power mode and clocks, where the board exposes them."""
    state: dict[str, object] = {}
    if shutil.which("nvpmodel"):
        printed = subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, check=False)
        if found := re.search(r"Power Mode: *(.+)", printed.stdout):
            state["power_mode"] = found[1].strip()
    for name, pattern, per_mhz in (
        ("gpu_mhz", "sys/class/devfreq/*gpu*/cur_freq", 10**6),
        ("cpu_mhz", "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", 10**3),
    ):
        if path := next(root.glob(pattern), None):
            state[name] = int(path.read_text()) // per_mhz
    return state


def peak_memory_mb() -> float:
    """The most that this process has held."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e6
    if sys.platform == "linux":  # getrusage would count the parent's peak too
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
