"""What a video file holds beside one track of progressive pictures."""

from contextlib import contextmanager
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from clips import bgr, decode, record, sound

from dehaze_sdk import DehazeError, probes
from dehaze_sdk.cli import main
from dehaze_sdk.media import dehaze_path
from dehaze_sdk.metrics import psnr

COVER = cv2.imencode(".jpg", probes.sample((32, 32)))[1].tobytes()
TICK = Fraction(1, 1000)


@contextmanager
def remux(target, *sources):
    """Put the sources' tracks in one file. Add to it, and to the list of packets."""
    inputs = [av.open(str(source)) for source in sources]
    with av.open(str(target), "w") as output:
        packets = []
        for container in inputs:
            copies = [output.add_stream_from_template(s, opaque=True) for s in container.streams]
            for packet in container.demux():
                packet.stream = copies[packet.stream.index]
                packets += [packet] * (packet.size > 0)
        yield output, packets
        output.mux(sorted(packets, key=lambda p: (p.dts or 0) * p.time_base))


def packet_of(stream, data, milliseconds):
    packet = av.Packet(data)
    packet.stream, packet.time_base = stream, TICK
    packet.pts = packet.dts = milliseconds
    packet.duration = 100
    return packet


def data_in(path):
    with av.open(str(path)) as container:
        return [(p.stream.name, bytes(p)) for p in container.demux(data=0) if p.size]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_every_camera_of_a_dashcam_is_dehazed(suffix, lite, tmp_path):
    front = record(tmp_path / f"front{suffix}", audio=True)
    rear = record(tmp_path / f"rear{suffix}", range(0, 12000, 2000), (64, 48))
    with remux(source := tmp_path / f"in{suffix}", front, rear):
        pass
    report = dehaze_path(lite, source, target := tmp_path / f"out{suffix}")
    assert not report.left_out and len(sound(target)) == len(sound(source))
    for track in (0, 1):
        before, after = decode(source, track), decode(target, track)
        assert np.allclose(*(np.diff([f.time for f in frames]) for frames in (before, after)))
        expected = lite.run(bgr(before[-1]))
        assert psnr(bgr(after[-1]), expected) > 30 > psnr(bgr(before[-1]), expected)


def test_a_track_with_no_frames_is_named(lite, tmp_path):
    with remux(tmp_path / "in.mkv", record(tmp_path / "a.mkv")) as (output, _):
        output.add_stream("mjpeg", 30, width=64, height=48, pix_fmt="yuvj420p")
    report = dehaze_path(lite, tmp_path / "in.mkv", tmp_path / "out.mkv")
    assert report.left_out == ["track 1, which cannot be decoded"]
    assert len(decode(tmp_path / "out.mkv")) == 12


@pytest.mark.parametrize(("source", "target"), [(".mp4", ".mkv"), (".mkv", ".mp4")])
def test_chapters_and_labels_survive(source, target, lite, tmp_path):
    chapters = [
        {
            "id": n,
            "start": 200 * n,
            "end": 200 * n + 200,
            "time_base": TICK,
            "metadata": {"title": t},
        }
        for n, t in enumerate(["Start", "Brücke"])
    ]
    source, target = tmp_path / f"in{source}", tmp_path / f"out{target}"
    first, second = (record(tmp_path / f"{name}.mp4", audio=True) for name in "ab")
    with remux(source, first, second) as (output, _):
        output.set_chapters(chapters)
        output.streams.video[0].metadata["language"] = "deu"
        for track, flags in zip(output.streams.audio, ("comment", "default"), strict=True):
            track.disposition = av.stream.Disposition[flags]
    assert not dehaze_path(lite, source, target).left_out
    with av.open(str(target)) as result:
        found = [(c["start"] * c["time_base"], c["metadata"]["title"]) for c in result.chapters()]
        assert found == [(0, "Start"), (Fraction(1, 5), "Brücke")]
        assert result.streams.video[0].language == "deu"
        default = av.stream.Disposition.default
        assert [bool(s.disposition & default) for s in result.streams.audio] == [False, True]
    assert dehaze_path(lite, source, tmp_path / "out.avi").left_out == ["the chapters"]


