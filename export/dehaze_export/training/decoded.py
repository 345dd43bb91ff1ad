"""Large photos, decoded once and mapped from disk.

Decoding a camera's photo takes longer than a training step, and few fit in memory. A mapped one
costs only the rows of its patch, and every worker shares it.
"""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from dehaze_export.training import scenes
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import atomic
from dehaze_sdk.pairs import Pair

Reader = Callable[[Pair], tuple[np.ndarray, np.ndarray]]
LARGE_PIXELS = 1_000_000
MAX_BYTES = 16 << 30


class Decoded:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / ".decoded-photos"

    def __enter__(self) -> "Decoded":
        self.__exit__()  # a killed run's photos may have changed since it left its copies
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def read(self, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        """Like `pair.read()`, but a large clear photo comes shrunk, as training uses it."""
        path = self.folder / f"{hashlib.sha256(repr(pair).encode()).hexdigest()}.npy"
        if (mapped := _mapped(path)) is not None:
            return mapped
        hazy, clear = pair.read()
        if hazy.size < 3 * LARGE_PIXELS:
            return hazy, clear
        images = [scenes.shrink(clear)] if pair.hazy == pair.clear else [hazy, clear]
        with suppress(OSError, DehazeError):  # without the copy it only takes longer
            if not path.exists() and self._has_room(sum(image.nbytes for image in images)):
                with atomic(path) as scratch:
                    np.save(scratch, images)
        return _mapped(path) or (images[0], images[-1])

    def _has_room(self, size: int) -> bool:
        self.folder.mkdir(parents=True, exist_ok=True)
        used = sum(entry.stat().st_size for entry in os.scandir(self.folder))
        return used + size <= min(MAX_BYTES, (used + shutil.disk_usage(self.folder).free) // 2)


def _mapped(path: Path) -> tuple[np.ndarray, np.ndarray] | None:
    try:
        images = np.load(path, mmap_mode="r")
    except OSError:
        return None
    return images[0], images[-1]
