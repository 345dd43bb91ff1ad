"""What a camera does to a scene: colour, exposure, noise and compression. Images are 8-bit RGB."""

import cv2
import numpy as np

Rng = np.random.Generator


def tint(rng: Rng, spread: float) -> np.ndarray:
    """Channel gains near 1, mostly between warm and cool."""
    return 1 + rng.normal(0, spread) * np.array([1, 0.1, -1]) + rng.normal(0, spread / 5, 3)


def regrade(images: list[np.ndarray], rng: Rng) -> list[np.ndarray]:
    """Give all `images` one new saturation, white balance, exposure and gamma."""
    saturation = np.exp(rng.normal(-0.1, 0.3))
    matrix = saturation * np.eye(3) + (1 - saturation) * np.array([[0.3, 0.55, 0.15]])
    matrix *= tint(rng, 0.04)[:, None] * np.exp(rng.normal(0, 0.1))
    curve = np.linspace(0, 1, 256) ** np.exp(rng.normal(-0.06, 0.17))
    table = (255 * curve).round().astype(np.uint8)
    return [cv2.LUT(cv2.transform(image, matrix), table) for image in images]


def dim(images: list[np.ndarray], rng: Rng) -> list[np.ndarray]:
    """Darken input and truth alike, so that night stays night."""
    exposure = rng.uniform(0.2, 0.7)
    return [cv2.convertScaleAbs(image, alpha=exposure) for image in images]


def degrade(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Add sensor noise and light JPEG loss."""
    if rng.random() < 0.2:
        image = _add_grain(image, rng)
    return _compress(image, rng.integers(60, 98)) if rng.random() < 0.6 else image


def share_online(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Compress hard, often at a smaller size, and save again: blocks and bands of any size."""
    height, width = image.shape[:2]
    if rng.random() < 0.35:
        image = _add_grain(image, rng)
    scale = min(1, rng.uniform(0.5, 1.6))
    small = cv2.resize(image, None, fx=scale, fy=scale)
    image = cv2.resize(_compress(small, rng.integers(35, 96)), (width, height))
    return _compress(image, rng.integers(70, 98)) if rng.random() < 0.5 else image


def _add_grain(image: np.ndarray, rng: Rng) -> np.ndarray:
    grain = rng.uniform(0.5, 2.5) * rng.standard_normal(image.shape[:2], np.float32)
    return cv2.add(image, cv2.merge([grain] * 3), dtype=cv2.CV_8U)


def _compress(image: np.ndarray, quality: np.integer) -> np.ndarray:
    options = [cv2.IMWRITE_JPEG_QUALITY, int(quality)]
    encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1]
    return cv2.cvtColor(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)
