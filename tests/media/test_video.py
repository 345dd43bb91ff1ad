import re
from fractions import Fraction

import av
import cv2
import numpy as np
import psutil
import pytest
from clips import NTSC, bgr, decode, record, sound

from dehaze_sdk import DehazeError, probes
from dehaze_sdk.frames import to_uint8
from dehaze_sdk.media import Steady, dehaze_path
from dehaze_sdk.metrics import psnr


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("times", [NTSC, [0, 500, 3000, 3100, 9000, 9001 + 999, 20000]])
def test_timestamps_audio_and_rotation_survive(suffix, times, lite, tmp_path):
    source = record(tmp_path / f"in{suffix}", times, rotation=90, audio=True)
    dehaze_path(lite, source, target := tmp_path / f"out{suffix}")
    before, after = decode(source), decode(target)
    assert len(after) == len(times)
    assert [f.pts * f.time_base for f in after] == [f.pts * f.time_base for f in before]
    assert after[0].rotation == before[0].rotation == 90
    assert sound(target) == sound(source)


@pytest.mark.parametrize(
    ("size", "pixels", "tags"),
    [
        ((96, 64), "yuv420p", (1, 1)),
        ((96, 64), "yuv420p", (5, 2)),
        ((96, 64), "yuv422p", (1, 2)),
        ((96, 64), "yuv420p10le", (9, 1)),
        ((95, 63), "yuv444p", (6, 1)),
    ],
)
def test_colour_depth_and_size_survive(size, pixels, tags, lite, tmp_path):
    source = record(tmp_path / "in.mp4", size=size, pixels=pixels, tags=tags)
    dehaze_path(lite, source, tmp_path / "same.mp4", strength=0)
    dehaze_path(lite, source, tmp_path / "clear.mp4")
    before, same, clear = (decode(tmp_path / f"{name}.mp4")[3] for name in ("in", "same", "clear"))
    for frame in (same, clear):
        assert (frame.width, frame.height, frame.format.name) == (*size, before.format.name)
        assert (frame.colorspace, frame.color_range) == tags
    top = np.iinfo(bgr(before).dtype).max
    assert np.abs(bgr(same).mean((0, 1)) - bgr(before).mean((0, 1))).max() < 0.7 * top / 255
    assert np.abs(bgr(clear).astype(int) - lite.run(bgr(before))).mean() < 4 * top / 255
    original = probes.sample(size).mean((0, 1)) / 255
    assert np.abs(bgr(before).mean((0, 1)) / top - original).max() < 1.5 / 255


def shifted(start):
    return [start * 30000 + time for time in NTSC]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_joined_recordings_play_in_turn_with_their_sound(suffix, lite, tmp_path):
    part = record(tmp_path / "part.ts", audio=True)
    (tmp_path / "in.ts").write_bytes(part.read_bytes() * 3)
    dehaze_path(lite, tmp_path / "in.ts", target := tmp_path / f"out{suffix}")
    pictures = np.array([frame.time for frame in decode(target)]).reshape(3, 12)
    sounds = np.array([float(time) for time, _ in sound(target)]).reshape(3, -1)
    assert sounds.shape[1] == len(sound(part))
    assert np.allclose(np.diff(pictures), 1001 / 30000, atol=1e-3)
    assert all(0 < pause < 0.2 for pause in pictures[1:, 0] - pictures[:-1, -1])
    lead = decode(part)[0].time - float(sound(part)[0][0])
    assert np.allclose(pictures[:, 0] - sounds[:, 0], lead, atol=2e-3)


@pytest.mark.parametrize(("starts", "length"), [((500, 1), 0.8), ((1, 31), 30.4)])
def test_a_restart_is_closed_up_and_a_pause_is_kept(starts, length, lite, tmp_path):
    parts = [record(tmp_path / f"{start}.ts", shifted(start)).read_bytes() for start in starts]
    (tmp_path / "in.ts").write_bytes(b"".join(parts))
    dehaze_path(lite, tmp_path / "in.ts", tmp_path / "out.mp4")
    times = [frame.time for frame in decode(tmp_path / "out.mp4")]
    assert len(times) == 24 and times[-1] - times[0] == pytest.approx(length, abs=0.1)


