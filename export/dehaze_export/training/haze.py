"""Synthetic haze by the scattering model, I = J t + A (1 - t), and what a camera adds to it."""

from typing import NamedTuple

import cv2
import numpy as np

from dehaze_export.training.scenes import Scene, smooth_noise

Rng = np.random.Generator


class Haze(NamedTuple):
    transmission: np.ndarray  # small float32 map
    kept: np.ndarray  # the transmission of the haze that stays in the truth
    airlight: np.ndarray  # RGB in [0, 1]


def invent(scene: Scene, rng: Rng) -> Haze:
    """Draw a bright veil, a fog that hides the distance, or uneven smoke.

    Where less light than `floor` gets through, the truth keeps the rest of the haze. Nothing can
    be recovered there, and a network asked to try learns to amplify the noise in the sky.
    """
    noise = smooth_noise(rng, *scene.depth.shape)
    kind = rng.random()
    if kind < 0.55:
        near = rng.uniform(0.15, 0.7)
        distance = near + (1 - near) * scene.depth + 0.05 * noise
        density = rng.uniform(0.3, 1.5) * distance
        floor = 0.16 + 0.45 * scene.sky
        airlight = rng.uniform(0.75, 1.0) + rng.normal(0, 0.006, 3)
    elif kind < 0.75:
        distance = rng.uniform(0.1, 0.4) + scene.depth ** rng.uniform(1, 2) + 0.04 * noise
        density = rng.uniform(0.6, 2.2) * distance + 3 * scene.sky
        floor = 0.3 + 0.6 * scene.sky
        airlight = rng.uniform(0.5, 0.92) * _tint(rng, 0.05)
    else:
        density = rng.uniform(0.5, 1.6) * np.exp(rng.uniform(0.3, 0.9) * noise)
        density = np.minimum(density, 2.8) * (0.7 + 0.5 * scene.depth)
        floor = 0.03 + 0.4 * scene.sky
        blue = rng.uniform(0, 0.16)
        airlight = rng.uniform(0.55, 0.92) * _tint(rng, 0.02) * (1 - blue, 1 - 0.6 * blue, 1)
    transmission = np.exp(-np.maximum(density, 0)).astype(np.float32)
    kept = np.minimum(transmission / floor, 1).astype(np.float32)
    return Haze(transmission, kept, np.clip(airlight, 0, 1))


def _tint(rng: Rng, spread: float) -> np.ndarray:
    return 1 + rng.normal(0, spread) * np.array([1, 0.1, -1]) + rng.normal(0, spread / 5, 3)


def apply(photo: np.ndarray, transmission: np.ndarray, airlight: np.ndarray) -> np.ndarray:
    air = np.empty_like(photo)
    air[:] = np.tile((255 * airlight).round().astype(np.uint8), (photo.shape[1], 1))
    return cv2.blendLinear(photo, air, transmission, 1 - transmission)


def regrade(images: list[np.ndarray], rng: Rng, strength: float) -> list[np.ndarray]:
    """Give all `images` one new saturation, white balance, exposure and gamma."""
    saturation = np.exp(rng.normal(-0.1, 0.3) * strength)
    matrix = saturation * np.eye(3) + (1 - saturation) * np.array([[0.3, 0.55, 0.15]])
    matrix *= _tint(rng, 0.04 * strength)[:, None] * np.exp(rng.normal(0, 0.1 * strength))
    curve = np.linspace(0, 1, 256) ** np.exp(rng.normal(-0.06, 0.17) * strength)
    table = (255 * curve).round().astype(np.uint8)
    return [cv2.LUT(cv2.transform(image, matrix), table) for image in images]


def dim(images: list[np.ndarray], rng: Rng) -> list[np.ndarray]:
    """Darken input and truth alike, so that night stays night."""
    exposure = rng.uniform(0.2, 0.7)
    return [cv2.convertScaleAbs(image, alpha=exposure) for image in images]


def degrade(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Add sensor noise and JPEG loss."""
    if rng.random() < 0.2:
        grain = rng.uniform(0.5, 2.5) * rng.standard_normal(image.shape[:2], np.float32)
        image = cv2.add(image, cv2.merge([grain] * 3), dtype=cv2.CV_8U)
    if rng.random() < 0.6:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 98))]
        encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), quality)[1]
        image = cv2.cvtColor(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)
    return image
