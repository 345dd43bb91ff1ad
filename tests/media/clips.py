"""Writing and reading small video files."""

from fractions import Fraction

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from dehaze_sdk import probes
from dehaze_sdk.media.video_writer import EXACT, to_bgr

NTSC = [1001 * n for n in range(12)]


def record(path, times=NTSC, size=(96, 64), pixels="yuv420p", tags=(1, 1), rotation=0, audio=False):
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", Fraction(30000, 1001), options={"crf": "8"})
        context = video.codec_context
        context.width, context.height, context.pix_fmt = *size, pixels
        video.time_base = context.time_base = Fraction(1, 30000)
        context.colorspace, context.color_range = tags
        if rotation:
            video.set_display_rotation(rotation)
        if audio:
            sound = container.add_stream("aac", 48000, layout="mono")
            tone = av.AudioFrame.from_ndarray(
                np.sin(np.arange(19200, dtype="f")[None] / 9), "fltp", "mono"
            )
            tone.sample_rate, tone.pts = 48000, 0
            container.mux(sound.encode(tone) + sound.encode(None))
        picture = av.VideoFrame.from_ndarray(
            cv2.GaussianBlur(probes.sample(size), (0, 0), 1.5), "bgr24"
        )
        frame = VideoReformatter().reformat(
            picture,
            format=pixels,
            dst_colorspace=tags[0],
            dst_color_range=tags[1],
            interpolation=EXACT,
        )
        for time in times:
            frame.pts, frame.time_base = time, Fraction(1, 30000)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
    return path


def decode(path, track=0):
    with av.open(str(path)) as container:
        return list(container.decode(video=track))


def bgr(frame):
    return to_bgr(frame, VideoReformatter(), (frame.width, frame.height))


def sound(path):
    with av.open(str(path)) as container:
        return [(p.pts * p.time_base, bytes(p)) for p in container.demux(audio=0) if p.size]
