"""Dehazing a video file. Timestamps are kept, and audio and subtitles are copied untouched."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import repeat, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from dehaze_sdk.concurrency import ordered_map
from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.media import joins
from dehaze_sdk.media.jobs import Job, JobOptions
from dehaze_sdk.media.steady import Steady
from dehaze_sdk.media.video_writer import VideoWriter, open_output, to_bgr
from dehaze_sdk.progress import progress_bar
from dehaze_sdk.spec import check_pixels


class _Picture(NamedTuple):
    pts: int
    duration: int
    hazy: np.ndarray
    clear: np.ndarray | None = None


@contextmanager
def _open_input(path: Path) -> Iterator[Any]:
    try:
        # A playlist could name a URL; only local files may be opened.
        container = av.open(str(path.absolute()), options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        raise DehazeError(
            f"{path} is not a photo or video that can be read ({error.strerror}). Check the file."
        ) from error
    with container:
        if not container.streams.video:
            raise DehazeError(f"{path} has no video track. Check the file.")
        context = container.streams.video[0].codec_context
        check_pixels(context.width, context.height, path)
        yield container


def _first_frame(path: Path) -> av.VideoFrame:
    with _open_input(path) as container:
        try:
            frame = next(container.decode(video=0))
        except (StopIteration, av.FFmpegError) as error:
            raise DehazeError(f"{path} has no frame that can be decoded. Copy it again.") from error
    if any(component.is_alpha for component in frame.format.components):
        raise DehazeError(f"{path} has transparency, which would be lost. Dehaze it as PNG frames.")
    return frame


def read_items(container: Any, size: tuple[int, int], step: int) -> Iterator[Any]:
    """Yield pictures, and the packets of the other tracks, in the file's order."""
    stream, reformatter = container.streams.video[0], VideoReformatter()
    stream.codec_context.thread_type = "AUTO"
    packets, last = 0, None
    try:
        for packet in joins.demux(container):
            if packet.stream.index != stream.index:
                if packet.size:
                    yield packet
                continue
            packets += packet.size > 0
            for frame in packet.decode():
                pts = frame.pts
                if pts is None or (last is not None and pts <= last):  # raw streams have none
                    pts = 0 if last is None else last + step
                last = pts
                yield _Picture(pts, frame.duration, to_bgr(frame, reformatter, size))
        if "mp4" in container.format.name and packets < len(stream.index_entries):
            raise EOFError
    except (av.FFmpegError, EOFError) as error:
        raise DehazeError(
            f"{container.name} is damaged or cut off after {packets} frames. Copy it again; "
            "the frames so far are in the .partial file."
        ) from error


def _copy_tracks(source: Any, output: Any, target: Path) -> dict[int, Any]:
    copies = {}
    for stream in (*source.streams.audio, *source.streams.subtitles):
        try:
            copy = copies[stream.index] = output.add_stream_from_template(stream, opaque=True)
        except ValueError as error:
            raise DehazeError(
                f"{target} cannot hold the {stream.type} track ({error}). Write a .mkv, or the "
                "input's own format."
            ) from error
        copy.metadata.update(stream.metadata)
    return copies


def dehaze_video(engine: DehazeEngine, job: Job, options: JobOptions) -> None:
    first = _first_frame(job.source)
    steady = Steady()

    def dehaze(item: Any) -> Any:
        if not isinstance(item, _Picture):
            return item
        return item._replace(clear=engine.run(item.hazy, strength=options.strength, color="bgr"))

    with _open_input(job.source) as source, open_output(job.target) as output:
        video = source.streams.video[0]
        rate = video.guessed_rate or Fraction(30)
        # A clip stored on its side is stacked, so that it displays side by side.
        axis = 0 if first.rotation % 180 else 1
        size = [first.height, first.width]
        size[axis] *= 1 + options.compare
        writer = VideoWriter(output, first, (size[1], size[0]), video.time_base, rate)
        if video.sample_aspect_ratio:
            writer.stream.codec_context.sample_aspect_ratio = video.sample_aspect_ratio
        output.metadata.update(source.metadata)
        copies = _copy_tracks(source, output, job.target)

        step = max(1, round(1 / (rate * video.time_base)))
        items = read_items(source, (first.width, first.height), step)
        # Three stages, each on its own threads: decode, dehaze, and encode here.
        with (
            closing(ordered_map(lambda _: next(items, None), repeat(None), 1, 2)) as decoded,
            closing(ordered_map(dehaze, takewhile(lambda x: x is not None, decoded), 2)) as results,
            progress_bar() as bar,
        ):
            task = bar.add_task("Frames", total=video.frames or None)
            for item in results:
                if isinstance(item, _Picture):
                    assert item.clear is not None
                    clear = item.clear
                    if options.steady and options.strength:
                        clear = steady(item.hazy, clear)
                    if options.compare:
                        clear = np.concatenate([item.hazy, clear], axis)
                    writer.write(clear, item.pts, item.duration)
                    bar.advance(task)
                elif item.stream.index in copies:
                    item.stream = copies[item.stream.index]
                    output.mux(item)
