"""Encoding a sound track again, for an output that cannot hold it as it is."""

from contextlib import suppress
from fractions import Fraction
from typing import Any

import av

_CODECS = {"matroska": "flac", "avi": "pcm_s16le", "webm": "libopus"}  # AAC for the others
_RATE = 48_000
_PAUSE = 0.08  # in seconds; a shorter gap is jitter
_BITS_A_CHANNEL = 96_000  # in a second


class Converter:
    def __init__(self, source: Any, output: Any) -> None:
        self._output, heard = output, source.codec_context
        codec = av.Codec(_CODECS.get(output.format.name, "aac"), "w")
        self.stream = output.add_stream(
            codec.name,
            (heard.sample_rate if codec.lossless else 0) or _RATE,
            layout=f"{heard.layout.nb_channels or 2}c",  # encoders refuse unnamed channels
        )
        context = self.stream.codec_context
        if not codec.lossless:
            context.bit_rate = _BITS_A_CHANNEL * context.layout.nb_channels
        elif codec.name == "flac" and heard.format is not None and heard.format.bits > 16:
            context.format = "s32"
        self._next: int | None = None  # in samples
        self._form: tuple[str, str, int] | None = None
        self._resampler = av.AudioResampler()

    def write(self, packet: Any) -> None:
        frames = []
        with suppress(av.FFmpegError):  # as players do; a recording can begin inside a packet
            frames = packet.decode()
        for frame in frames:
            form = (frame.format.name, frame.layout.name, frame.sample_rate)
            if form != self._form:  # a broadcast switches between stereo and surround
                self._encode(None)
                context = self.stream.codec_context
                self._resampler = av.AudioResampler(context.format, context.layout, context.rate)
                self._form = form
            self._keep_time(frame)
            self._encode(frame)

    def finish(self) -> None:
        self._encode(None)
        self._output.mux(self.stream.encode(None))

    def _keep_time(self, frame: av.AudioFrame) -> None:
        """Samples are counted, since timestamps can be coarse or unsteady. Pauses are kept."""
        rate = self.stream.codec_context.rate
        stamped = round((frame.time or 0) * rate)
        if self._next is None or stamped > self._next + _PAUSE * rate:
            self._next = stamped

    def _encode(self, frame: av.AudioFrame | None) -> None:
        for resampled in self._resampler.resample(frame):
            resampled.time_base = Fraction(1, resampled.sample_rate)
            resampled.pts = start = self._next or 0
            self._next = start + resampled.samples
            self._output.mux(self.stream.encode(resampled))
