"""The ways in which editors and mapping tools store the same picture."""

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from dehaze_sdk import DehazeError, probes
from dehaze_sdk.media import dehaze_path, photos

RGB = probes.sample((96, 64))[..., ::-1].copy()
DEEP = RGB.astype(np.uint16) * 257
GREY = DEEP[..., 1]


@pytest.mark.parametrize(
    ("stored", "options", "meant"),
    [
        (np.moveaxis(DEEP, 2, 0), {"planarconfig": "separate", "photometric": "rgb"}, DEEP),
        (DEEP, {"tile": (32, 32), "compression": "zstd"}, DEEP),
        (DEEP, {"compression": "lzw", "predictor": True, "byteorder": ">"}, DEEP),
        (65535 - GREY, {"photometric": "miniswhite"}, GREY),
        (GREY, {"byteorder": ">"}, GREY),
        (
            np.uint16([[[100, 2000, 13107, 13107], [0, 0, 0, 0]]]),
            {"photometric": "rgb", "extrasamples": ["assocalpha"]},
            [[[500, 10000, 65535, 13107], [0, 0, 0, 0]]],
        ),
    ],
)
def test_a_deep_tiff_reads_as_it_was_meant(stored, options, meant, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    pixels = photos.read(tmp_path / "a.tif").pixels
    assert pixels.dtype == np.uint16 and np.array_equal(pixels, meant)


def test_12_bits_are_stretched_to_16(tmp_path):
    packed = np.frombuffer(bytes.fromhex("000 555 fff 000".replace(" ", "")), np.uint8)
    tifffile.imwrite(path := tmp_path / "a.tif", packed[None], metadata=None)
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages.first.tags["ImageWidth"].overwrite(4)
        file.pages.first.tags["BitsPerSample"].overwrite(12)
    assert photos.read(path).pixels.tolist() == [[0, 21845, 65535, 0]]


@pytest.mark.parametrize("rgb", [RGB, DEEP])
def test_an_infrared_band_is_kept_and_is_no_transparency(rgb, lite, tmp_path):
    source, band = tmp_path / "a.tif", rgb[..., 0] // 2
    tifffile.imwrite(source, np.dstack([rgb, band]), photometric="rgb", extrasamples=[0])
    dehaze_path(lite, source, tmp_path / "b.tif", compare=True)
    with tifffile.TiffFile(tmp_path / "b.tif") as result:
        assert result.pages.first.extrasamples == (0,)
        samples = result.pages.first.asarray()
    assert np.array_equal(samples[:, 96:], np.dstack([lite.run(rgb, color="rgb"), band]))
    assert dehaze_path(lite, source, tmp_path / "b.png").left_out == ["the bands after RGB"]
    assert Image.open(tmp_path / "b.png").mode == "RGB"


@pytest.mark.parametrize("rgb", [RGB, DEEP])
def test_overviews_are_not_pages(rgb, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for step in (1, 2, 4):
            file.write(rgb[::step, ::step], subfiletype=int(step > 1))
    assert np.array_equal(photos.read(tmp_path / "a.tif").pixels, rgb)
    tifffile.imwrite(tmp_path / "a.tif", rgb, append=True)
    with pytest.raises(DehazeError, match="several pictures"):
        photos.read(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "packbits"])
def test_a_deep_tiff_that_is_cut_off_is_refused(compression, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", DEEP, compression=compression, rowsperstrip=8)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(DehazeError, match=r"Cannot read .*a\.tif"):
        photos.read(path)


@pytest.mark.parametrize("pixels", [RGB, GREY])
def test_a_pngs_colour_chunks_survive(pixels, lite, tmp_path):
    chunks, wanted = PngImagePlugin.PngInfo(), {b"cICP": b"\x0c\x0d\0\1", b"gAMA": b"\0\1\x86\xa0"}
    for name, data in wanted.items():
        chunks.add(name, data)
    Image.fromarray(pixels).save(tmp_path / "a.png", pnginfo=chunks)
    dehaze_path(lite, tmp_path / "a.png", tmp_path / "b.png")
    written = (tmp_path / "b.png").read_bytes()
    assert all(name + data in written for name, data in wanted.items())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damage_to_any_tag_gives_a_result_or_our_error(lite, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", DEEP, tile=(32, 32), compression="zlib")
    whole, outcomes = path.read_bytes(), set()
    for entry in range(whole[8]):
        for offset, value in ((2, 5), (4, 0), (8, 0)):  # its type, its count and its value
            data = bytearray(whole)
            data[10 + 12 * entry + offset] = value
            path.write_bytes(data)
            try:
                outcomes.add(
                    len(dehaze_path(lite, path, tmp_path / "b.tif", overwrite=True).written)
                )
            except DehazeError:
                outcomes.add(0)
    assert outcomes == {0, 1}


@pytest.mark.parametrize(
    ("stored", "photometric", "named"),
    [
        (np.float32(RGB / 255), "rgb", "3 RGB bands of float32"),
        (DEEP, "minisblack", "3 grey bands of uint16"),
    ],
)
def test_an_unsupported_tiff_is_not_called_damaged(stored, photometric, named, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric=photometric, planarconfig="contig")
    with pytest.raises(DehazeError, match=f"a TIFF with {named}, .* Save it as RGB"):
        photos.read(tmp_path / "a.tif")


def test_a_deep_pngs_transparent_level_becomes_alpha(lite, tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png", transparency=int(GREY[0, 0]))
    dehaze_path(lite, tmp_path / "a.png", tmp_path / "b.png")
    pixels = photos.read(tmp_path / "b.png").pixels
    assert np.array_equal(pixels[..., 3], np.where(GREY[0, 0] == GREY, 0, 65535))
    assert np.ptp(pixels[..., :3], axis=2).max() == 0
