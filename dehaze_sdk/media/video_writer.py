"""Encoding frames in the likeness of a source video."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.codec.context import Flags
from av.video.frame import PictureType
from av.video.reformatter import Interpolation, VideoReformatter

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.media.containers import open_container
from dehaze_sdk.signals import uninterrupted
from dehaze_sdk.spec import Size

_H264 = ("libx264", {"crf": "18", "preset": "veryfast"})
_VP9 = ("libvpx-vp9", {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6"})
ENCODERS = dict.fromkeys((".mp4", ".m4v", ".mov", ".mkv", ".avi", ".ts", ".mts"), _H264) | {
    ".webm": _VP9
}
# A live file is written in one-second parts that play without an index, should the end never come.
# An MP4 turns into an ordinary one as it closes. AVI and MPEG-TS are such parts already.
_MP4_PARTS = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000"}
_MATROSKA_PARTS = {"cluster_time_limit": "1000"}
_PARTS = {
    **dict.fromkeys((".mp4", ".m4v", ".mov"), _MP4_PARTS),
    **dict.fromkeys((".mkv", ".webm"), _MATROSKA_PARTS),
}
_RGB, _BT709 = 0, 1
_LIMITED_RANGE, _FULL_RANGE = 1, 2
# swscale's default rounding darkens each round trip by a level or more.
# Point sampling returns chroma as it came; bilinear gives false colours at 16 bits (FFmpeg 8).
# The numbers are SWS_ACCURATE_RND and SWS_FULL_CHR_H_INT, which PyAV 17 does not name.
EXACT = Interpolation.POINT | 0x40000 | 0x2000


def is_deep(frame: av.VideoFrame) -> bool:
    return max(component.bits for component in frame.format.components) > 8


def _is_grey(frame: av.VideoFrame) -> bool:
    return len(frame.format.components) == 1 and not (
        frame.format.has_palette or frame.format.is_rgb
    )


def to_bgr_frame(frame: av.VideoFrame, reformatter: VideoReformatter, size: Size) -> av.VideoFrame:
    """Convert by the frame's own matrix and range."""
    return reformatter.reformat(
        frame,
        *size,
        "bgr48le" if is_deep(frame) else "bgr24",
        src_color_range=frame.color_range,
        interpolation=EXACT,
    )


def to_bgr(frame: av.VideoFrame, reformatter: VideoReformatter, size: Size) -> np.ndarray:
    return np.ascontiguousarray(to_bgr_frame(frame, reformatter, size).to_ndarray())


@contextmanager
def open_output(path: Path, *, live: bool = False) -> Iterator[Any]:
    """Write to NAME.partial.SUFFIX, which a failure leaves playable and success renames.

    A `live` source cannot be read again, so its file stays playable even after a kill.
    """
    if path.suffix.lower() not in ENCODERS:
        raise DehazeError(f"{path} has no video suffix. Choose from {', '.join(ENCODERS)}.")
    names = (path.with_suffix(f".partial{n or ''}{path.suffix}") for n in itertools.count())
    partial = next(name for name in names if not name.exists())
    options = {"flush_packets": "1", **_PARTS.get(path.suffix.lower(), {})} if live else {}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_container(str(partial.absolute()), "w", container_options=options) as container:
            try:
                yield container
            except BaseException:
                with suppress(Exception):  # a second failure would hide the cause
                    _drain(container)
                raise
            _drain(container)
        partial.replace(path)
    except (av.FFmpegError, OSError) as error:
        raise DehazeError(
            f"Cannot write {path}: {error.strerror}. Check the folder, the free space and that "
            "the input plays, or try a .mkv."
        ) from error


def _drain(container: Any) -> None:
    for stream in container.streams.video:
        if stream.codec_context is not None and stream.codec_context.is_open:
            with suppress(av.error.EOFError):
                container.mux(stream.encode(None))


class VideoWriter:
    """Adds a stream with the depth, chroma, fields, colour tags and rotation of `like`."""

    def __init__(
        self, container: Any, like: av.VideoFrame, size: Size, time_base: Fraction, rate: Fraction
    ) -> None:
        self._container, self._time_base = container, time_base
        self._reformatter, self._resizer = VideoReformatter(), VideoReformatter()
        codec, options = ENCODERS[Path(container.name).suffix.lower()]
        stream = self.stream = container.add_stream(codec, rate, options=options)
        context = stream.codec_context
        context.width, context.height = size
        context.pix_fmt = _pixel_format(like)
        stream.time_base = context.time_base = time_base
        context.thread_type = "FRAME"
        # x264 needs whole chroma rows in each field.
        if like.interlaced_frame and not like.height % (4 if "420" in context.pix_fmt else 2):
            context.flags |= Flags.interlaced_dct | Flags.interlaced_me
        is_yuv = not like.format.is_rgb and like.colorspace != _RGB
        context.colorspace = like.colorspace if is_yuv else _BT709
        context.color_range = _FULL_RANGE if "yuvj" in like.format.name else like.color_range
        context.color_primaries, context.color_trc = like.color_primaries, like.color_trc
        if matrix := like.side_data.get("DISPLAYMATRIX"):
            stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())

    @classmethod
    def plain(cls, container: Any, first: np.ndarray, time_base: Fraction) -> "VideoWriter":
        """For frames that come from no file: 8-bit BT.709."""
        size = (first.shape[1], first.shape[0])
        like = av.VideoFrame(*size, "yuv420p")
        like.colorspace, like.color_range = _BT709, _LIMITED_RANGE
        return cls(container, like, size, time_base, Fraction(30))

    def write(self, bgr: np.ndarray, pts: int, over: av.VideoFrame | None = None) -> None:
        """`over` is the BGR frame that this replaces, and is overwritten.

        PyAV has no other way to give a frame its field order and closed captions.
        """
        context = self.stream.codec_context
        if over is None:
            depth = "bgr24" if bgr.dtype == np.uint8 else "bgr48le"
            frame = av.VideoFrame.from_numpy_buffer(bgr, depth)
        else:
            frame, size = over, (context.width, context.height)
            if (over.width, over.height) != size:
                frame = self._resizer.reformat(over, *size, interpolation=Interpolation.POINT)
            frame.make_writable()
            frame.to_ndarray()[:] = bgr
            frame.pict_type = PictureType.NONE  # the encoder would obey it
        frame = self._reformatter.reformat(
            frame,
            format=context.pix_fmt,
            dst_colorspace=context.colorspace,
            dst_color_range=context.color_range,
            interpolation=EXACT,
        )
        frame.pts, frame.time_base = pts, self._time_base
        with uninterrupted():  # a dropped packet would smear the frames that refer to it
            self._container.mux(self.stream.encode(frame))


def _pixel_format(like: av.VideoFrame) -> str:
    across, down = like.format.chroma_width(4) < 4, like.format.chroma_height(4) < 4
    if _is_grey(like):  # it has no chroma to lose, and every player has 4:2:0
        across = down = True
    even = not (like.width % 2 or like.height % 2)  # H.264 halves only even sides
    chroma = {(True, True): "420", (True, False): "422"}.get((across and even, down), "444")
    return f"yuv{chroma}p{'10le' if is_deep(like) else ''}"
