"""DehazeEngine: frames in, clear frames out, whatever the model and the backend."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

import cv2
import numpy as np

from dehaze_sdk import bundled, frames, maps
from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends import device_arrays, selection
from dehaze_sdk.backends.base import Backend
from dehaze_sdk.concurrency import ordered_map
from dehaze_sdk.errors import DehazeError, check_choice
from dehaze_sdk.files import PathLike

Frame = TypeVar("Frame")


def check_strength(strength: float) -> None:
    if not (isinstance(strength, int | float | np.number) and 0 <= strength <= 1):
        raise DehazeError(f"The strength is {strength!r}. Give a number from 0 to 1.")


class DehazeEngine:
    """Runs a plan, an ONNX file, a .pt2 or a bundled model. Threads may share one.

    `backend`, `device` and `precision` tell what is really in use. Asking for one that this machine
    cannot give raises `DehazeError`.
    """

    def __init__(
        self,
        model: PathLike = bundled.DEFAULT,
        *,
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        color: str = "bgr",
    ) -> None:
        check_choice("color", color, ("bgr", "rgb"))
        self._backend = selection.open_backend(Artefact.open(model), backend, device, precision)
        self.spec = self._backend.spec
        self.backend = self._backend.name
        self.device = self._backend.device
        self.precision = self._backend.precision
        self.color = color
        self._idle = threading.Condition()
        self._calls = 0
        self._closed = False

    def __repr__(self) -> str:
        weights = ", random weights" if self.spec.weights == "random" else ""
        return f"{self.spec.model} ({self.backend}, {self.device}, {self.precision}{weights})"

    @property
    def device_ms(self) -> float:
        """How long the device spent on the last host frame, without copies."""
        return self._backend.device_ms

    def run(
        self,
        image: Frame,
        *,
        strength: float = 1.0,
        out: Frame | None = None,
        color: str | None = None,
        stream: Any = None,
    ) -> Frame:
        """Return the dehazed image, of the size and kind that was given.

        `image` is a NumPy array (grey or colour, with or without alpha; uint8, uint16 or float in
        [0, 1]), a batch of such (N, H, W, C), a PIL image, or a uint8 CUDA array. `strength` blends
        from the input (0) to the full result (1). `out` receives the result. `color` overrides the
        engine's channel order. `stream` is the CUDA stream that a CUDA array is ordered against.
        """
        check_strength(strength)
        color = color or self.color
        check_choice("color", color, ("bgr", "rgb"))
        result: Any
        with self._in_use() as backend:
            if not isinstance(image, np.ndarray) and device_arrays.is_on_device(image):
                if strength != 1:
                    raise DehazeError("strength needs a host frame. Blend CUDA arrays yourself.")
                result = backend.infer_device(image, out, stream, swap=color == "rgb")
            elif frames.is_pil(image):
                if out is not None:
                    raise DehazeError("out= needs an array. Use the PIL image that run returns.")
                pixels = self._run_array(frames.pil_pixels(image), strength, None, "rgb")  # type: ignore[arg-type]
                result = frames.to_pil(pixels, image)  # type: ignore[arg-type]
            elif isinstance(image, np.ndarray) and image.ndim == 4:
                result = self._run_batch(image, strength, out, color)
            else:
                result = self._run_array(image, strength, out, color)
        return result

    def map(self, images: Iterable[Frame], *, strength: float = 1.0) -> Iterator[Frame]:
        """Yield results in order. On a GPU, upload, compute and download of host frames overlap."""
        images = iter(images)
        first = list(islice(images, 1))
        images = chain(first, images)
        if self._backend.depth == 1 or not (first and isinstance(first[0], np.ndarray)):
            yield from (self.run(image, strength=strength) for image in images)
            return
        # The source may refill its buffer while a frame waits its turn.
        owned: Iterable[Any] = (im.copy() if isinstance(im, np.ndarray) else im for im in images)
        yield from ordered_map(
            lambda im: self.run(im, strength=strength), owned, self._backend.depth
        )

    def close(self) -> None:
        """Wait for calls in progress, then free the device's memory."""
        with self._idle:
            was_closed, self._closed = self._closed, True
            self._idle.wait_for(lambda: not self._calls)
        if not was_closed:
            self._backend.close()

    def __enter__(self) -> "DehazeEngine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _in_use(self) -> Iterator[Backend]:
        with self._idle:
            if self._closed:
                raise DehazeError("This engine is closed. Create a new DehazeEngine.")
            self._calls += 1
        try:
            yield self._backend
        finally:
            with self._idle:
                self._calls -= 1
                self._idle.notify_all()

    def _run_array(self, image: Any, strength: float, out: Any, color: str) -> np.ndarray:
        frames.check(image)
        _check_out(image, out)
        if strength == 0:
            result = image.copy()
        else:
            bgr = frames.to_bgr(image, color)
            direct = bgr is image and out is not None and out.flags.c_contiguous
            target = out if direct and not np.may_share_memory(out, image) else np.empty_like(bgr)
            self._dehaze(bgr, target)
            if frames.channels(image) > 2 and frames.is_monochrome(bgr):
                frames.remove_tint(target)
            if strength < 1:
                cv2.addWeighted(target, float(strength), bgr, 1 - float(strength), 0, target)
            result = frames.from_bgr(target, image, color)
        if out is not None and result is not out:
            np.copyto(out, result)
        return result if out is None else out

    def _run_batch(self, batch: np.ndarray, strength: float, out: Any, color: str) -> np.ndarray:
        _check_out(batch, out)
        out = np.empty(batch.shape, batch.dtype) if out is None else out
        plain = batch.dtype == np.uint8 and batch.shape[3] == 3 and (strength, color) == (1, "bgr")
        size = self._backend.batch_for(*batch.shape[1:3]) if plain else 1
        for start in range(0, len(batch), size):
            part, results = batch[start : start + size], out[start : start + size]
            if size > 1 and not any(map(frames.is_monochrome, part)):
                self._backend.infer(part, results)
                continue
            for frame, result in zip(part, results, strict=True):
                self._run_array(frame, strength, result, color)
        return out

    def _dehaze(self, bgr: np.ndarray, out: np.ndarray) -> None:
        height, width = bgr.shape[:2]
        if self._backend.gives_maps:
            assert self.spec.thumbnail is not None
            small = maps.thumbnail(bgr, self.spec.thumbnail)
            maps.apply(bgr, self._backend.infer_maps(small), out)
            return
        size = self.spec.working_size(width, height)
        if size == (width, height) and bgr.dtype == np.uint8:
            self._infer(bgr, out)
            return
        before = frames.to_uint8(cv2.resize(bgr, size, interpolation=cv2.INTER_AREA))
        after = np.empty_like(before)
        self._infer(before, after)
        maps.apply(bgr, maps.fit(before, after), out)

    def _infer(self, bgr: np.ndarray, out: np.ndarray) -> None:
        height, width = bgr.shape[:2]
        padded = frames.pad_to(bgr, self.spec.min_side, self.spec.min_side)
        if padded is bgr:
            self._backend.infer(bgr[None], out[None])
            return
        self._backend.infer(padded[None], padded[None])
        out[:] = padded[:height, :width]


def _check_out(image: np.ndarray, out: Any) -> None:
    if out is not None and not (
        isinstance(out, np.ndarray)
        and (out.shape, out.dtype) == (image.shape, image.dtype)
        and out.flags.writeable
    ):
        raise DehazeError(
            f"out must be a writable {image.dtype} array of shape {image.shape}, like the image."
        )
