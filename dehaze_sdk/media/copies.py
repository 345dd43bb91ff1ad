"""What a video file holds beside its pictures, carried to the output untouched."""

from collections.abc import Collection
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.media.video_reader import is_cover, open_input

# FFmpeg takes any data track into some formats, but can describe only these. GoPro's is bin_data.
_DATA = ("bin_data", "klv", "timed_id3")
_COVERS = {"mjpeg": "jpeg", "png": "png"}
_NO_CHAPTERS = ("avi", "mpegts")


class Copies:
    """Sound and subtitles must fit the output. Anything else that does not is in `left_out`."""

    def __init__(self, source: Any, output: Any, target: Path, dehazed: Collection[int]) -> None:
        self.left_out: list[str] = []
        self._source, self._output, self._target = source, output, target
        self._copies: dict[int, Any] = {}
        self._times: dict[int, int] = {}
        output.metadata.update(source.metadata)
        self._add_chapters()
        for stream in (*source.streams.audio, *source.streams.subtitles):
            self._add(stream)
        for stream in source.streams:
            if stream.index not in (*dehazed, *self._copies):
                self._offer(stream)

    def write(self, packet: Any, now: Fraction) -> None:
        """`now` is the time of the latest picture, in seconds."""
        index = packet.stream.index
        if index not in self._copies:
            return
        if packet.stream.type == "data":  # a drone's KLV may have no clock, or an unsteady one
            time = round(now / packet.time_base) if packet.pts is None else packet.pts
            time = self._times[index] = max(time, self._times.get(index, time))
            packet.pts = packet.dts = time
        packet.stream = self._copies[index]
        self._output.mux(packet)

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

    def _add(self, stream: Any) -> None:
        try:
            copy = self._output.add_stream_from_template(stream, opaque=True)
        except ValueError as error:
            raise DehazeError(
                f"{self._target} cannot hold the {stream.type} track ({error}). Write a .mkv, or "
                "the input's own format."
            ) from error
        copy.metadata.update(stream.metadata)
        copy.disposition = stream.disposition
        self._copies[stream.index] = copy

    def _attach(self, cover: Any) -> None:
        """Matroska would take a cover for a video track. Its picture is known only as a packet."""
        with open_input(Path(self._source.name)) as again:
            picture = bytes(next(again.demux(again.streams[cover.index])))
        kind = _COVERS[cover.name]
        name = cover.metadata.get("filename", f"cover.{kind}")
        self._output.add_attachment(name, f"image/{kind}", picture)


def _is_plain_cover(stream: Any) -> bool:
    thumbnails = stream.disposition & av.stream.Disposition.timed_thumbnails
    return not thumbnails and stream.codec_context is not None and stream.name in _COVERS
