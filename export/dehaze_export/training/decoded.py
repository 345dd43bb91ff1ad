"""Large photos, decoded once and mapped from disk.

Decoding a camera's photo takes longer than a training step, and few fit in memory. A mapped one
costs only the rows of its patch, and every worker shares it.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
    def __init__(self, folder: Path) -> None:
        self.folder = folder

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


@contextmanager
def within(run_folder: Path) -> Iterator[Decoded]:
    """What a killed run left is removed too, because its photos may have changed since."""
    folder = run_folder / ".decoded-photos"
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield Decoded(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
