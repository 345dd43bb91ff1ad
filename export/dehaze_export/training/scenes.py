"""Rough depth for a clear photo, so that synthetic haze follows its edges and knows its sky."""

from typing import NamedTuple

import cv2
import numpy as np

DEPTH_SIDE = 192  # depth is kept at this width
PHOTO_SIDE = 960  # larger clear photos are shrunk to this before haze is added


class Scene(NamedTuple):
    photo: np.ndarray  # 8-bit RGB
    depth: np.ndarray  # small float32 map: 0 is near, 1 is the horizon
    sky: np.ndarray  # small float32 map: 1 is sky


def shrink(photo: np.ndarray) -> np.ndarray:
    scale = min(1, PHOTO_SIDE / max(photo.shape))
    size = [max(1, round(side * scale)) for side in photo.shape[1::-1]]
    return cv2.resize(photo, size, interpolation=cv2.INTER_AREA)


def estimate(photo: np.ndarray) -> Scene:
    """Split the photo into regions, and stand each on a ground plane at its lowest row."""
    height = min(max(8, DEPTH_SIDE * photo.shape[0] // photo.shape[1]), 3 * DEPTH_SIDE)
    small = cv2.resize(photo, (DEPTH_SIDE, height), interpolation=cv2.INTER_AREA)
    rows = np.broadcast_to(np.linspace(1, 0, height, dtype=np.float32)[:, None], small.shape[:2])
    markers = np.zeros(small.shape[:2], np.int32)
    seeds = markers[height // 12 :: height // 5, DEPTH_SIDE // 12 :: DEPTH_SIDE // 5]
    seeds[:] = np.arange(1, seeds.size + 1).reshape(seeds.shape)
    regions = cv2.watershed(cv2.GaussianBlur(small, (0, 0), 1), markers)
    regions = cv2.dilate(regions.astype(np.float32), np.ones((3, 3), np.uint8))  # fill the ridges
    grey = small.mean(2, dtype=np.float32) / 255
    texture = np.abs(cv2.Laplacian(grey, cv2.CV_32F))
    depth, sky = rows.copy(), np.zeros_like(grey)
    for label in np.unique(regions):
        inside = regions == label
        depth[inside] = 0.6 * rows[inside].min() + 0.4 * rows[inside]
        red, _, blue = small[inside].mean(0)
        smooth = np.median(texture[inside]) < 0.012
        if smooth and rows[inside].mean() > 0.65 and blue > 130 and blue > red - 8:
            depth[inside] = sky[inside] = 1
    return Scene(photo, _snap_to_edges(depth, grey), _snap_to_edges(sky, grey))


def _snap_to_edges(values: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """He et al.'s guided filter."""

    def box(x: np.ndarray) -> np.ndarray:
        return cv2.blur(x, (9, 9))

    slope = (box(guide * values) - box(guide) * box(values)) / (
        box(guide * guide) - box(guide) ** 2 + 1e-3
    )
    return np.clip(box(slope) * guide + box(box(values) - slope * box(guide)), 0, 1)


def with_painted_sky(
    scene: Scene, rng: np.random.Generator, cover: tuple[float, float] = (0.2, 0.5)
) -> Scene:
    """Cut a skyline of hills or buildings into the top, and paint a pale or blue sky behind it.

    `cover` bounds the skyline's mean depth, as a share of the height.
    """
    height, width = scene.photo.shape[:2]
    blocky = rng.random() < 0.5
    profile = rng.uniform(-0.18, 0.18, (1, rng.integers(3, 16))) + rng.uniform(*cover)
    skyline = cv2.resize(profile, (width, 1), interpolation=0 if blocky else cv2.INTER_CUBIC)
    if not blocky:
        skyline = skyline + cv2.resize(rng.normal(0, 0.008, (1, 90)), (width, 1))
    rows = np.linspace(0, 1, height, dtype=np.float32)[:, None]
    mask = np.clip((skyline - rows) * height / 1.5, 0, 1).astype(np.float32)
    horizon = rng.uniform(0.62, 1.0) * rng.normal((0.97, 0.98, 1.0), 0.02)
    zenith = horizon * (1 - rng.random() ** 2 * np.array([0.65, 0.4, 0.08]))
    blend = np.clip(rows * 2, 0, 1) + rng.uniform(0, 0.3) * smooth_noise(rng, height, width)
    sky = 255 * (zenith + (horizon - zenith) * blend[..., None])
    photo = scene.photo + mask[..., None] * (sky - scene.photo)
    small = cv2.resize(mask, scene.depth.shape[::-1], interpolation=cv2.INTER_AREA)
    return Scene(
        np.clip(photo.round(), 0, 255).astype(np.uint8),
        np.maximum(scene.depth, small),
        np.maximum(scene.sky, small),
    )


def smooth_noise(
    rng: np.random.Generator, height: int, width: int, *, octaves: int = 4, falloff: float = 0.42
) -> np.ndarray:
    """Cloud-like noise with a deviation near 1. Each finer octave is weaker by `falloff`."""
    field: np.ndarray = rng.standard_normal((rng.integers(2, 5), rng.integers(2, 6)), np.float32)
    amplitude = 1.0
    for _ in range(octaves):
        amplitude *= falloff
        field = cv2.resize(field, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        field = field + amplitude * rng.standard_normal(field.shape, np.float32)
    return cv2.resize(field, (width, height))
