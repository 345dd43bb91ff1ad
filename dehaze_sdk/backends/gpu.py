"""Moving frames through a GPU, for any backend that can queue its network on a stream.

The network always reads and writes one fixed pair of buffers, so one recorded CUDA graph serves
every frame of a size. Each call in flight holds a slot, and uploads and downloads on the slot's own
stream, so three threads keep both copy engines and the network busy at once.
"""

import math
import queue
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dehaze_sdk.backends import device_arrays
from dehaze_sdk.backends.base import Backend
from dehaze_sdk.backends.cuda import Cuda
from dehaze_sdk.backends.device_arrays import View
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.spec import BATCH_SIDE, Spec

Shape = tuple[int, ...]


class _Slot(NamedTuple):
    host_in: np.ndarray
    host_out: np.ndarray
    staging: int
    stream: int
    started: Any
    finished: Any


class GpuBackend(Backend):
    def __init__(self, spec: Spec, index: int) -> None:
        self.spec, self.device = spec, f"cuda:{index}"
        cuda = self.cuda = Cuda(index)
        self._release = weakref.finalize(self, cuda.close)
        self._release.atexit = False  # the driver may be gone by then
        self.stream = cuda.stream()
        self._handover = cuda.event()
        self._lock = threading.Lock()
        self._shape: Shape = ()
        self._launch: Callable[[], None] = lambda: None
        self._slots: queue.SimpleQueue[_Slot] = queue.SimpleQueue()
        size = 3 * max(spec.max_pixels, spec.batch * BATCH_SIDE**2)
        # A Jetson's GPU shares the CPU's memory, so it reads and writes the host buffers in place.
        self._mapped = bool(cuda.attribute("Integrated"))
        if self._mapped:
            buffers = cuda.pinned_buffer(size), cuda.pinned_buffer(size)
            self.source, self.target = (
                int(cuda.HostGetDevicePointer(buffer.ctypes.data, 0)) for buffer in buffers
            )
            self._slots.put(_Slot(*buffers, 0, self.stream, cuda.event(), cuda.event()))
            return
        self.depth = 3
        self.source, self.target = cuda.device_buffer(size), cuda.device_buffer(size)
        for _ in range(self.depth):
            host, staging = cuda.pinned_buffer(size), cuda.device_buffer(size)
            self._slots.put(_Slot(host, host, staging, cuda.stream(), cuda.event(), cuda.event()))

    @abstractmethod
    def _record(self, shape: Shape) -> Callable[[], None]:
        """Return a function that queues the network on `stream`, from `source` to `target`."""

    def _prepare(self, shape: Shape) -> None:
        if shape != self._shape:
            self.cuda.StreamSynchronize(self.stream)
            self._shape, self._launch = (), lambda: None  # frees the last graph's memory first
            self._launch = self._record(shape)
            self._shape = shape

    def infer(self, frames: np.ndarray, out: np.ndarray) -> None:
        cuda, size = self.cuda, frames.size
        cuda.select()
        slot = self._slots.get()
        try:
            if self._mapped:
                with self._lock:
                    cuda.StreamSynchronize(self.stream)  # a device frame may still be in there
                    np.copyto(slot.host_in[:size].reshape(frames.shape), frames)
                    self._prepare(frames.shape)
                    self._timed_launch(slot)
                    self._collect(slot, out)
                return
            np.copyto(slot.host_in[:size].reshape(frames.shape), frames)
            cuda.copy(slot.staging, slot.host_in.ctypes.data, size, slot.stream)
            with self._lock:
                self._prepare(frames.shape)
                cuda.order(slot.stream, self.stream, self._handover)
                cuda.copy(self.source, slot.staging, size, self.stream)
                self._timed_launch(slot)
                cuda.copy(slot.staging, self.target, size, self.stream)
                cuda.order(self.stream, slot.stream, self._handover)
            cuda.copy(slot.host_out.ctypes.data, slot.staging, size, slot.stream)
            self._collect(slot, out)
        finally:
            self._slots.put(slot)

    def _timed_launch(self, slot: _Slot) -> None:
        self.cuda.EventRecord(slot.started, self.stream)
        self._launch()
        self.cuda.EventRecord(slot.finished, self.stream)

    def _collect(self, slot: _Slot, out: np.ndarray) -> None:
        self.cuda.StreamSynchronize(slot.stream)
        self.device_ms = self.cuda.EventElapsedTime(slot.started, slot.finished)
        np.copyto(out, slot.host_out[: out.size].reshape(out.shape))

    def infer_device(self, image: Any, out: Any, stream: Any, swap: bool) -> Any:
        """Queue the work between the caller's earlier and later work. The host does not wait."""
        cuda = self.cuda
        cuda.select()
        caller = device_arrays.stream_of(image, stream)
        source = device_arrays.view(image, caller)
        count, height, width, _ = source.shape
        if (
            min(count, height, width) < 1
            or min(height, width) < self.spec.min_side
            or (self.spec.working_size(width, height) != (width, height))
        ):
            raise DehazeError(
                f"This artefact takes CUDA frames from {self.spec.min_side} pixels a side up to "
                f"{'x'.join(map(str, self.spec.max_size or ()))}, but the frame is "
                f"{width}x{height}. Pass a NumPy array, or export with a larger --max-size."
            )
        out = device_arrays.empty_like(image, source, cuda, caller) if out is None else out
        target = device_arrays.view(out, caller) if device_arrays.is_on_device(out) else None
        if target is None or target.shape != source.shape:
            raise DehazeError("out must be a CUDA array of the frame's shape.")
        step = self.batch_for(height, width)
        with self._lock:
            cuda.order(caller, self.stream, self._handover)
            for first in range(0, count, step):
                shape = (min(step, count - first), height, width, 3)
                self._prepare(shape)
                self._transfer(_packed(self.source, shape), _from(source, first), shape, swap)
                self._launch()
                self._transfer(_from(target, first), _packed(self.target, shape), shape, swap)
            cuda.order(self.stream, caller, self._handover)
        return out

    def _transfer(
        self, target: tuple[int, int], source: tuple[int, int], shape: Shape, swap: bool
    ) -> None:
        """Copy between pitched buffers. To swap red and blue, each channel is a one-byte column."""
        rows, width = shape[0] * shape[1], 3 * shape[2]
        if not swap:
            self.cuda.copy_rows(target, source, width, rows, self.stream)
            return
        if not target[1] == source[1] == width:
            raise DehazeError("An RGB CUDA frame must be contiguous. Copy it, or pass BGR.")
        for channel in range(3):
            columns = (target[0] + channel, 3), (source[0] + 2 - channel, 3)
            self.cuda.copy_rows(*columns, 1, math.prod(shape[:3]), self.stream)

    def close(self) -> None:
        self.cuda.select()
        self.cuda.StreamSynchronize(self.stream)
        self._launch = lambda: None
        self._release()


def _packed(address: int, shape: Shape) -> tuple[int, int]:
    return address, 3 * shape[2]


def _from(view: View, frame: int) -> tuple[int, int]:
    return view.address + frame * view.shape[1] * view.pitch, view.pitch
