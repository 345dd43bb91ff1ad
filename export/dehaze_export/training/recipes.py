"""Training recipes as data: the two papers', and ours for each model.

A recipe is one or more stages. Each has its own data, optimiser and whole rate schedule.
"""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Literal

from dehaze_export.models.lite import THUMBNAIL
from dehaze_sdk.errors import DehazeError


@dataclass(frozen=True)
class Stage:
    steps: int
    batch: int  # for each process
    patch: tuple[int, int]  # width, height
    losses: dict[str, float]  # names in losses.py, with their weights
    optimizer: Literal["adam", "adamw", "muon", "soap"]
    rate: float
    schedule: Literal["cyclic", "cosine", "trapezoid"]
    # Of a batch: "clear" frames that must pass unchanged, "real" pairs, real pairs "restaged" in
    # other colours, haze "borrowed" from one for another scene, the kinds that haze.py invents,
    # and frames that are mostly "sky".
    shares: dict[str, float]
    tiles: int = 1  # a patch is a mosaic of tiles x tiles crops of one frame
    whole_frame: bool = False  # a patch is most of a frame, resized
    zoom: tuple[float, float] = (1, 1)
    turned: float = 0.75  # the share of patches rotated by quarter turns
    regrade: bool = False  # vary exposure, colour and haze strength
    favour_hard: bool = False  # draw thickly hazed and large pairs more often
    clouds: bool = False  # paint clouds into the skies of clear photos, in input and truth alike
    any_camera: bool = False  # add bright tones, burnt-out areas, raw noise, and mottle in fog
    resave: bool = False  # give most enlarged real patches a camera's grain and JPEG at their size
    sparse: bool = False  # rranet-lite reads the patch as a thumbnail, and restores a quarter of it
    frozen_norm: bool = False  # BatchNorm keeps its statistics, and only scales and shifts


# RRA-Net learns plain haze on small patches first, then the hard cases, then other cameras.
_PLAIN = Stage(
    steps=17_000,
    batch=8,
    patch=(112, 112),
    losses={"rmse": 1, "ssim": 0.25},
    optimizer="muon",
    rate=2e-3,
    schedule="trapezoid",
    shares={"clear": 17, "veil": 21, "mist": 7.5, "smoke": 9.5, "real": 45},
    tiles=2,
    zoom=(0.45, 1.6),
    turned=0.15,
    regrade=True,
    frozen_norm=True,
)
_HARD = replace(
    _PLAIN,
    steps=21_000,
    patch=(128, 128),
    optimizer="soap",
    rate=1e-3,
    shares={"clear": 8, "veil": 12, "mist": 3, "fog": 13, "smoke": 3, "borrowed": 18, "real": 43},
    zoom=(0.5, 1.8),
    favour_hard=True,
)
_VARIED = replace(
    _HARD,
    steps=13_000,
    losses={"rmse": 1, "fine ssim": 0.3},
    shares={
        **{"clear": 9, "veil": 13, "mist": 2, "fog": 14, "smoke": 1},
        **{"borrowed": 13, "real": 31, "restaged": 17},
    },
    zoom=(0.6, 2.2),
    any_camera=True,
)
_SMOOTH = replace(
    _VARIED,
    steps=8_400,
    losses={**_VARIED.losses, "mottle": 4},
    rate=6e-4,
    shares={
        "clear": 6,
        "veil": 11,
        "mist": 1,
        "fog": 13,
        "borrowed": 12,
        "real": 37,
        "restaged": 20,
    },
    resave=True,
)
# rranet-lite sees enough of a scene to learn it by heart, so it gets more borrowed haze.
_LITE = replace(
    _HARD,
    shares={"clear": 8, "veil": 16, "mist": 3, "fog": 11, "smoke": 3, "borrowed": 29, "real": 30},
    tiles=1,
)
_LITE_VARIED = replace(
    _VARIED,
    steps=16_500,
    patch=THUMBNAIL,
    rate=8e-4,
    shares={
        **{"clear": 9, "veil": 17, "mist": 2, "fog": 9, "smoke": 1},
        **{"borrowed": 24, "real": 13, "restaged": 25},
    },
    tiles=1,
    whole_frame=True,
    sparse=True,
)
_OURS = {
    "rranet": (_PLAIN, _HARD, _VARIED, _SMOOTH),
    "rranet-lite": (
        replace(_LITE, steps=12_000, patch=(192, 160), zoom=(0.4, 0.9), rate=1.5e-3),
        replace(_LITE, steps=10_000, patch=THUMBNAIL, whole_frame=True, rate=7e-4),
        replace(_LITE, steps=10_000, patch=THUMBNAIL, whole_frame=True, rate=5e-4),
        _LITE_VARIED,
        replace(
            _LITE_VARIED,
            steps=6_000,
            rate=4e-4,
            shares={
                **{"clear": 9, "sky": 12, "veil": 14, "fog": 5},
                **{"borrowed": 22, "real": 13, "restaged": 25},
            },
            clouds=True,
        ),
    ),
    "mixdehazenet": (
        replace(_PLAIN, steps=5_000, batch=6, patch=(96, 96), rate=1.5e-3),
        replace(_VARIED, steps=2_000, batch=6, patch=(96, 96)),
        replace(
            _VARIED,
            steps=3_600,
            losses=_SMOOTH.losses,
            batch=6,
            patch=(96, 96),
            shares={
                **{"clear": 10, "veil": 18, "mist": 2, "fog": 21},
                **{"borrowed": 8, "real": 28, "restaged": 13},
            },
            zoom=(0.6, 1.8),
        ),
    ),
}
_PAPER_SHARES = {"veil": 27.5, "mist": 10, "smoke": 12.5, "real": 50}
_PAPERS = {
    # The paper gives neither its batch size nor the weights of its two extra losses.
    "rranet-paper": Stage(
        steps=500_000,
        batch=16,
        patch=(128, 128),
        losses={"l1": 1, "laplace": 1, "attenuation": 1},
        optimizer="adam",
        rate=6e-4,
        schedule="cyclic",
        shares=_PAPER_SHARES,
    ),
    # 500 epochs of RESIDE-IN's 13,990 pairs, at a batch size of our choosing.
    "mixdehazenet-paper": Stage(
        steps=437_000,
        batch=16,
        patch=(256, 256),
        losses={"l1": 1, "contrastive": 0.1},
        optimizer="adamw",
        rate=2e-4,
        schedule="cosine",
        shares=_PAPER_SHARES,
        turned=0,
    ),
}
NAMES = ("default", *_PAPERS)


def get(name: str, model: str) -> tuple[Stage, ...]:
    if name == "default":
        return _OURS.get(model, _OURS["mixdehazenet"])
    if name not in _PAPERS:
        raise DehazeError(f"There is no recipe named {name!r}. Choose from {', '.join(NAMES)}.")
    return (_PAPERS[name],)


def resized(
    stages: tuple[Stage, ...], steps: int | None, batch: int | None, rate: float | None
) -> list[Stage]:
    """Share `steps` among the stages as they share their own. `rate` is the first stage's."""
    ends = [0, *accumulate(stage.steps for stage in stages)]
    ends = [end * (steps or ends[-1]) // ends[-1] for end in ends]
    return [
        replace(
            stage,
            steps=end - start,
            batch=batch or stage.batch,
            rate=stage.rate * rate / stages[0].rate if rate else stage.rate,
        )
        for stage, (start, end) in zip(stages, pairwise(ends), strict=True)
        if end > start
    ]
