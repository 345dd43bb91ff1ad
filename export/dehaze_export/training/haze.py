"""Synthetic haze by the scattering model, I = J t + A (1 - t).

Where less light than a floor gets through, the truth keeps the rest of the haze. Nothing can be
recovered there, and a network asked to try learns to amplify the noise in the sky.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from dehaze_export.training.camera import recolour, tint
from dehaze_export.training.scenes import DEPTH_SIDE, Scene, smooth_noise

Rng = np.random.Generator


class Haze(NamedTuple):
    transmission: np.ndarray  # small float32 map
    kept: np.ndarray  # the transmission of the haze that stays in the truth
    airlight: np.ndarray  # small 8-bit RGB map
    linear: bool  # mixed as light, which lifts shadows far more than mixing stored values does


class Plume(NamedTuple):
    """The haze of a real pair, apart from its scene. Both are small float32 maps."""

    density: np.ndarray
    airlight: np.ndarray  # RGB in [0, 1]


def _haze(
    density: np.ndarray, floor: np.ndarray | float, airlight: np.ndarray, *, linear: bool = False
) -> Haze:
    transmission = np.exp(-np.maximum(density, 0)).astype(np.float32)
    levels = (255 * np.clip(airlight, 0, 1)).round().astype(np.uint8)
    return Haze(
        transmission,
        np.minimum(transmission / floor, 1).astype(np.float32),
        np.ascontiguousarray(np.broadcast_to(levels, (*density.shape, 3))),
        linear,
    )


def veil(scene: Scene, rng: Rng) -> Haze:
    """Bright and thin, over everything."""
    near = rng.uniform(0.15, 0.7)
    distance = near + (1 - near) * scene.depth + 0.05 * smooth_noise(rng, *scene.depth.shape)
    airlight = rng.uniform(0.75, 1.0) + rng.normal(0, 0.006, 3)
    return _haze(rng.uniform(0.3, 1.5) * distance, 0.16 + 0.45 * scene.sky, airlight)


def mist(scene: Scene, rng: Rng) -> Haze:
    """Tinted, and hiding the sky."""
    distance = rng.uniform(0.1, 0.4) + scene.depth ** rng.uniform(1, 2)
    distance += 0.04 * smooth_noise(rng, *scene.depth.shape)
    density = rng.uniform(0.6, 2.2) * distance + 3 * scene.sky
    return _haze(density, 0.3 + 0.6 * scene.sky, rng.uniform(0.5, 0.92) * tint(rng, 0.05))


def smoke(scene: Scene, rng: Rng) -> Haze:
    """Uneven, and white to blue."""
    noise = smooth_noise(rng, *scene.depth.shape)
    density = np.minimum(rng.uniform(0.5, 1.6) * np.exp(rng.uniform(0.3, 0.9) * noise), 2.8)
    blue = rng.uniform(0, 0.16)
    airlight = rng.uniform(0.55, 0.92) * tint(rng, 0.02) * (1 - blue, 1 - 0.6 * blue, 1)
    return _haze(density * (0.7 + 0.5 * scene.depth), 0.03 + 0.4 * scene.sky, airlight)


def fog(scene: Scene, rng: Rng) -> Haze:
    """Unevenly lit, and so thick that the distance is featureless. The foreground can be clear."""
    height, width = scene.depth.shape
    distance = np.maximum(scene.depth + rng.uniform(-0.2, 0.3), 0)
    density = rng.uniform(0.8, 3) * distance + rng.uniform(0, 12) * distance**3 + 8 * scene.sky
    rows = np.linspace(0.5, -0.5, height)[:, None]
    light = (
        1 + rng.normal(0.08, 0.12) * rows + rng.uniform(0, 0.05) * smooth_noise(rng, height, width)
    )
    airlight = rng.uniform(0.42, 0.92) * light[..., None] * tint(rng, rng.choice([0.015, 0.07]))
    return _haze(density, 0.25, airlight, linear=True)


INVENTED: dict[str, Callable[[Scene, Rng], Haze]] = {
    kind.__name__: kind for kind in (veil, mist, smoke, fog)
}


def measure(hazy: np.ndarray, clear: np.ndarray) -> Plume:
    """Fit the scattering model to a real pair.

    The contrast that survives gives a rough transmission, and so the airlight, which is smooth.
    How far each pixel has moved towards that airlight then gives the transmission in detail.
    """

    def blur(x: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(x, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)

    size = (DEPTH_SIDE, DEPTH_SIDE * 3 // 4)
    seen, true = (
        cv2.resize(_light(image), size, interpolation=cv2.INTER_AREA) / 255**2
        for image in (hazy, clear)
    )
    faint, detail = (x.mean(2) - blur(x.mean(2), 1.5) for x in (seen, true))
    rough = np.clip(blur(faint * detail, 5) / (blur(detail**2, 5) + 1e-7), 0, 0.95)[..., None]
    weight = (1 - rough) ** 2
    airlight = blur(weight * (seen - rough * true), 14) / blur(weight * (1 - rough), 14)[..., None]
    left, whole = seen - airlight, true - airlight
    prior = 0.01  # where the scene is as bright as the airlight, only its contrast tells
    moved = blur((left * whole).sum(2) + prior * rough[..., 0], 2.5)
    transmission = moved / blur((whole**2).sum(2) + prior, 2.5)
    return Plume(-np.log(np.clip(transmission, 0.03, 1)), np.sqrt(np.maximum(airlight, 0)))


def borrow(plume: Plume, scene: Scene, rng: Rng) -> Haze:
    """Put a real pair's haze over another scene, mirrored, in another thickness and colour."""
    flips = tuple(np.flatnonzero(rng.random(2) < (0.3, 0.5)).tolist())
    density, airlight = (cv2.resize(np.flip(x, flips), scene.depth.shape[::-1]) for x in plume)
    grey = airlight.mean(2, keepdims=True)
    airlight = (grey + rng.uniform(0, 1.1) * (airlight - grey)) * tint(rng, 0.02)
    airlight *= rng.uniform(0.6, 0.88) / grey.mean()
    density = rng.uniform(0.6, 1.2) * density.mean() * (density / (density.mean() + 1e-6)) ** 1.2
    return _haze(np.minimum(density, 3.7), 0.02, airlight, linear=True)


