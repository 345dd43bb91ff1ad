import itertools
import shutil
import subprocess
import sys
import time
import traceback

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rtsp_camera import PASSWORD, Camera

from dehaze_sdk import DehazeError, probes
from dehaze_sdk.cli import main
from dehaze_sdk.media import JobOptions, LiveStream, live
from dehaze_sdk.media.live_sinks import dehaze_live
from dehaze_sdk.media.video_writer import ENCODERS


def test_the_newest_frame_wins():
    with Camera() as camera, LiveStream(camera.url) as stream:
        ages = []
        for frame in itertools.islice(stream, 20):
            ages.append(camera.sent - frame.mean())
            time.sleep(0.1)
    assert max(ages[10:]) < 8  # in frames; a queue would be 40 behind by the end
    assert stream.dropped > 20


def test_a_dropped_stream_reconnects_and_a_dead_one_raises():
    with Camera(frames_per_session=25) as camera:
        stream = LiveStream(camera.url, patience=3)
        assert any(frame.mean() > 30 for frame in stream)
        assert stream.reconnects >= 1
    with stream, pytest.raises(DehazeError, match=r"No frames come from rtsp://127\.0\.0\.1"):
        list(stream)


def test_a_password_reaches_no_error_or_log(capfd, caplog):
    with Camera() as camera, pytest.raises(DehazeError, match="401") as caught:
        LiveStream(camera.url.replace(PASSWORD, "wr0ng"))
    shown = "".join(traceback.format_exception(caught.value, limit=0))
    assert "wr0ng" not in shown + "".join(capfd.readouterr()) + caplog.text


@given(st.text(max_size=8))
def test_no_password_survives_description(extra):
    secret = f"s3{extra}cret"
    assert live.describe(f"rtsp://admin:{secret}@cam:554/a") == "rtsp://cam:554" or " ! " in secret
    for source in (f"http://cam/video?token={secret}", f"rtspsrc user-pw={secret} ! appsink"):
        assert "cret" not in live.describe(source)


def test_the_command_records(tmp_path, capfd):
    with Camera() as camera:
        command = [
            "run",
            camera.url,
            "--model=rranet-lite",
            "--seconds=1",
            "-o",
            f"{tmp_path}/a.mp4",
        ]
        assert main(command) == 0
    printed = "".join(capfd.readouterr())
    assert "dropped" in printed and PASSWORD not in printed
    with av.open(f"{tmp_path}/a.mp4") as container:
        assert list(container.decode(video=0))[-1].time >= 1


def test_a_terminated_recording_is_complete(tmp_path):
    with Camera() as camera:
        command = [sys.executable, "-m", "dehaze_sdk", "run", camera.url, "--model=rranet-lite"]
        with subprocess.Popen([*command, "-o", tmp_path / "a.mp4"], cwd=tmp_path) as process:
            while not (tmp_path / "a.partial.mp4").exists() and process.poll() is None:
                time.sleep(0.02)
            process.terminate()
    assert process.returncode == 0
    with av.open(f"{tmp_path}/a.mp4") as container:
        assert len(list(container.decode(video=0))) == container.streams.video[0].frames > 0


@pytest.mark.filterwarnings("error")  # PyAV warns of an option that a format does not take
@pytest.mark.parametrize("suffix", ENCODERS)
def test_a_recording_plays_at_any_moment(suffix, lite, tmp_path):
    """What is on disk while it runs is what a kill would leave."""

    class Stream:
        def __iter__(self):
            for number in range(180):
                self.captured_at = number / 30
                yield np.roll(probes.sample((96, 64)), number, 1)
            shutil.copy(tmp_path / f"a.partial{suffix}", tmp_path / f"killed{suffix}")

    dehaze_live(lite, Stream(), tmp_path / f"a{suffix}", JobOptions(strength=0))
    with av.open(f"{tmp_path}/a{suffix}") as whole, av.open(f"{tmp_path}/killed{suffix}") as left:
        assert len(list(whole.decode(video=0))) == 180
        assert len(list(left.decode(video=0))) >= 90


def test_a_missing_camera_or_gstreamer_is_an_error():
    with pytest.raises(DehazeError, match="camera 63"):
        LiveStream(63)
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        with pytest.raises(DehazeError, match="no GStreamer"):
            LiveStream("videotestsrc ! appsink")
