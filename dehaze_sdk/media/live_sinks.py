"""Sending a dehazed live stream to a file, a window, or both."""

import time
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.frames import to_uint8
from dehaze_sdk.media.jobs import JobOptions, check_target
from dehaze_sdk.media.live import LiveStream
from dehaze_sdk.media.steady import Steady
from dehaze_sdk.media.video_writer import VideoWriter, open_output

_TICK = Fraction(1, 1000)


class _Window:
    """Tk comes with Python; the headless OpenCV that servers need has no windows."""

    def __init__(self, title: str) -> None:
        try:
            import tkinter

            self._root = tkinter.Tk()
        except Exception as error:  # no Tk, or no display
            raise DehazeError(
                f"Cannot open a preview ({error}). Install python3-tk and use a desktop, "
                "or write to a file with -o."
            ) from error
        self.closed = False
        self._root.title(title)
        self._root.protocol("WM_DELETE_WINDOW", lambda: setattr(self, "closed", True))
        self._image = tkinter.PhotoImage(master=self._root)
        tkinter.Label(self._root, image=self._image).pack()

    def show(self, bgr: np.ndarray) -> None:
        scale = min(1, 0.9 * self._root.winfo_screenwidth() / bgr.shape[1])
        fitted = cv2.resize(to_uint8(bgr), None, fx=scale, fy=scale)
        self._image.configure(data=cv2.imencode(".ppm", fitted)[1].tobytes())
        self._root.update()

    def close(self) -> None:
        self._root.destroy()


def dehaze_live(
    engine: DehazeEngine,
    stream: LiveStream,
    target: Path | None,
    options: JobOptions,
    *,
    preview: bool = False,
    seconds: float | None = None,
) -> int:
    """Run until Ctrl-C, the window's closing or `seconds`. Return the number of frames dehazed."""
    steady, writer, count, last_pts = Steady(), None, 0, -1
    start = time.monotonic()
    with ExitStack() as stack:
        window = _Window(f"dehaze: {stream.name}") if preview else None
        if window:
            stack.callback(window.close)
        if target:
            check_target(None, target, options)
        output = stack.enter_context(open_output(target, live=True)) if target else None
        stack.enter_context(suppress(KeyboardInterrupt))  # the normal end of a recording
        for hazy in stream:
            start = start if count else stream.captured_at
            clear = engine.run(hazy, strength=options.strength, color="bgr")
            clear = steady(hazy, clear) if options.steady else clear
            shown = np.hstack([hazy, clear]) if options.compare else clear
            count += 1
            if output is not None:
                writer = writer or VideoWriter.plain(output, shown, _TICK)
                last_pts = max(last_pts + 1, round((stream.captured_at - start) / _TICK))
                writer.write(shown, last_pts)
            if window:
                window.show(shown)
            if (window and window.closed) or (seconds and stream.captured_at - start >= seconds):
                break
    return count
