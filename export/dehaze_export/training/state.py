"""The file from which a run resumes, and the lock on its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from filelock import FileLock, Timeout

from dehaze_export import checkpoints
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import atomic, make_writable


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Keep other runs out of `folder`. The system frees the lock if its holder is killed."""
    make_writable(folder, "Choose another --output-dir.")
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise DehazeError(
            f"Another run is training in {folder}. Stop it, or choose another --output-dir."
        ) from None
    with lock:
        yield


def save(folder: Path, state: dict[str, Any]) -> None:
    with atomic(folder / "state.pt") as scratch, scratch.open("wb") as file:
        torch.save(state, file)


def load(folder: Path) -> dict[str, Any] | None:
    path = folder / "state.pt"
    found: list[dict[str, Any] | None] = [checkpoints.read_pickle(path) if path.exists() else None]
    if dist.is_initialized():
        dist.broadcast_object_list(found)  # only the first machine has the folder
    return found[0]