def test_one_damaged_timestamp_is_no_restart(lite, tmp_path):
    data = bytearray(record(tmp_path / "whole.ts", shifted(30)).read_bytes())
    header = [found.start() for found in re.finditer(b"\0\0\1\xe0", data)][6]
    data[header + 11] ^= 0x80  # a bit of its presentation time that is worth 23 seconds
    if data[header + 7] & 0x40:
        data[header + 16] ^= 0x80  # and of its decoding time
    (tmp_path / "in.ts").write_bytes(data)
    assert np.ptp([frame.time for frame in decode(tmp_path / "in.ts")]) > 20
    dehaze_path(lite, tmp_path / "in.ts", tmp_path / "out.mp4")
    times = [frame.time for frame in decode(tmp_path / "out.mp4")]
    assert len(times) == 12 and np.ptp(times) < 0.5


def test_a_part_may_be_silent(lite, tmp_path):
    loud, silent = (record(tmp_path / f"{a}.ts", audio=a).read_bytes() for a in (True, False))
    (tmp_path / "in.ts").write_bytes((loud + silent) * 2)
    dehaze_path(lite, tmp_path / "in.ts", target := tmp_path / "out.mkv")
    pictures = np.array([frame.time for frame in decode(target)]).reshape(4, 12)
    sounds = np.array([float(time) for time, _ in sound(target)]).reshape(2, -1)
    assert np.ptp(pictures[::2, 0] - sounds[:, 0]) < 2e-3


def test_a_restart_in_the_sound_alone_is_refused(lite, tmp_path):
    parts = (
        record(tmp_path / "part.ts", times, audio=True).read_bytes()
        for times in (NTSC, range(15000, 120000, 1001))
    )
    (tmp_path / "in.ts").write_bytes(b"".join(parts))
    with pytest.raises(DehazeError, match="sound would drift"):
        dehaze_path(lite, tmp_path / "in.ts", tmp_path / "out.mp4")
    assert not (tmp_path / "out.mp4").exists()


@pytest.mark.parametrize(
    ("pixels", "written"),
    [("gray", "420p"), ("gray16le", "420p10le"), ("yuv420p", "420p"), ("yuv420p10le", "420p10le")],
)
def test_grey_stays_grey(pixels, written, lite, tmp_path):
    grey = cv2.cvtColor(probes.sample((96, 64)), cv2.COLOR_BGR2GRAY)
    with av.open(str(tmp_path / "in.mkv"), "w") as container:
        video = container.add_stream("ffv1", 30, width=96, height=64, pix_fmt=pixels)
        container.mux(video.encode(av.VideoFrame.from_ndarray(grey, "gray")) + video.encode(None))
    dehaze_path(lite, tmp_path / "in.mkv", tmp_path / "out.mp4")
    (frame,) = decode(tmp_path / "out.mp4")
    assert frame.format.name.endswith(written)
    result = to_uint8(bgr(frame))
    assert np.ptp(result, axis=2).max() <= 1 and psnr(result[..., 0], lite.run(grey)) > 33


def test_other_containers_and_compare(lite, tmp_path):
    source = record(tmp_path / "in.mp4")
    for name in ("a.webm", "a.avi", "a.MOV"):
        dehaze_path(lite, source, tmp_path / name, compare=True)
        assert [frame.width for frame in decode(tmp_path / name)] == [192] * 12


def test_an_avi_declares_the_inputs_rate(lite, tmp_path):
    dehaze_path(lite, record(tmp_path / "in.mp4"), target := tmp_path / "out.avi")
    with av.open(str(target)) as result:
        video = result.streams.video[0]
        assert (video.average_rate, video.frames) == (Fraction(30000, 1001), len(NTSC))


def test_an_avi_does_not_stretch_a_burst_of_frames(lite, tmp_path):
    source = record(tmp_path / "in.mkv", [*NTSC, *range(12_000, 18_000, 100)])
    dehaze_path(lite, source, target := tmp_path / "out.avi")
    with av.open(str(target)) as result:
        assert result.duration / av.time_base == pytest.approx(0.6, abs=0.1)


