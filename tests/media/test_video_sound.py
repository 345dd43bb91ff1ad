"""Sound survives into every format."""

from fractions import Fraction

import av
import numpy as np
import pytest
from clips import record, sound

from dehaze_sdk import DehazeError, probes
from dehaze_sdk.media import dehaze_path
from dehaze_sdk.media.video_writer import ENCODERS

PITCH = 440


def with_tone(path, codec, rate=48000, layout="stereo", starts=(0,)):
    """A few frames, and a tone of 0.5 s from each of `starts`."""
    options = {"mpegts_m2ts_mode": "1"} if codec == "pcm_bluray" else {}
    with av.open(str(path), "w", container_options=options) as output:
        video = output.add_stream("libx264", 25, width=96, height=64)
        audio = output.add_stream(codec, rate, layout=layout)
        frame = av.VideoFrame.from_ndarray(probes.sample((96, 64)), "bgr24")
        for frame.pts in range(4):
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
        wave = np.sin(np.arange(rate // 2, dtype="f") * 2 * np.pi * PITCH / rate) / 2
        for start in starts:
            for number, part in enumerate(np.split(wave, 100)):
                samples = np.stack([part] * audio.codec_context.layout.nb_channels)
                tone = av.AudioFrame.from_ndarray(samples, "fltp", layout)
                tone.sample_rate, tone.time_base = rate, Fraction(1, rate)
                tone.pts = round(start * rate) + number * len(part)
                output.mux(audio.encode(tone))
        output.mux(audio.encode(None))
    return path


def listen(path):
    """Return the first channel's samples, their rate, and the time of each."""
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    planar = [av.AudioResampler("fltp").resample(frame)[0].to_ndarray()[0] for frame in frames]
    times = [frame.time + np.arange(frame.samples) / frame.sample_rate for frame in frames]
    return np.concatenate(planar), frames[0].sample_rate, np.concatenate(times)


@pytest.mark.parametrize("suffix", ENCODERS)
@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout"),
    [
        ("cctv.mov", "pcm_mulaw", 8000, "mono"),
        ("camcorder.mts", "pcm_bluray", 48000, "stereo"),
        ("dashcam.avi", "pcm_s16le", 32000, "stereo"),
        ("coarse.avi", "libmp3lame", 48000, "stereo"),
        ("broadcast.ts", "aac", 48000, "5.1"),
    ],
)
def test_the_same_tone_is_heard(name, codec, rate, layout, suffix, lite, tmp_path):
    source = with_tone(tmp_path / name, codec, rate, layout)
    dehaze_path(lite, source, target := tmp_path / f"out{suffix}")
    samples, rate, _ = listen(target)
    assert (np.abs(samples) > 0.25).sum() / rate == pytest.approx(0.5 * 2 / 3, abs=0.02)
    assert np.abs(np.fft.rfft(samples, rate)).argmax() == pytest.approx(PITCH, abs=2)


def test_conversion_for_matroska_is_lossless(lite, tmp_path):
    source = with_tone(tmp_path / "in.mov", "pcm_mulaw", 8000, "mono")
    dehaze_path(lite, source, tmp_path / "out.mkv")
    assert np.array_equal(listen(tmp_path / "out.mkv")[0], listen(source)[0])


def test_a_camcorders_sound_is_copied_into_its_own_format(lite, tmp_path):
    source = with_tone(tmp_path / "in.mts", "pcm_bluray")
    dehaze_path(lite, source, tmp_path / "out.mts")
    assert np.array_equal(listen(tmp_path / "out.mts")[0], listen(source)[0])


def test_converted_sound_keeps_its_start_and_its_pauses(lite, tmp_path):
    source = with_tone(tmp_path / "in.mkv", "pcm_s16le", starts=(1, 3))
    dehaze_path(lite, source, tmp_path / "out.webm")
    samples, _, times = listen(tmp_path / "out.webm")
    assert times[np.abs(samples) > 0.25][[0, -1]] == pytest.approx([1, 3.5], abs=0.03)


def test_sound_may_switch_to_surround(lite, tmp_path):
    parts = [with_tone(tmp_path / "a.ts", "ac3", layout=n).read_bytes() for n in ("stereo", "5.1")]
    (tmp_path / "in.ts").write_bytes(b"".join(parts))
    dehaze_path(lite, tmp_path / "in.ts", tmp_path / "out.webm")
    samples, rate, _ = listen(tmp_path / "out.webm")
    assert len(samples) / rate == pytest.approx(1, abs=0.1)


def test_sound_that_has_no_decoder_is_named(lite, tmp_path):
    """An iPhone's spatial audio is such a track."""
    source = record(tmp_path / "in.mov", audio=True)
    assert sound(source)
    source.write_bytes(source.read_bytes().replace(b"mp4a", b"zzzz").replace(b"esds", b"free"))
    report = dehaze_path(lite, source, tmp_path / "out.mov")
    assert report.left_out == ["track 1, which cannot be decoded"]


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
def test_subtitles_that_do_not_fit_are_refused(suffix, lite, tmp_path):
    with av.open(str(source := tmp_path / "in.mkv"), "w") as output:
        video = output.add_stream("libx264", 25, width=96, height=64)
        output.add_mux_stream("subrip")
        frame = av.VideoFrame.from_ndarray(probes.sample((96, 64)), "bgr24")
        output.mux(video.encode(frame) + video.encode(None))
    with pytest.raises(DehazeError, match=r"cannot hold subrip subtitles\. Write a \.mkv"):
        dehaze_path(lite, source, tmp_path / f"out{suffix}")
    assert [path.name for path in tmp_path.iterdir()] == ["in.mkv"]
    assert not dehaze_path(lite, source, tmp_path / "out.mkv").left_out


@pytest.mark.parametrize("suffix", [".avi", ".mp4", ".mkv", ".ts"])
def test_sound_with_an_unsteady_clock_is_copied_whole(suffix, lite, tmp_path):
    source, target = tmp_path / "in.mkv", tmp_path / f"out{suffix}"
    steady = with_tone(tmp_path / "steady.mkv", "mp2")
    with av.open(str(steady)) as given, av.open(str(source), "w") as output:
        copies = [output.add_stream_from_template(stream) for stream in given.streams]
        for packet in filter(lambda packet: packet.size, given.demux()):
            if packet.stream.type == "audio":
                packet.pts = packet.dts = max(packet.pts, 0) // 50 * 50  # it stamps them in bursts
            packet.stream = copies[packet.stream.index]
            output.mux(packet)
    dehaze_path(lite, source, target)
    before, after = sound(source), sound(target)
    assert [data for _, data in after] == [data for _, data in before]
    assert abs(after[-1][0] - after[0][0] - before[-1][0]) < 0.06
