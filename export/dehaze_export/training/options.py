"""What a user can ask of a training run."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import PathLike

Folders = PathLike | Iterable[PathLike]


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """`None` leaves a value to the recipe."""

    recipe: str = "default"
    weights: PathLike | None = None  # a checkpoint to fine-tune, or "bundled"
    validation: Folders = ()
    steps: int | None = None
    minutes: float | None = None  # the schedule is fitted to whichever limit comes first
    batch: int | None = None
    rate: float | None = None
    mixed_precision: bool = True
    features: str = "microsoft/resnet-152"  # for the contrastive loss
    seed: int = 0
    save_seconds: float = 120

    def __post_init__(self) -> None:
        object.__setattr__(self, "validation", listed(self.validation))


def listed(folders: Folders) -> tuple[PathLike, ...]:
    """A lone string is one folder, not one for each letter. A generator can be read only once."""
    return (folders,) if isinstance(folders, str | os.PathLike) else tuple(folders)


def check_numbers(options: TrainOptions) -> None:
    for name in ("steps", "batch", "rate", "minutes"):
        value = getattr(options, name)
        if value is not None and not value > 0:
            raise DehazeError(f"--{name} is {value}. Give a number above zero.")
    if options.rate == math.inf:
        raise DehazeError("--rate is inf. Give a small number, such as 3e-4.")
    if not 0 <= options.seed < 2**64:
        raise DehazeError(f"--seed is {options.seed}. Give a number from 0 to 2^64 - 1.")
