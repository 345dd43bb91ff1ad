"""Decoding every video track of a file, in step with the packets of its other tracks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.media import joins
from dehaze_sdk.media.containers import open_container
from dehaze_sdk.media.video_writer import to_bgr_frame
from dehaze_sdk.spec import check_pixels


class Picture(NamedTuple):
    track: int
    pts: int
    frame: av.VideoFrame  # BGR, with the field order and captions of the one that was decoded
    pixels: np.ndarray


def is_cover(stream: Any) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def rate_of(stream: Any) -> Fraction:
    return Fraction(stream.guessed_rate or 30)


def fits_its_rate(stream: Any) -> bool:
    """Whether no two frames fall in one period of the declared rate. This reads the whole file."""
    periods, scale = [], stream.time_base * rate_of(stream)
    with open_input(Path(stream.container.name)) as again, suppress(av.FFmpegError):
        for packet in again.demux(again.streams[stream.index]):
            if packet.pts is not None:
                periods.append(round(packet.pts * scale))
    return len(set(periods)) == len(periods)


@contextmanager
def open_input(path: Path) -> Iterator[Any]:
    try:
        # A playlist could name a URL; only local files may be opened.
        container = open_container(str(path.absolute()), options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        raise DehazeError(
            f"{path} is not a photo or video that can be read ({error.strerror}). Check the file."
        ) from error
    with container:
        yield container


def first_frames(path: Path) -> dict[int, av.VideoFrame]:
    """By track, for each that can be decoded. Cover art is not a track."""
    firsts: dict[int, av.VideoFrame] = {}
    with open_input(path) as container:
        tracks = [stream for stream in container.streams.video if not is_cover(stream)]
        if not tracks:
            raise DehazeError(f"{path} has no video track. Check the file.")
        pending = {stream.index: stream for stream in tracks if stream.codec_context is not None}
        for stream in pending.values():
            check_pixels(stream.codec_context.width, stream.codec_context.height, path)
        with suppress(av.FFmpegError):
            for packet in takewhile(lambda _: pending, container.demux(tracks)):
                if (index := packet.stream.index) in pending and _settles(packet, firsts):
                    del pending[index]
        if tracks[0].index not in firsts:
            raise DehazeError(f"{path} has no frame that can be decoded. Copy it again.")
    if any(part.is_alpha for frame in firsts.values() for part in frame.format.components):
        raise DehazeError(f"{path} has transparency, which would be lost. Dehaze it as PNG frames.")
    return dict(sorted(firsts.items()))


def _settles(packet: Any, firsts: dict[int, av.VideoFrame]) -> bool:
    """Whether this packet gives its track's first frame, or shows the track to be damaged."""
    try:
        frames = _frames_in(packet)
    except av.FFmpegError:
        return True
    if frames:
        firsts[packet.stream.index] = frames[0]
    return bool(frames)


def _is_last(packet: Any) -> bool:
    """PyAV ends each track with a packet that has neither bytes nor a place in the file."""
    return not packet.size and packet.pts is None and packet.pos is None


def _frames_in(packet: Any) -> list[av.VideoFrame]:
    """An empty packet repeats the frame before it, but a decoder would take it for the end."""
    return list(packet.decode()) if packet.size or _is_last(packet) else []


class _Decoder:
    def __init__(self, stream: Any, first: av.VideoFrame) -> None:
        stream.codec_context.thread_type = "AUTO"
        self.stream, self.packets = stream, 0
        self._size, self._reformatter = (first.width, first.height), VideoReformatter()
        self._step = max(1, round(1 / (rate_of(stream) * stream.time_base)))
        self._last: int | None = None

    def decode(self, packet: Any) -> Iterator[Picture]:
        self.packets += not _is_last(packet)
        for frame in _frames_in(packet):
            pts, last = frame.pts, self._last
            if pts is None or (last is not None and pts <= last):  # raw streams have none
                pts = 0 if last is None else last + self._step
            self._last = pts
            bgr = to_bgr_frame(frame, self._reformatter, self._size)
            yield Picture(self.stream.index, pts, bgr, np.ascontiguousarray(bgr.to_ndarray()))


def read_items(container: Any, firsts: dict[int, av.VideoFrame]) -> Iterator[Any]:
    """Yield the pictures of those tracks, and the packets of the others, in the file's order."""
    decoders = {index: _Decoder(container.streams[index], firsts[index]) for index in firsts}
    try:
        for packet in joins.demux(container):
            if decoder := decoders.get(packet.stream.index):
                yield from decoder.decode(packet)
            elif packet.size:
                yield packet
        if "mp4" in container.format.name and any(
            decoder.packets < len(decoder.stream.index_entries) for decoder in decoders.values()
        ):
            raise EOFError
    except (av.FFmpegError, EOFError) as error:
        raise DehazeError(
            f"{container.name} is damaged or cut off after {decoders[min(firsts)].packets} frames. "
            "Copy it again; the frames so far are in the .partial file."
        ) from error
