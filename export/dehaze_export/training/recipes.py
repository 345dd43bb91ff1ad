"""Training recipes as data: the two papers', and ours for each model."""

from dataclasses import dataclass, replace
from typing import Literal

from dehaze_export.models.lite import THUMBNAIL
from dehaze_sdk.errors import DehazeError


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int  # for each process
    patch: tuple[int, int]  # width, height
    losses: dict[str, float]  # names in losses.py, with their weights
    optimizer: Literal["adam", "adamw", "muon"]
    rate: float
    schedule: Literal["cyclic", "cosine", "trapezoid"]
    tiles: int = 1  # a patch is a mosaic of tiles x tiles crops of one frame
    whole_frame: bool = False  # a patch is most of a frame, resized
    zoom: tuple[float, float] = (1, 1)
    turned: float = 0.75  # the share of patches rotated by quarter turns
    regrade: bool = False  # vary exposure, colour and haze strength
    clear_share: float = 0  # frames that must pass unchanged
    real_share: float = 0.5  # real pairs, where there are clear photos too
    frozen_norm: bool = False  # BatchNorm keeps its statistics, and only scales and shifts


_OURS = Recipe(
    steps=17_000,
    batch=8,
    patch=(112, 112),
    losses={"rmse": 1, "ssim": 0.25},
    optimizer="muon",
    rate=2e-3,
    schedule="trapezoid",
    tiles=2,
    zoom=(0.45, 1.6),
    turned=0.15,
    regrade=True,
    clear_share=0.17,
    real_share=0.45,
    frozen_norm=True,
)
_OURS_BY_FAMILY = {
    "rranet": _OURS,
    "rranet-lite": replace(_OURS, steps=10_000, patch=THUMBNAIL, tiles=1, whole_frame=True),
    "mixdehazenet": replace(_OURS, steps=5_000, batch=6, patch=(96, 96), rate=1.5e-3),
}
_PAPERS = {
    # The paper gives neither its batch size nor the weights of its two extra losses.
    "rranet-paper": Recipe(
        steps=500_000,
        batch=16,
        patch=(128, 128),
        losses={"l1": 1, "laplace": 1, "attenuation": 1},
        optimizer="adam",
        rate=6e-4,
        schedule="cyclic",
    ),
    # 500 epochs of RESIDE-IN's 13,990 pairs, at a batch size of our choosing.
    "mixdehazenet-paper": Recipe(
        steps=437_000,
        batch=16,
        patch=(256, 256),
        losses={"l1": 1, "contrastive": 0.1},
        optimizer="adamw",
        rate=2e-4,
        schedule="cosine",
        turned=0,
    ),
}
NAMES = ("default", *_PAPERS)


def get(name: str, model: str) -> Recipe:
    if name == "default":
        return _OURS_BY_FAMILY.get(model, _OURS_BY_FAMILY["mixdehazenet"])
    if name not in _PAPERS:
        raise DehazeError(f"There is no recipe named {name!r}. Choose from {', '.join(NAMES)}.")
    return _PAPERS[name]