def restage(
    hazy: np.ndarray, clear: np.ndarray, plume: Plume, rng: Rng
) -> tuple[np.ndarray, np.ndarray]:
    """Recolour a real pair's scene and its haze apart. All are of one size.

    Only the change goes through the scattering model, so what that cannot explain stays real.
    """
    scene = recolour(clear, rng)
    transmission = cv2.merge([np.exp(-plume.density)] * 3)
    grey = np.full((3, 3), 1 / 3)
    matrix = (grey + rng.uniform(0.3, 1.2) * (np.eye(3) - grey)) * tint(rng, 0.02)[:, None]
    airlight = cv2.transform(plume.airlight, matrix * np.exp(rng.normal(0, 0.07)))
    light = _light(hazy) + transmission * (_light(scene) - _light(clear))
    light += (1 - transmission) * 255**2 * (airlight**2 - plume.airlight**2)
    return cv2.convertScaleAbs(cv2.sqrt(np.maximum(light, 0))), scene


def apply(
    photo: np.ndarray, transmission: np.ndarray, airlight: np.ndarray, *, linear: bool
) -> np.ndarray:
    """All three are of one size."""
    if not linear:
        return cv2.blendLinear(photo, airlight, transmission, 1 - transmission)
    mixed = cv2.blendLinear(_light(photo), _light(airlight), transmission, 1 - transmission)
    return cv2.convertScaleAbs(cv2.sqrt(mixed))


def _light(image: np.ndarray) -> np.ndarray:
    """A gamma of 2 is near enough to sRGB's, and quick to undo."""
    return cv2.multiply(image, image, dtype=cv2.CV_32F)
