"""PSNR and SSIM of 8-bit images."""

import math

import cv2
import numpy as np

PROTOCOL = (
    "Mean PSNR and SSIM of whole 8-bit RGB images; SSIM with an 11x11 Gaussian window "
    "(sigma 1.5) and no downsampling. Identical images count as 100 dB."
)
MAX_PSNR = 100.0
_RADIUS = 5


def psnr(result: np.ndarray, truth: np.ndarray) -> float:
    error = cv2.norm(result, truth, cv2.NORM_L2SQR) / truth.size
    return min(10 * math.log10(255**2 / error), MAX_PSNR) if error else MAX_PSNR


def ssim(result: np.ndarray, truth: np.ndarray) -> float:
    """Wang et al. (2004), over the windows that lie inside the image. NaN if none does."""
    if min(truth.shape[:2]) <= 2 * _RADIUS:
        return math.nan
    rows = 64  # a strip's temporaries stay in cache
    total = sum(
        _ssim_sum(result[top : top + rows + 2 * _RADIUS], truth[top : top + rows + 2 * _RADIUS])
        for top in range(0, len(truth) - 2 * _RADIUS, rows)
    )
    return total / truth[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS].size


def _ssim_sum(result: np.ndarray, truth: np.ndarray) -> float:
    def window(x: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(x, (2 * _RADIUS + 1,) * 2, 1.5)[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS]

    x, y = result.astype(np.float32) - 128, truth.astype(np.float32) - 128  # keeps float32 exact
    a, b = window(x), window(y)
    structure = (2 * (window(x * y) - a * b) + 7.65**2) / (
        window(x * x + y * y) - a * a - b * b + 7.65**2
    )
    a, b = a + 128, b + 128
    luminance = (2 * a * b + 2.55**2) / (a * a + b * b + 2.55**2)
    return float((luminance * structure).sum(dtype=np.float64))
