"""Dehazing a video file: every video track, with its timestamps. The rest is copied."""

import math
from contextlib import closing
from fractions import Fraction
from itertools import repeat, takewhile
from typing import Any

import av
import numpy as np

from dehaze_sdk.concurrency import ordered_map
from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.media.copies import Copies
from dehaze_sdk.media.jobs import Job, JobOptions
from dehaze_sdk.media.steady import Steady
from dehaze_sdk.media.video_reader import (
    Picture,
    first_frames,
    fits_its_rate,
    open_input,
    rate_of,
    read_items,
)
from dehaze_sdk.media.video_writer import VideoWriter, open_output
from dehaze_sdk.progress import progress_bar

_LABELS = ("language", "title", "timecode")  # a track's other tags describe its old encoding


class _Track:
    """One video track of the output."""

    def __init__(self, video: Any, first: av.VideoFrame, output: Any, options: JobOptions) -> None:
        self._options, self._steady = options, Steady()
        # A clip stored on its side is stacked, so that it displays side by side.
        self._axis = 0 if first.rotation % 180 else 1
        size = [first.height, first.width]
        size[self._axis] *= 1 + options.compare
        self.time_base = tick = video.time_base
        if output.format.name == "avi" and fits_its_rate(video):
            tick = 1 / rate_of(video)  # an AVI declares its tick as its frame rate
        self._scale, self._last = self.time_base / tick, -math.inf
        self._writer = VideoWriter(output, first, (size[1], size[0]), tick, rate_of(video))
        stream = self._writer.stream
        if video.sample_aspect_ratio:
            stream.codec_context.sample_aspect_ratio = video.sample_aspect_ratio
        stream.disposition = video.disposition
        stream.metadata.update({k: v for k, v in video.metadata.items() if k in _LABELS})

    def write(self, hazy: Picture, clear: np.ndarray) -> None:
        if self._options.steady and self._options.strength:
            clear = self._steady(hazy.pixels, clear)
        if self._options.compare:
            clear = np.concatenate([hazy.pixels, clear], self._axis)
        self._last = pts = int(max(round(hazy.pts * self._scale), self._last + 1))
        self._writer.write(clear, pts, over=hazy.frame)


def dehaze_video(engine: DehazeEngine, job: Job, options: JobOptions) -> list[str]:
    """Return the names of what the output could not hold."""
    firsts = first_frames(job.source)

    def dehaze(item: Any) -> tuple[Any, np.ndarray | None]:
        if not isinstance(item, Picture):
            return item, None
        return item, engine.run(item.pixels, strength=options.strength, color="bgr")

    with open_input(job.source) as source, open_output(job.target) as output:
        tracks = {
            i: _Track(source.streams[i], first, output, options) for i, first in firsts.items()
        }
        copies = Copies(source, output, job.target, tracks)
        items = read_items(source, firsts)
        now = Fraction(source.start_time or 0, av.time_base)
        # Three stages, each on its own threads: decode, dehaze, and encode here.
        with (
            closing(ordered_map(lambda _: next(items, None), repeat(None), 1, 2)) as decoded,
            closing(ordered_map(dehaze, takewhile(lambda x: x is not None, decoded), 2)) as results,
            progress_bar() as bar,
        ):
            task = bar.add_task(
                "Frames", total=sum(source.streams[i].frames for i in tracks) or None
            )
            for item, clear in results:
                if clear is None:
                    copies.write(item, now)
                    continue
                track = tracks[item.track]
                track.write(item, clear)
                now = item.pts * track.time_base
                bar.advance(task)
        copies.finish()
    return copies.left_out
