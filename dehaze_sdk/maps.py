"""Colour maps: a small grid of gains and offsets that corrects a frame of any size.

rranet-lite predicts them. Large frames, deep frames and video steadying fit them. A `maps` array is
float32 (6, h, w), in the frame's channel order: three gains, then three offsets on a scale of 1.
"""

import functools
from collections.abc import Callable

import cv2
import numpy as np

from dehaze_sdk.spec import Size

_FIT_CELL = 4
_MAX_GAIN = 8


def full_scale(dtype: np.dtype) -> float:
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def thumbnail(frame: np.ndarray, size: Size) -> np.ndarray:
    """Average four bilinear samples for each pixel, as the graph does, into planes in [0, 1].

    Nothing is rounded: rranet-lite would read the rounding of a smooth fog as texture.
    """
    height, width = frame.shape[:2]
    planes = np.empty((3, size[1], size[0]), np.float32)
    _compiled(_shrink_rows)(
        np.ascontiguousarray(frame).reshape(height, 3 * width),
        *_taps(height, 2 * size[1]),
        *_taps(width, 2 * size[0]),
        np.float32(0.25 / full_scale(frame.dtype)),
        planes,
    )
    return planes


def fit(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return maps that turn `before` exactly into `after` (both uint8).

    The gain is the local slope of one against the other, so detail that `before` is too small or
    too shallow to hold is stretched as much as the detail around it was.
    """
    height, width = before.shape[:2]
    grid = (max(1, width // _FIT_CELL), max(1, height // _FIT_CELL))

    def local(values: np.ndarray) -> np.ndarray:
        return cv2.blur(cv2.resize(values, grid, interpolation=cv2.INTER_AREA), (3, 3))

    maps = np.empty((6, height, width), np.float32)
    for channel, planes in enumerate(zip(cv2.split(before), cv2.split(after), strict=True)):
        x, y = (plane.astype(np.float32) for plane in planes)
        mean = local(x)
        # The added 2 pulls the slope to 1 in flat areas, where it would only fit noise.
        slope = (local(x * y) - mean * local(y) + 2) / (local(x * x) - mean * mean + 2)
        gain = cv2.resize(np.clip(slope, 0, _MAX_GAIN), (width, height), maps[channel])
        cv2.addWeighted(y, 1 / 255, cv2.multiply(gain, x, x), -1 / 255, 0, maps[3 + channel])
    return maps


def apply(frame: np.ndarray, maps: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return `frame * gain + offset`, clipped, with the maps stretched bilinearly over the frame.

    `frame` and `out` are contiguous (H, W, 3) of uint8, uint16 or float32.
    """
    out = np.empty_like(frame) if out is None else out
    height, width = frame.shape[:2]
    _compiled(_apply_rows)(
        frame.reshape(height, -1),
        np.ascontiguousarray(maps),
        *_taps(maps.shape[1], height),
        *_taps(maps.shape[2], width),
        np.float32(full_scale(frame.dtype)),
        np.float32(0 if frame.dtype.kind == "f" else 0.5),
        out.reshape(height, -1),
    )
    return out


@functools.lru_cache(maxsize=8)
def _taps(cells: int, pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, the cell before it and the weight of the cell after."""
    position = np.clip((np.arange(pixels) + 0.5) * cells / pixels - 0.5, 0, cells - 1)
    first = position.astype(np.int32)
    return first, (position - first).astype(np.float32)


@functools.cache
def _compiled(loop: Callable[..., None]) -> Callable[..., None]:
    import numba

    jit = functools.partial(numba.njit, nogil=True, fastmath=True)
    try:
        return jit(cache=True)(loop)
    except RuntimeError:  # a read-only install with no home folder has nowhere to cache
        return jit()(loop)


def _shrink_rows(
    frame: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
    scale: np.float32,
    planes: np.ndarray,
) -> None:
    line = np.zeros(frame.shape[1] + 3, np.float32)  # the last pixel's neighbour has no weight
    last, one = len(frame) - 1, np.float32(1)
    for y in range(planes.shape[1]):
        a, b = frame[rows[2 * y]], frame[min(rows[2 * y] + 1, last)]
        c, d = frame[rows[2 * y + 1]], frame[min(rows[2 * y + 1] + 1, last)]
        u, v = row_weights[2 * y], row_weights[2 * y + 1]
        for i in range(len(a)):
            upper = np.float32(a[i]) * (one - u) + np.float32(b[i]) * u
            line[i] = upper + np.float32(c[i]) * (one - v) + np.float32(d[i]) * v
        for x in range(planes.shape[2]):
            s, t = column_weights[2 * x], column_weights[2 * x + 1]
            for channel in range(3):
                m, n = 3 * columns[2 * x] + channel, 3 * columns[2 * x + 1] + channel
                left = line[np.uint32(m)] * (one - s) + line[np.uint32(m + 3)] * s
                right = line[np.uint32(n)] * (one - t) + line[np.uint32(n + 3)] * t
                planes[channel, y, x] = (left + right) * scale


def _apply_rows(
    frame: np.ndarray,
    maps: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
    top: np.float32,
    rounding: np.float32,
    out: np.ndarray,
) -> None:
    """One pass over the frame. Only two rows of the maps are ever stretched to its width."""
    lines = np.empty((2, 2, frame.shape[1]), np.float32)  # by row parity: gains, offsets
    stretched = -1
    for y in range(frame.shape[0]):
        above, below = rows[y], min(rows[y] + 1, maps.shape[1] - 1)
        for row in range(max(above, stretched + 1), below + 1):
            for channel in range(6):
                source, line = maps[channel, row], lines[row % 2, channel // 3, channel % 3 :]
                scale = top if channel >= 3 else np.float32(1)
                for x in range(len(columns)):
                    left = source[np.uint32(columns[x])]
                    right = source[np.uint32(min(columns[x] + 1, len(source) - 1))]
                    line[3 * x] = (left + (right - left) * column_weights[x]) * scale
        stretched = below
        gain0, offset0 = lines[above % 2, 0], lines[above % 2, 1]
        gain1, offset1 = lines[below % 2, 0], lines[below % 2, 1]
        weight, pixels, results = row_weights[y], frame[y], out[y]
        for i in range(len(pixels)):
            gain = gain0[i] + (gain1[i] - gain0[i]) * weight
            offset = offset0[i] + (offset1[i] - offset0[i]) * weight
            value = np.float32(pixels[i]) * gain + offset + rounding
            results[i] = min(max(value, np.float32(0)), top)
