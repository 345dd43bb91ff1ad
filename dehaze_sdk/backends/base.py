"""What the engine asks of a backend."""

import threading
import time
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.spec import BATCH_SIDE, Spec


class Backend(ABC):
    name: str
    device: str
    precision: str
    spec: Spec
    depth = 1  # how many calls can overlap
    gives_maps = False  # True where only the graph from thumbnail to maps was loaded
    device_ms = 0.0

    @abstractmethod
    def infer(self, frames: np.ndarray, out: np.ndarray) -> None:
        """Run uint8 BGR (N, H, W, 3) into `out`, which may be `frames`. Safe from any thread."""

    @abstractmethod
    def close(self) -> None: ...

    def infer_maps(self, thumbnail: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def infer_device(self, image: Any, out: Any, stream: Any, swap: bool) -> Any:
        raise DehazeError(
            f"The frame is on a GPU, but {self.name} on {self.device} takes host frames. "
            "Copy it to a NumPy array, or open a .plan or a CUDA .pt2."
        )

    def batch_for(self, height: int, width: int) -> int:
        """How many frames of this size one call can take."""
        limits = self.spec.max_size or (BATCH_SIDE, BATCH_SIDE)
        fits = all(
            self.spec.min_side <= side <= min(BATCH_SIDE, limit)
            for side, limit in zip((width, height), limits, strict=True)
        )
        return self.spec.batch if fits else 1


class HostBackend(Backend):
    """A library that takes and returns NumPy arrays, one call at a time."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._lock = threading.Lock()

    @abstractmethod
    def _execute(self, tensor: np.ndarray) -> np.ndarray:
        """The result need only last until the next call."""

    def _timed(self, tensor: np.ndarray) -> np.ndarray:
        start = time.perf_counter()
        result = self._execute(tensor)
        self.device_ms = 1000 * (time.perf_counter() - start)
        return result

    def infer(self, frames: np.ndarray, out: np.ndarray) -> None:
        with self._lock:
            np.copyto(out, self._timed(np.ascontiguousarray(frames)))

    def infer_maps(self, thumbnail: np.ndarray) -> np.ndarray:
        """Take a thumbnail's BGR planes and return BGR maps. Inside the graph both are RGB."""
        planes = np.ascontiguousarray(thumbnail[::-1])
        with self._lock:
            return self._timed(planes[None])[0, [2, 1, 0, 5, 4, 3]]
