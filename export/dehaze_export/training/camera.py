"""What a camera does to a scene: colour, exposure, noise and compression. Images are 8-bit RGB."""

import cv2
import numpy as np

from dehaze_export.training.scenes import smooth_noise

Rng = np.random.Generator


def tint(rng: Rng, spread: float) -> np.ndarray:
    """Channel gains near 1, mostly between warm and cool."""
    return 1 + rng.normal(0, spread) * np.array([1, 0.1, -1]) + rng.normal(0, spread / 5, 3)


def regrade(images: list[np.ndarray], rng: Rng) -> list[np.ndarray]:
    """Give all `images` one new saturation, white balance, exposure and gamma."""
    saturation = np.exp(rng.normal(-0.1, 0.3))
    matrix = saturation * np.eye(3) + (1 - saturation) * np.array([[0.3, 0.55, 0.15]])
    matrix *= tint(rng, 0.04)[:, None] * np.exp(rng.normal(0, 0.1))
    table = _gamma(np.exp(rng.normal(-0.06, 0.17)))
    return [cv2.LUT(cv2.transform(image, matrix), table) for image in images]


def recolour(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Turn the hues and regrade, as another season would."""
    turn = cv2.Rodrigues(np.full(3, rng.normal(0, 0.4) / 3**0.5))[0]  # about the grey axis
    grey = np.full((3, 3), 1 / 3)
    matrix = grey + np.exp(rng.normal(0.15, 0.2)) * (turn - grey)
    return regrade([cv2.transform(image, matrix)], rng)[0]


def dim(images: list[np.ndarray], rng: Rng) -> list[np.ndarray]:
    """Darken input and truth alike, so that night stays night."""
    exposure = rng.uniform(0.2, 0.7)
    return [cv2.convertScaleAbs(image, alpha=exposure) for image in images]


def brighten(images: list[np.ndarray], rng: Rng) -> list[np.ndarray]:
    """Lift the tones of input and truth alike. The NTIRE pairs are darker than most cameras'."""
    table = _gamma(rng.uniform(0.62, 0.9))
    return [cv2.LUT(image, table) for image in images]


def blow_out(images: list[np.ndarray], rng: Rng) -> list[np.ndarray]:
    """Whiten part or all of input and truth alike, as a burnt-out sky or a studio backdrop is."""
    height, width = images[0].shape[:2]
    field = 0.5 * smooth_noise(rng, 24, 32) + np.linspace(1, -1, 24, dtype=np.float32)[:, None]
    field = cv2.resize(field, (width, height), interpolation=cv2.INTER_CUBIC)
    edge = np.exp(rng.uniform(np.log(0.01), np.log(0.5)))
    cover = np.clip((field + rng.uniform(-0.3, 1.6)) / edge, 0, 1).astype(np.float32)
    levels = rng.uniform(228, 275) * tint(rng, 0.008) + rng.uniform(0, 4) * field[..., None]
    white = cv2.convertScaleAbs(levels)
    return [cv2.blendLinear(white, image, cover, 1 - cover) for image in images]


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


def wear(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Leave the faint patterns that a network takes for a scene behind smoke.

    Noise reduction leaves mottle, tone curves leave bands, and sharpening strengthens both.
    """
    if rng.random() < 0.6:
        image = _add_mottle(image, rng, rng.uniform(0.3, 1.4), channels=1)
    if rng.random() < 0.35:
        image = _add_mottle(image, rng, rng.uniform(0.2, 0.9), channels=3)
    if rng.random() < 0.2:
        step = rng.uniform(1.3, 3)
        image = cv2.convertScaleAbs(cv2.convertScaleAbs(image, alpha=1 / step), alpha=step)
    if rng.random() < 0.75:
        image = share_online(image, rng)
    if rng.random() < 0.25:  # only faint edges, so that the scene stays as sharp as its truth
        detail = image - cv2.GaussianBlur(image.astype(np.float32), (0, 0), rng.uniform(0.8, 2.5))
        image = cv2.add(image, rng.uniform(0.5, 2) * np.clip(detail, -2, 2), dtype=cv2.CV_8U)
    return image


def add_sensor_noise(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Noise in each channel apart, which a raw frame has and a JPEG has lost."""
    noise = rng.uniform(0.3, 1.4) * rng.standard_normal(image.shape, np.float32)
    return cv2.add(image, noise, dtype=cv2.CV_8U)


def resave(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Put back the grain and light JPEG loss that enlarging a photo smooths away."""
    return _compress(_add_grain(image, rng, (0.3, 0.9)), rng.integers(88, 98))


def _gamma(power: float) -> np.ndarray:
    return (255 * np.linspace(0, 1, 256) ** power).round().astype(np.uint8)


def _add_mottle(image: np.ndarray, rng: Rng, levels: float, *, channels: int) -> np.ndarray:
    height, width = image.shape[:2]
    size = np.exp(rng.uniform(np.log(1.3), np.log(12)))
    coarse = rng.standard_normal((int(height / size) + 1, int(width / size) + 1, channels), "f4")
    mottle = levels * cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.add(image, cv2.merge([mottle] * (3 // channels)), dtype=cv2.CV_8U)


def _add_grain(image: np.ndarray, rng: Rng, levels: tuple[float, float] = (0.5, 2.5)) -> np.ndarray:
    grain = rng.uniform(*levels) * rng.standard_normal(image.shape[:2], np.float32)
    return cv2.add(image, cv2.merge([grain] * 3), dtype=cv2.CV_8U)


def _compress(image: np.ndarray, quality: np.integer) -> np.ndarray:
    options = [cv2.IMWRITE_JPEG_QUALITY, int(quality)]
    encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1]
    return cv2.cvtColor(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)
