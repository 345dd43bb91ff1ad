"""Known frames, for checking that an artefact or a backend gives the right answer."""

import base64
from collections.abc import Callable

import cv2
import numpy as np

from dehaze_sdk import bundled
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.spec import Size, Spec

Run = Callable[[np.ndarray], np.ndarray]  # a BGR uint8 frame to one like it
PROBE_SIZE = (131, 97)  # odd, so padding and cropping are checked too
_GRID = (12, 9)
_TOLERANCE = 8  # levels; INT8 moves a cell's mean by 3 or so, haze removal by tens


def sample(size: Size = (1600, 1200)) -> np.ndarray:
    """The bundled hazy photo, as BGR."""
    photo = cv2.imdecode(np.fromfile(bundled.SAMPLE, np.uint8), cv2.IMREAD_COLOR)
    assert photo is not None
    smaller = size[0] < photo.shape[1]
    return cv2.resize(photo, size, interpolation=cv2.INTER_AREA if smaller else cv2.INTER_CUBIC)


def frames(size: Size = PROBE_SIZE) -> dict[str, np.ndarray]:
    photo = sample(size)
    return {
        "photo": photo,
        "black": np.zeros_like(photo),
        "white": np.full_like(photo, 255),
        "noise": np.random.default_rng(0).integers(0, 256, photo.shape, np.uint8),
    }


def thickened(frame: np.ndarray) -> np.ndarray:
    """The frame behind dense, bluish smoke."""
    return frame // 4 + np.array([160, 148, 140], np.uint8)


def _answer(run: Run, thick: bool) -> np.ndarray:
    """The known frames are computed, so that stored answers outlive any change of sample photo."""
    y, x = np.mgrid[: PROBE_SIZE[1], : PROBE_SIZE[0]]
    scene = np.dstack([x * y % 97, (x // 5 + y // 7) % 2 * 90, (3 * x + y) % 120])
    frame = (scene * (y[..., None] + 40) // 140 + 170 - y[..., None]).astype(np.uint8)
    if thick:  # a model may take the other for clear, and then doing nothing would pass
        frame = thickened(frame)
    return cv2.resize(run(frame), _GRID, interpolation=cv2.INTER_AREA).ravel()


def reference(run: Run, *, thick: bool = False) -> str:
    return base64.b64encode(_answer(run, thick).tobytes()).decode()


def check_reference(run: Run, spec: Spec, subject: str) -> None:
    error = 0
    for thick, stored in ((False, spec.reference), (True, spec.thick_reference)):
        if stored:
            expected = np.frombuffer(base64.b64decode(stored), np.uint8)
            error = max(error, np.abs(_answer(run, thick).astype(int) - expected).max())
    if error > _TOLERANCE:
        raise DehazeError(
            f"{subject} is {error} levels off on a known frame, so it cannot be trusted. "
            'Try precision="fp32" or another backend.'
        )
