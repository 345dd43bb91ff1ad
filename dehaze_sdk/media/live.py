"""Cameras and network streams. The newest frame wins, so a slow consumer never falls behind."""

import re
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import cv2
import numpy as np

from dehaze_sdk.errors import DehazeError

_TIMEOUT = 5.0  # seconds of silence before a stream counts as dropped
_RETRY_PAUSE = 0.5


def is_live(source: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,2}|/dev/video[0-9]+|\w+://.*|.* ! .*", source, re.DOTALL))


def describe(source: str) -> str:
    """Name a source without its secrets, which can sit in a URL's user, path or query."""
    if " ! " in source:
        return "the GStreamer pipeline"
    if found := re.match(r"(\w+://)(?:.*@)?([^/?#;&]*)", source, re.DOTALL):
        return f"{found[1]}{found[2]}"
    return f"camera {source}"


class LiveStream:
    """Iterate to get the newest BGR frame of a camera index, a URL or a GStreamer pipeline.

    A dropped source is opened again for up to `patience` seconds; then iteration raises.
    `captured_at` is the `time.monotonic()` at which the frame last yielded arrived.
    """

    def __init__(self, source: int | str, *, patience: float = 60) -> None:
        self.name = describe(str(source))
        self.dropped = self.reconnects = 0
        self.captured_at = 0.0
        self._source, self._patience = str(source), patience
        self._changed = threading.Condition()
        self._newest: tuple[np.ndarray, float] | None = None
        self._failure = ""
        self._stopped = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        with self._changed:
            self._changed.wait_for(lambda: self._newest is not None or self._stopped.is_set())
        if self._newest is None:
            raise DehazeError(self._failure)

    def __iter__(self) -> Iterator[np.ndarray]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._newest is not None or self._stopped.is_set())
                if self._newest is None:
                    break
                (frame, self.captured_at), self._newest = self._newest, None
            yield frame
        if self._failure:
            raise DehazeError(self._failure)

    def close(self) -> None:
        self._stopped.set()
        self._reader.join()

    def __enter__(self) -> "LiveStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self) -> None:
        last_frame: float | None = None
        while not self._stopped.is_set():
            cause = "it ended"
            try:
                with closing(_frames(self._source)) as frames:
                    for count, frame in enumerate(frames):
                        self.reconnects += count == 0 and last_frame is not None
                        last_frame = time.monotonic()
                        with self._changed:
                            self.dropped += self._newest is not None
                            self._newest = frame, last_frame
                            self._changed.notify_all()
                        if self._stopped.is_set():
                            break
            except Exception as error:  # only `strerror` is free of the URL and its password
                cause = getattr(error, "strerror", None) or type(error).__name__
            if last_frame is None or time.monotonic() - last_frame > self._patience:
                self._failure = (
                    f"No frames come from {self.name} ({cause}). "
                    "Check that it is on, and its address, login and permissions."
                )
                self._stopped.set()
            self._stopped.wait(_RETRY_PAUSE)
        with self._changed:
            self._changed.notify_all()


def _frames(source: str) -> Generator[np.ndarray, None, None]:
    if " ! " in source or "://" not in source:
        yield from _capture(source)
        return
    from av.video.reformatter import VideoReformatter

    from dehaze_sdk.media.containers import open_container
    from dehaze_sdk.media.video_writer import to_bgr

    options = {"rtsp_transport": "tcp", "analyzeduration": "500000"}
    with open_container(source, options=options, timeout=_TIMEOUT) as container:
        reformatter = VideoReformatter()
        for frame in container.decode(video=0):
            yield to_bgr(frame, reformatter, (frame.width, frame.height))


def _capture(source: str) -> Iterator[np.ndarray]:
    if " ! " not in source:
        capture = cv2.VideoCapture(int(source.removeprefix("/dev/video")))
    elif cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        # OpenCV logs a pipeline that fails, password and all. The switch moved in OpenCV 5.
        logging: Any = getattr(cv2.utils, "logging", cv2)
        logging.setLogLevel(0)
        capture = cv2.VideoCapture(source, cv2.CAP_GSTREAMER)
    else:
        raise OSError(0, "this OpenCV has no GStreamer; JetPack's and Debian's builds do")
    try:
        if not capture.isOpened():
            raise OSError(0, "it does not open")
        while (frame := capture.read()[1]) is not None:
            yield frame if frame.ndim == 3 else cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR)
    finally:
        capture.release()