def test_an_empty_packet_is_a_repeated_frame_and_not_the_end(lite, tmp_path):
    frame = av.VideoFrame.from_ndarray(probes.sample((96, 64)), "bgr24")
    with av.open(str(tmp_path / "in.nut"), "w") as container:
        video = container.add_stream("mjpeg", 25, width=96, height=64, pix_fmt="yuvj420p")
        for frame.pts in range(6):
            (packet,) = video.encode(frame)
            if frame.pts == 2:
                packet = av.Packet(0)
                packet.stream, packet.time_base, packet.pts = video, Fraction(1, 25), 2
            container.mux(packet)
    dehaze_path(lite, tmp_path / "in.nut", tmp_path / "out.mp4")
    assert [round(25 * frame.time) for frame in decode(tmp_path / "out.mp4")] == [0, 1, 3, 4, 5]


def test_ctrl_c_leaves_a_playable_partial_file(lite, tmp_path, monkeypatch):
    source, run, calls = record(tmp_path / "in.mp4"), lite.run, iter(range(8))

    def interrupted(*args, **kwargs):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return run(*args, **kwargs)

    monkeypatch.setattr(lite, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        dehaze_path(lite, source, tmp_path / "out.mp4")
    assert not (tmp_path / "out.mp4").exists()
    assert 7 <= len(decode(tmp_path / "out.partial.mp4")) <= 8


def test_a_partial_name_never_replaces_a_file(lite, tmp_path):
    source = record(tmp_path / "out.partial.mp4")
    original = source.read_bytes()
    dehaze_path(lite, source, tmp_path / "out.mp4")
    assert source.read_bytes() == original and len(decode(tmp_path / "out.mp4")) == 12


def test_bad_videos(lite, tmp_path):
    source = record(tmp_path / "in.mp4", audio=True)
    with pytest.raises(DehazeError, match="no video suffix"):
        dehaze_path(lite, source, tmp_path / "out.xyz")
    source.write_bytes(source.read_bytes()[:2000])
    with pytest.raises(DehazeError, match=r"in\.mp4"):
        dehaze_path(lite, source, tmp_path / "out.mp4")
    assert [path.name for path in tmp_path.iterdir()] == ["in.mp4"]


def test_memory_is_flat(lite, tmp_path, monkeypatch):
    source, used = record(tmp_path / "in.mp4", range(0, 400_000, 1000), (480, 320)), []

    def watched(frame, **_):
        used.append(psutil.Process().memory_info().rss)
        return frame.copy()

    monkeypatch.setattr(lite, "run", watched)
    dehaze_path(lite, source, tmp_path / "out.mp4")
    assert max(used[100:]) - used[100] < 30e6  # the frames themselves are 138 MB


def passing_object():
    rng, scene = np.random.default_rng(0), probes.sample((320, 240))
    for number in range(40):
        frame = np.clip(scene + rng.normal(0, 2, scene.shape), 0, 255).astype(np.uint8)
        left = 24 * (number - 8) - 100
        frame[130:230, max(left, 0) : max(left + 100, 0)] = 255
        yield frame


@pytest.mark.parametrize("name", ["rranet", "rranet-lite"])
def test_steadying_halves_flicker_and_leaves_no_ghost(name, engines):
    frames, steady = list(passing_object()), Steady()
    raw = list(engines(name).map(frames))
    calm = [steady(frame, clear.copy()) for frame, clear in zip(frames, raw, strict=True)]
    flicker = [np.abs(np.diff([f[:110].mean() for f in clip])).mean() for clip in (raw, calm)]
    assert flicker[1] <= flicker[0] / 2
    # Just behind the object, its path is no further from the empty scene than without steadying.
    trail = [
        np.abs(clip[18][130:230, 30:130] - raw[0][130:230, 30:130].astype(float)).mean()
        for clip in (raw, calm)
    ]
    assert trail[1] <= trail[0] + 0.5
    cut = 255 - frames[0][::-1]
    assert psnr(steady(cut, engines(name).run(cut)), engines(name).run(cut)) == 100
