"""Sharing work among torchrun's processes, and their loaders. Without torchrun there is one."""

import signal
from collections.abc import Iterable, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dehaze_sdk.concurrency import cores
from dehaze_sdk.signals import TERMINATING

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def share(items: Sequence[T]) -> Sequence[T]:
    return items[rank() :: count()]


def average(tensors: list[Tensor]) -> None:
    """DistributedDataParallel cannot wrap a module that is rebuilt at every step."""
    if not dist.is_initialized():
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors]) / count()
    dist.all_reduce(flat)
    for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))


def agreed(seconds: float) -> float:
    """All processes follow the first one's clock, so they stop at the same step."""
    shared = [seconds]
    if dist.is_initialized():
        dist.broadcast_object_list(shared)
    return shared[0]


def load(batches: Dataset[T], steps: range, device: torch.device) -> Iterable[T]:
    return DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=_loaders(device),
        worker_init_fn=_leave_quietly,
    )


def _loaders(device: torch.device) -> int:
    return min(8, cores()) if device.type == "cuda" else 0


def _leave_quietly(_: int) -> None:
    """If a signal killed a loader, torch would raise in the trainer, in the middle of its save."""
    for number in TERMINATING:
        # torch takes SIGTERM over in any case. SIGHUP may be the program's, or ignored by nohup.
        if number == signal.SIGTERM or signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
