"""He, Sun and Tang's dark channel prior in OpenCV, with guided-filter refinement."""

import cv2
import numpy as np


def dark_channel_prior(bgr: np.ndarray) -> np.ndarray:
    image = bgr.astype(np.float32) / 255
    patch = np.ones((15, 15), np.uint8)

    def darkest(x: np.ndarray) -> np.ndarray:
        blue, green, red = cv2.split(x)
        return cv2.erode(cv2.min(cv2.min(blue, green), red), patch)

    def box(x: np.ndarray) -> np.ndarray:
        return cv2.blur(x, (61, 61))

    dark = darkest(image).ravel()
    count = max(1, dark.size // 1000)
    airlight = image.reshape(-1, 3)[np.argpartition(dark, -count)[-count:]].mean(0).clip(0.05)
    coarse = 1 - 0.95 * darkest(image / airlight)
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    mean, coarse_mean = box(grey), box(coarse)
    slope = (box(grey * coarse) - mean * coarse_mean) / (box(grey * grey) - mean * mean + 1e-3)
    transmission = np.maximum(box(slope) * grey + box(coarse_mean - slope * mean), 0.1)
    restored = (image - airlight) / transmission[..., None] + airlight
    return cv2.convertScaleAbs(np.maximum(restored, 0), alpha=255)
