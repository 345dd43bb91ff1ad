"""Suppressing flicker. A network that pools over the frame shifts everywhere when anything moves."""

import cv2
import numpy as np

from dehaze_sdk import maps

_GRID = (48, 27)
_MEMORY = 0.94  # the share of a held correction that survives to the next frame
_STILL = 5 / 255  # a cell that changes by more than this has moved
_CUT = 0.35  # with a smaller share of still cells, nothing is carried over


class Steady:
    """Call with each frame and its dehazed result, in order, to get the steadied result.

    Where the input is still, any change in the output is flicker, and a smooth offset cancels it.
    Only that offset is remembered, never pixels, and moving cells take it from their still
    neighbours, so nothing leaves a ghost.
    """

    def __init__(self) -> None:
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self, hazy: np.ndarray, clear: np.ndarray) -> np.ndarray:
        """Both are contiguous (H, W, 3). `clear` is corrected in place and returned."""
        before, after = _cells(hazy), _cells(clear)
        offset = np.zeros_like(after)
        if self._last is not None:
            change = before - self._last[0]
            still = (np.abs(change).max(2) < _STILL).astype(np.float32)
            if still.mean() > _CUT:
                weight = cv2.merge([cv2.erode(still, np.ones((3, 3), np.uint8))] * 3)
                wanted = self._last[1] + change - after
                offset = _MEMORY * _blur(wanted * weight) / (_blur(weight) + 1e-3)
                planes = offset.transpose(2, 0, 1)
                maps.apply(clear, np.concatenate([np.ones_like(planes), planes]), clear)
        self._last = before, after + offset
        return clear


def _cells(frame: np.ndarray) -> np.ndarray:
    samples = maps.thumbnail(frame, (4 * _GRID[0], 4 * _GRID[1])).astype(np.float32)
    return cv2.resize(samples, _GRID, interpolation=cv2.INTER_AREA) / maps.full_scale(frame.dtype)


def _blur(values: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), 1.5)
