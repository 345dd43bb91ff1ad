"""Suppressing flicker. A network that pools over the frame shifts it all when anything moves."""

import cv2
import numpy as np

from dehaze_sdk import maps

_GRID = (48, 27)
_MEMORY = 0.94  # the share of a held correction that survives to the next frame
_STILL = 5 / 255  # a cell that changes by more than this has moved
_PATIENCE = 30  # frames for which a covered cell keeps its memory of the background
_CUT = 0.35  # with a smaller share of still cells, nothing is carried over


class Steady:
    """Call with each frame and its dehazed result, in order, to get the steadied result.

    Where the input is still, any change in the output is flicker, and a smooth offset cancels it.
    Pixels are never blended. A covered cell takes the offset of its still neighbours and keeps its
    memory of the background, so what passes leaves no ghost.
    """

    def __init__(self) -> None:
        shape = _GRID[::-1]
        self._before = np.full((*shape, 3), -1, np.float32)
        self._after = self._before.copy()
        self._hidden = np.zeros(shape, int)  # frames since each cell last matched its memory

    def __call__(self, hazy: np.ndarray, clear: np.ndarray) -> np.ndarray:
        """Both are (H, W, 3), and neither is changed."""
        before, after = _cells(hazy), _cells(clear)
        change = before - self._before
        still = np.abs(change).max(2) < _STILL
        if still.mean() < _CUT:
            self._before, self._after = before, after
            self._hidden[:] = 0
            return clear
        inner = cv2.erode(still.astype(np.float32), np.ones((3, 3), np.uint8))
        weight = cv2.merge([inner] * 3)
        wanted = self._after + change - after
        offset = _MEMORY * _blur(wanted * weight) / (_blur(weight) + 1e-3)
        self._hidden = np.where(inner > 0, 0, self._hidden + 1)
        renewed = (self._hidden == 0) | (self._hidden > _PATIENCE)
        self._before[renewed], self._after[renewed] = before[renewed], (after + offset)[renewed]
        planes = offset.transpose(2, 0, 1)
        return maps.apply(
            np.ascontiguousarray(clear), np.concatenate([np.ones_like(planes), planes])
        )


def _cells(frame: np.ndarray) -> np.ndarray:
    samples = maps.thumbnail(frame, (4 * _GRID[0], 4 * _GRID[1]))
    return cv2.resize(cv2.merge(list(samples)), _GRID, interpolation=cv2.INTER_AREA)


def _blur(values: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), 1.5)
