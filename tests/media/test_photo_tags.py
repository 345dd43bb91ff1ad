"""Metadata as cameras and editors write it, which decoding and encoding again would spoil."""

import struct

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, IptcImagePlugin, PngImagePlugin

from dehaze_sdk import probes
from dehaze_sdk.media import dehaze_path, exif, photos

RGB = probes.sample((96, 64))[..., ::-1].copy()
SUFFIXES = [".jpg", ".png", ".tif", ".webp"]
NOTICE = "© José 霧\0".encode()
NOTE, NOTE_AT = b"a maker note whose offsets count from the block's start", 400
THUMBNAIL = b"\xff\xd8 the hazy picture \xff\xd9"
IPTC = b"\x1c\x02\x74\x00\x07Agence!"


def camera_block(order="<"):
    """Turned by a quarter, with a maker note, a thumbnail, and a tag of the wrong type."""

    def directory(*entries, then=0):
        listed = b"".join(struct.pack(order + "HHII", *entry) for entry in entries)
        return struct.pack(order + "H", len(entries)) + listed + struct.pack(order + "I", then)

    main = [(274, 4, 1, 6), (282, 2, 4, 0), (33432, 2, len(NOTICE), 300), (34665, 4, 1, 100)]
    parts = {
        0: (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8),
        8: directory(*main, then=200),
        100: directory((37500, 7, len(NOTE), NOTE_AT), (40962, 4, 1, 96), (40963, 4, 1, 64)),
        200: directory((513, 4, 1, 320), (514, 4, 1, len(THUMBNAIL))),
        300: NOTICE,
        320: THUMBNAIL,
        NOTE_AT: NOTE,
    }
    block = b""
    for offset, part in parts.items():
        block = block.ljust(offset, b"\0") + part
    return block


def block_of(path):
    if path.suffix == ".tif":
        return path.read_bytes()
    return Image.open(path).info["exif"].removeprefix(exif.PREFIX)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("first", SUFFIXES)
@pytest.mark.parametrize("second", SUFFIXES)
def test_a_cameras_tags_keep_their_bytes(order, first, second, lite, tmp_path):
    source, middle, target = (tmp_path / name for name in ("a.jpg", f"b{first}", f"c{second}"))
    Image.fromarray(RGB).save(source, exif=exif.PREFIX + camera_block(order))
    dehaze_path(lite, source, middle)
    dehaze_path(lite, middle, target)
    assert block_of(target)[NOTE_AT:].startswith(NOTE)
    assert b"the hazy picture" not in target.read_bytes()
    result = Image.open(target)
    tags = result.getexif()
    assert (result.size, tags.get(274, 1)) == ((64, 96), 1)
    assert tags[33432].encode("latin-1") == NOTICE[:-1]
    assert tags.get_ifd(34665) == {37500: NOTE, 40962: 64, 40963: 96}


def test_a_png_from_imagemagick_keeps_its_tags(lite, tmp_path):
    chunks, block = PngImagePlugin.PngInfo(), exif.PREFIX + camera_block()
    chunks.add_text("Raw profile type exif", f"\nexif\n{len(block)}\n{block.hex()}\n")
    Image.fromarray(RGB).save(tmp_path / "a.png", pnginfo=chunks)
    dehaze_path(lite, tmp_path / "a.png", tmp_path / "b.png")
    assert Image.open(tmp_path / "b.png").size == (64, 96)
    assert block_of(tmp_path / "b.png")[NOTE_AT:] == NOTE


def test_a_png_with_megabytes_of_tags_opens(lite, tmp_path):
    chunks, xmp = PngImagePlugin.PngInfo(), b"<rdf:li>an ancestor</rdf:li>" * 100_000
    chunks.add_itxt("XML:com.adobe.xmp", xmp, zip=True)
    Image.fromarray(RGB).save(tmp_path / "a.png", pnginfo=chunks)
    dehaze_path(lite, tmp_path / "a.png", tmp_path / "b.png")
    assert photos.read(tmp_path / "b.png").xmp == xmp


def test_a_jpeg_keeps_comments_iptc_and_makers_data_but_no_signature(lite, tmp_path):
    kept = {
        0xFFED: b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(IPTC)) + IPTC,
        0xFFE1: b"FLIR\0 raw temperatures",
        0xFFFE: "Brücke 7".encode(),
    }
    segments = (kept | {0xFFEB: b"JP signs the old pixels"}).items()
    extra = b"".join(struct.pack(">HH", name, len(data) + 2) + data for name, data in segments)
    Image.fromarray(RGB).save(tmp_path / "a.jpg", extra=extra)
    dehaze_path(lite, tmp_path / "a.jpg", tmp_path / "b.jpg")
    result = Image.open(tmp_path / "b.jpg")
    assert [data for name, data in result.applist if name != "APP0"] == list(kept.values())
    assert IptcImagePlugin.getiptcinfo(result) == {(2, 116): b"Agence!"}


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize(("order", "big"), [("<", False), (">", False), ("<", True)])
def test_a_tiff_keeps_its_tags_but_not_its_hazy_layers(scale, order, big, lite, tmp_path):
    iptc, place = np.frombuffer(IPTC, order + "u4").tolist(), (0.0, 0.0, 0.0, 4e5 + 0.125, 5e6, 0.0)
    tags = [(33723, 4, 3, iptc), (33922, 12, 6, place), (37724, 7, 8, b"layers..")]
    options = {"byteorder": order, "bigtiff": big, "resolution": (300, 150), "extratags": tags}
    tifffile.imwrite(tmp_path / "a.tif", RGB * scale, metadata=None, **options)
    dehaze_path(lite, tmp_path / "a.tif", tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as result:
        page = result.pages.first
        assert (page.tags[33723].value, page.tags[33922].value) == (IPTC, place)
        assert page.resolution == (300, 150) and 37724 not in page.tags
        assert np.array_equal(page.asarray(), lite.run(RGB * scale, color="rgb"))


def test_a_tiff_with_no_resolution_is_not_given_one(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.tif")
    photos.write(photos.read(tmp_path / "a.tif"), tmp_path / "b.png")
    assert "dpi" not in Image.open(tmp_path / "b.png").info


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 230), st.integers(0, 255))), st.integers(0, 460))
def test_a_damaged_block_still_heads_a_tiff(changes, length):
    block = bytearray(camera_block())
    for offset, value in changes:
        block[offset] = value
    edited = exif.sized(exif.upright(bytes(block[:length])), (7, 9))
    header = exif.tiff_header(edited, (), {}, 273)
    assert struct.pack("<HHII", 273, exif.LONG, 1, len(header)) in header
