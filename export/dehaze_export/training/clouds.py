"""Clouds that must pass unchanged. Without them, all that billows in the data is smoke."""

import cv2
import numpy as np

from dehaze_export.training.camera import tint
from dehaze_export.training.scenes import smooth_noise

Rng = np.random.Generator


def paint(sky: np.ndarray, rng: Rng) -> np.ndarray:
    """Return RGB gains at twice the size of the mask `sky`, which are 1 outside it.

    They range from the faint unevenness of a fog bank to cumulus with edges.
    """
    height, width = (2 * side for side in sky.shape)
    # Cloud lies in layers, so its shapes are wider than they are tall.
    rows = int(height * rng.uniform(1, 3))
    field = smooth_noise(rng, rows, width, octaves=6, falloff=rng.uniform(0.4, 0.68))
    field = cv2.resize(field, (width, height), interpolation=cv2.INTER_AREA)
    if rng.random() < 0.4:
        field = np.tanh(rng.uniform(1, 5) * (field - rng.uniform(-0.5, 0.8))) + 0.3 * field
    depth = np.exp(rng.uniform(np.log(0.012), np.log(0.17)))
    shade = depth * (field - 0.5) * cv2.resize(sky, (width, height))
    return np.exp(shade[..., None] * tint(rng, 0.15)).astype(np.float32)
