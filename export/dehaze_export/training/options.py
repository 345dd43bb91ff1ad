"""What a user can ask of a training run."""

from collections.abc import Sequence
from dataclasses import dataclass

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import PathLike


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """`None` leaves a value to the recipe."""

    recipe: str = "default"
    weights: PathLike | None = None  # a checkpoint to fine-tune, or "bundled"
    validation: Sequence[PathLike] = ()
    steps: int | None = None
    minutes: float | None = None  # the schedule is fitted to whichever limit comes first
    batch: int | None = None
    rate: float | None = None
    mixed_precision: bool = True
    features: str = "microsoft/resnet-152"  # for the contrastive loss
    seed: int = 0
    save_seconds: float = 120


def check_numbers(options: TrainOptions) -> None:
    for name in ("steps", "batch", "rate", "minutes"):
        value = getattr(options, name)
        if value is not None and not value > 0:
            raise DehazeError(f"--{name} is {value}. Give a number above zero.")
    if not 0 <= options.seed < 2**64:
        raise DehazeError(f"--seed is {options.seed}. Give a number from 0 to 2^64 - 1.")
