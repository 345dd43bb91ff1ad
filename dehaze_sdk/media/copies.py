"""What a video file holds beside its pictures, carried to the output."""

import io
import math
from collections.abc import Collection
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.media.containers import open_container
from dehaze_sdk.media.sound import Converter
from dehaze_sdk.media.video_reader import is_cover, open_input

# FFmpeg takes any data track into some formats, but can describe only these. GoPro's is bin_data.
_DATA = ("bin_data", "klv", "timed_id3")
_COVERS = {"mjpeg": "jpeg", "png": "png"}
_MPEG_TS = ("aac", "aac_latm", "ac3", "eac3", "dts", "truehd", "mp2", "mp3", "opus", "dvb_subtitle")
_AVCHD = ("pcm_bluray", "hdmv_pgs_subtitle")  # these need the camcorders' form of MPEG-TS
_NO_CHAPTERS = ("avi", "mpegts")
_MAX_DELAY = 0.5  # in seconds; FFmpeg refuses a longer step back, which is no jitter
_HALF = Fraction(1, 2)  # FFmpeg rounds to the nearest tick


class Copies:
    """Sound that does not fit is converted, subtitles raise, and the rest is in `left_out`."""

    def __init__(self, source: Any, output: Any, target: Path, dehazed: Collection[int]) -> None:
        self.left_out: list[str] = []
        self._source, self._output, self._target = source, output, target
        self._copies: dict[int, Any] = {}
        self._converters: dict[int, Converter] = {}
        self._times: dict[int, int] = {}
        output.metadata.update(source.metadata)
        self._add_chapters()
        tracks = [s for s in (*source.streams.audio, *source.streams.subtitles) if _codec(s)]
        self._avchd = source.format.name == output.format.name == "mpegts" and any(
            _codec(stream) in _AVCHD for stream in tracks
        )
        if self._avchd:
            output.container_options["mpegts_m2ts_mode"] = "1"
        for stream in tracks:
            self._add_track(stream)
        for stream in source.streams:
            if stream.index not in (*dehazed, *self._copies, *self._converters):
                self._offer(stream)

    def write(self, packet: Any, now: Fraction) -> None:
        """`now` is the time of the latest picture, in seconds."""
        index = packet.stream.index
        if index in self._converters:
            self._converters[index].write(packet)
        if index not in self._copies:
            return
        if packet.stream.type == "data":  # a drone's KLV may have no clock, or an unsteady one
            time = round(now / packet.time_base) if packet.pts is None else packet.pts
            time = self._times[index] = max(time, self._times.get(index, time))
            packet.pts = packet.dts = time
        elif packet.stream.type == "audio" and packet.dts is not None:
            self._keep_in_order(packet)
        packet.stream = self._copies[index]
        self._output.mux(packet)

    def finish(self) -> None:
        for converter in self._converters.values():
            converter.finish()

    def _keep_in_order(self, packet: Any) -> None:
        """A recorder's unsteady clock can put two packets on one tick of the output, or back."""
        self._output.start_encoding()  # which settles that tick
        index = packet.stream.index
        tick = self._copies[index].time_base / packet.time_base
        if index in self._times:
            gap = not self._output.format.flags & av.format.Flags.ts_nonstrict.value
            earliest = math.ceil((self._times[index] + gap - _HALF) * tick)
            if 0 < (earliest - packet.dts) * packet.time_base < _MAX_DELAY:
                packet.pts = packet.dts = earliest
        self._times[index] = math.floor(packet.dts / tick + _HALF)

    def _add_chapters(self) -> None:
        chapters = self._source.chapters()
        if chapters and self._output.format.name in _NO_CHAPTERS:
            self.left_out.append("the chapters")
        else:
            self._output.set_chapters([c for c in chapters if 0 <= c["start"] <= c["end"]])

    def _offer(self, stream: Any) -> None:
        kind = self._output.format.name
        if stream.type == "data":
            if stream.discard == av.stream.Discard.all or "timecode" in stream.metadata:
                return  # these are written anew, from the chapters and the video's timecode
            name = f"data track {stream.index}"
            fits = stream.name in _DATA and kind in self._source.format.name.split(",")
        elif stream.type == "attachment":
            name, fits = f"the attachment {stream.name!r}", kind == "matroska"
        elif is_cover(stream):
            name, fits = "the cover art", kind in ("mp4", "matroska") and _is_plain_cover(stream)
            if fits and kind == "matroska":
                self._attach(stream)
                return
        else:
            name, fits = f"track {stream.index}, which cannot be decoded", False
        if fits:
            self._add(stream)
        else:
            self.left_out.append(name)

    def _add_track(self, stream: Any) -> None:
        """Sound or subtitles."""
        if self._holds(stream):
            self._add(stream)
        elif stream.type == "audio":
            converter = self._converters[stream.index] = Converter(stream, self._output)
            _label(converter.stream, stream)
        else:
            raise DehazeError(
                f"{self._target} cannot hold {_codec(stream)} subtitles. Write a .mkv, or the "
                "input's own format."
            )

    def _holds(self, stream: Any) -> bool:
        kind = self._output.format.name
        if kind == "mpegts":  # it takes anything, as bytes that no player can identify
            return _codec(stream) in _MPEG_TS + _AVCHD * self._avchd
        try:
            with open_container(io.BytesIO(), "w", format=kind) as trial:
                copy = trial.add_stream_from_template(stream, opaque=True)
                trial.start_encoding()
                # Some sound is refused only as the file closes, which would waste the whole job.
                if stream.type == "audio" and (packet := self._first_packet(stream)).size:
                    packet.stream = copy
                    trial.mux(packet)
        except (ValueError, av.FFmpegError):
            return False
        return True

    def _add(self, stream: Any) -> None:
        copy = self._output.add_stream_from_template(stream, opaque=True)
        self._copies[stream.index] = copy
        _label(copy, stream)

    def _attach(self, cover: Any) -> None:
        """Matroska would take a copy for a video track."""
        kind = _COVERS[str(_codec(cover))]
        name = cover.metadata.get("filename", f"cover.{kind}")
        self._output.add_attachment(name, f"image/{kind}", bytes(self._first_packet(cover)))

    def _first_packet(self, stream: Any) -> Any:
        with open_input(Path(self._source.name)) as again:
            return next(again.demux(again.streams[stream.index]))


def _codec(stream: Any) -> str | None:
    """None where FFmpeg has no decoder. PyAV cannot copy such a track either."""
    context = stream.codec_context
    return None if context is None else str(context.codec.canonical_name)


def _label(copy: Any, stream: Any) -> None:
    copy.metadata.update(stream.metadata)
    copy.disposition = stream.disposition


def _is_plain_cover(stream: Any) -> bool:
    thumbnails = stream.disposition & av.stream.Disposition.timed_thumbnails
    return not thumbnails and _codec(stream) in _COVERS