def test_a_timecode_survives(lite, tmp_path):
    with av.open(str(tmp_path / "in.mov"), "w") as output:
        video = output.add_stream("libx264", 25, width=96, height=64)
        video.metadata["timecode"] = "01:02:03:04"
        frame = av.VideoFrame.from_ndarray(probes.sample((96, 64)), "bgr24")
        output.mux(video.encode(frame) + video.encode(None))
    assert not dehaze_path(lite, tmp_path / "in.mov", tmp_path / "out.mov").left_out
    with av.open(str(tmp_path / "out.mov")) as result:
        assert [s.metadata["timecode"] for s in result.streams] == ["01:02:03:04"] * 2


@pytest.mark.parametrize("timed", [True, False])
def test_a_drones_telemetry_survives(timed, lite, tmp_path, capsys):
    readings = [b"\x06\x0e\x2b\x34" + bytes([n] * 20) for n in range(4)]
    with remux(source := tmp_path / "in.ts", record(tmp_path / "a.ts")) as (output, packets):
        klv = output.add_data_stream("klv")
        packets += [packet_of(klv, data, 100 * n) for n, data in enumerate(readings)]
    if not timed:
        data = bytearray(source.read_bytes())
        for reading in readings:
            data[data.rindex(b"\0\0\1\xfc", 0, data.index(reading)) + 7] = 0  # its header's flags
        source.write_bytes(data)
    dehaze_path(lite, source, tmp_path / "out.ts")
    assert data_in(tmp_path / "out.ts") == [("klv", data) for data in readings]
    assert not main(["run", str(source), "-o", str(tmp_path / "out.mp4"), "--model", "rranet-lite"])
    assert "Only the input has data track 1" in capsys.readouterr().err


@pytest.mark.parametrize(("tag", "left_out"), [(b"gpmd", []), (b"djmd", ["data track 1"])])
def test_an_mp4s_telemetry_survives_or_is_named(tag, left_out, lite, tmp_path):
    with remux(source := tmp_path / "in.mp4", record(tmp_path / "a.mp4")) as (output, packets):
        track = output.add_mux_stream("mov_text")
        track.time_base = TICK
        packets += [packet_of(track, b"DEVC" + bytes([n] * 8), 100 * n) for n in range(4)]
    source.write_bytes(source.read_bytes().replace(b"tx3g", tag).replace(b"sbtl", b"meta"))
    assert dehaze_path(lite, source, tmp_path / "out.mp4").left_out == left_out
    if not left_out:
        assert data_in(tmp_path / "out.mp4") == data_in(source) != []


def test_cover_art_and_fonts_are_copied(lite, tmp_path):
    with remux(source := tmp_path / "in.mkv", record(tmp_path / "a.mkv")) as (output, _):
        output.add_attachment("cover.jpg", "image/jpeg", COVER)
        output.add_attachment("a.ttf", "font/ttf", b"glyphs")
    for name, left_out in (("out.mkv", []), ("out.mp4", ["the attachment 'a.ttf'"])):
        assert dehaze_path(lite, source, tmp_path / name).left_out == left_out
        with av.open(str(tmp_path / name)) as result:
            cover = result.streams.video[1]
            assert cover.disposition & av.stream.Disposition.attached_pic
            assert bytes(next(result.demux(cover))) == COVER
            assert [s.data for s in result.streams.attachments] == [b"glyphs"] * (not left_out)


def test_a_song_with_cover_art_is_no_video(lite, tmp_path):
    with av.open(str(tmp_path / "in.mkv"), "w") as output:
        song = output.add_stream("pcm_s16le", 8000, layout="mono")
        output.add_attachment("cover.jpg", "image/jpeg", COVER)
        output.mux(packet_of(song, bytes(1600), 0))
    with pytest.raises(DehazeError, match="no video track"):
        dehaze_path(lite, tmp_path / "in.mkv", tmp_path / "out.mkv")


def through_filter(frames, name, arguments):
    graph = av.filter.Graph()
    like = {"width": frames[0].width, "height": frames[0].height, "format": frames[0].format}
    nodes = graph.add_buffer(**like, time_base=TICK), graph.add(name, arguments)
    graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    for frame in frames:
        graph.push(frame)
    graph.push(None)
    while True:
        try:
            yield graph.pull()
        except av.error.EOFError:
            return


