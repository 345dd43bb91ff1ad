"""CUDA through cuda-bindings, with every return code checked."""

import ctypes
import functools
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from dehaze_sdk.errors import DehazeError, require


def gpu_count() -> int:
    """Ask the driver itself: this needs no package, and costs nothing where there is no GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def require_gpu(index: int, purpose: str) -> None:
    if index >= (count := gpu_count()):
        raise DehazeError(
            f"{purpose} needs CUDA device {index}, and this machine has {count or 'none'}. "
            "Check the driver with nvidia-smi, or run the .onnx on the CPU."
        )


def library() -> Any:
    return require("cuda.bindings.runtime", "cuda")


class Cuda:
    """One device. `cuda.Malloc(n)` calls `cudaMalloc`, raises on failure and returns the value.

    What the lower-case methods create lives until `close`.
    """

    def __init__(self, index: int) -> None:
        self.api = library()
        self.index = index
        self._owned = ExitStack()
        self.select()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        call = functools.partial(self._checked, f"cuda{name}")
        setattr(self, name, call)
        return call

    def _checked(self, name: str, *args: Any) -> Any:
        status, *values = getattr(self.api, name)(*args)
        if int(status):
            raise DehazeError(
                f"{name} failed with {status.name}. Check the GPU's free memory and driver; "
                "`dehaze doctor` tests them."
            )
        return values[0] if values else None

    def select(self) -> None:
        """The current device belongs to the thread, so each call from outside starts here."""
        self.SetDevice(self.index)

    def attribute(self, name: str) -> int:
        key = getattr(self.api.cudaDeviceAttr, f"cudaDevAttr{name}")
        return int(self.DeviceGetAttribute(key, self.index))

    def describe(self) -> str:
        name = self.GetDeviceProperties(self.index).name.split(b"\0")[0].decode()
        major, minor = (self.attribute(f"ComputeCapability{part}") for part in ("Major", "Minor"))
        return f"{name} (sm_{major}{minor})"

    def _own(self, handle: Any, release: Callable[[Any], None]) -> Any:
        self._owned.callback(release, handle)
        return handle

    def stream(self) -> int:
        created = self.StreamCreateWithFlags(self.api.cudaStreamNonBlocking)
        return int(self._own(created, self.StreamDestroy))

    def event(self) -> Any:
        return self._own(self.EventCreate(), self.EventDestroy)

    def device_buffer(self, size: int) -> int:
        return int(self._own(self.Malloc(size), self.Free))

    def pinned_buffer(self, size: int) -> np.ndarray:
        address = int(self._own(self.HostAlloc(size, self.api.cudaHostAllocMapped), self.FreeHost))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        self.MemcpyAsync(target, source, size, self.api.cudaMemcpyKind.cudaMemcpyDefault, stream)

    def copy_rows(
        self, target: tuple[int, int], source: tuple[int, int], width: int, rows: int, stream: int
    ) -> None:
        """`target` and `source` are each an address and the bytes from one row to the next."""
        kind = self.api.cudaMemcpyKind.cudaMemcpyDefault
        self.Memcpy2DAsync(*target, *source, width, rows, kind, stream)

    def order(self, earlier: int, later: int, event: Any) -> None:
        """Make what is queued on `later` from now on wait for what `earlier` holds now."""
        self.EventRecord(event, earlier)
        self.StreamWaitEvent(later, event, 0)

    def close(self) -> None:
        self.select()
        self._owned.close()
