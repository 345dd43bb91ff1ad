"""Importing whichever TensorRT is installed."""

import functools
from collections import deque
from importlib.util import find_spec
from typing import Any

from dehaze_sdk.errors import DehazeError, require

_EXTRAS = {"tensorrt": "tensorrt", "tensorrt_rtx": "tensorrt-rtx"}  # by preference
_OLDEST = (10, 3)


def available() -> str | None:
    return next((name for name in _EXTRAS if find_spec(name)), None)


def load(name: str | None = None) -> Any:
    name = name if name in _EXTRAS else available() or "tensorrt"
    trt = require(name, _EXTRAS[name])
    if name == "tensorrt" and tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST:
        raise DehazeError(
            f"TensorRT {trt.__version__} is too old. Install 10.3 or later (JetPack 6.1 or later)."
        )
    return trt


def version(trt: Any) -> str:
    return f"{trt.__name__} {trt.__version__}"


@functools.cache
def logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it sees, and gives reasons nowhere else."""

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self._errors: deque[str] = deque(maxlen=3)

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self._errors.append(message)

        def take(self) -> str:
            errors, self._errors = self._errors, deque(maxlen=3)
            return "; ".join(errors) or "it gave no reason"

    return Logger()