def interlaced(path, order, height):
    woven = np.empty((height * 3 // 2, 96), np.uint8)
    woven[:height:2], woven[1:height:2] = 90, 160
    chroma = woven[height:].reshape(2, height // 2, 48)
    chroma[:, ::2], chroma[:, 1::2] = 110, 150
    frames = [av.VideoFrame.from_ndarray(woven, "yuv420p") for _ in range(4)]
    for number, frame in enumerate(frames):
        frame.pts, frame.time_base = 40 * number, TICK
    with av.open(str(path), "w") as output:
        options = {"flags": "+ildct+ilme", "qmax": "2"}
        video = output.add_stream("mpeg2video", 25, options, width=96, height=height)
        for frame in through_filter(frames, "setfield", order):
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
    return path


@pytest.mark.parametrize(("height", "name"), [(66, "out.mp4"), (64, "out.webm")])
def test_fields_that_cannot_be_marked_are_still_written(height, name, lite, tmp_path):
    dehaze_path(lite, interlaced(tmp_path / "in.mkv", "tff", height), tmp_path / name)
    assert [frame.height for frame in decode(tmp_path / name)] == [height] * 4


@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize("compare", [False, True])
def test_fields_keep_their_order_and_their_colours(order, compare, lite, tmp_path):
    source = interlaced(tmp_path / "in.mkv", order, 64)
    dehaze_path(lite, source, tmp_path / "out.mp4", strength=0, compare=compare)
    result = decode(tmp_path / "out.mp4")
    assert all(frame.interlaced_frame for frame in result)
    fields = list(through_filter(result, "separatefields", ""))
    levels = [
        [np.median(np.frombuffer(plane, np.uint8)[:48]) for plane in f.planes] for f in fields
    ]
    top, bottom = [90, 110, 110], [160, 150, 150]
    assert np.allclose(levels, ([top, bottom] if order == "tff" else [bottom, top]) * 4, atol=3)


@pytest.mark.parametrize("compare", [False, True])
def test_closed_captions_survive(compare, lite, tmp_path):
    letters = b"\xfc\xc8\xe9"
    message = b"\xb5\x00\x31GA94\x03\x41\xff" + letters + b"\xff"
    unit = b"\0\0\1\6\4" + bytes([len(message)]) + message + b"\x80"
    data = record(source := tmp_path / "in.h264").read_bytes()
    source.write_bytes(data.replace(b"\0\0\1\x65", unit + b"\0\0\1\x65", 1))
    dehaze_path(lite, source, tmp_path / "out.mp4", compare=compare)
    assert bytes(decode(tmp_path / "out.mp4")[0].side_data["A53_CC"]) == letters


@pytest.mark.parametrize("codec", ["rawvideo", "libx264rgb", "mjpeg"])
def test_the_sources_frames_are_neither_spoilt_nor_all_keyframes(codec, lite, tmp_path):
    hazy = cv2.GaussianBlur(probes.sample((94, 64)), (0, 0), 1.5)
    with av.open(str(tmp_path / "in.avi"), "w") as output:
        pixels = "yuvj444p" if codec == "mjpeg" else "bgr24"
        video = output.add_stream(codec, 25, width=94, height=64, pix_fmt=pixels)
        for _ in range(12):
            output.mux(video.encode(av.VideoFrame.from_ndarray(hazy, "bgr24")))
        output.mux(video.encode(None))
    dehaze_path(lite, tmp_path / "in.avi", tmp_path / "out.mp4", steady=False)
    before, after = decode(tmp_path / "in.avi"), decode(tmp_path / "out.mp4")
    assert psnr(bgr(after[-1]), lite.run(bgr(before[-1]))) > 30
    assert sum(frame.key_frame for frame in after) == 1


def test_tags_in_an_old_code_page_keep_their_bytes(lite, tmp_path):
    source = tmp_path / "in.mov"
    with remux(source, record(tmp_path / "plain.mp4", audio=True)) as (output, _):
        output.metadata["title"] = "Caf? noir"
        output.streams.audio[0].metadata["handler_name"] = "Caf? cr?me"
    source.write_bytes(source.read_bytes().replace(b"Caf? ", b"Caf\xe9 "))
    dehaze_path(lite, source, tmp_path / "out.mkv")
    assert b"Caf\xe9 cr?me" in (tmp_path / "out.mkv").read_bytes()
