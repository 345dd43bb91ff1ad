import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps
from PIL.TiffImagePlugin import IFDRational

from dehaze_sdk import DehazeError, probes
from dehaze_sdk.media import dehaze_path, photos
from dehaze_sdk.metrics import psnr

RGB = probes.sample((96, 64))[..., ::-1].copy()
DEEP = (cv2.GaussianBlur(RGB.astype(np.float32), (0, 0), 1) * 257).astype(np.uint16)
ALPHA = np.random.default_rng(0).integers(0, 256, RGB.shape[:2], np.uint8)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta drone-dji:RelativeAltitude="+80.1" tiff:Orientation="6"/>'


@pytest.fixture
def through(lite, tmp_path):
    def run(source, suffix=None, **options):
        target = tmp_path / "out" / source.with_suffix(suffix or source.suffix).name
        dehaze_path(lite, source, target, **options)
        return target

    return run


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.JPG", "RGB", {"progressive": True}),
        ("a.jpeg", "CMYK", {}),
        (
            "a.jpg",
            "RGB",
            {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]},
        ),
        ("霧 é.Png", "P", {}),
        ("a.png", "RGB", {"format": "JPEG"}),
        ("a.TIF", "RGB", {"compression": "tiff_lzw"}),
        ("a.tiff", "CMYK", {}),
        ("a.webp", "RGB", {}),
        ("a.bmp", "RGB", {}),
    ],
)
def test_formats(name, mode, options, through, lite, tmp_path):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name, **options)
    expected = lite.run(Image.open(tmp_path / name).convert("RGB"))
    assert psnr(np.asarray(Image.open(through(tmp_path / name))), np.asarray(expected)) > 33


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp"])
def test_grey_stays_grey(suffix, through, tmp_path):
    Image.fromarray(RGB).convert("L").save(source := tmp_path / f"a{suffix}")
    assert Image.open(through(source)).mode == "L"


@pytest.mark.parametrize(
    ("suffix", "mode"), [(".png", "RGB"), (".png", "L"), (".tif", "RGB"), (".webp", "RGB")]
)
def test_alpha_is_exact(suffix, mode, through, tmp_path):
    image = Image.fromarray(RGB).convert(mode)
    image.putalpha(Image.fromarray(ALPHA))
    image.save(source := tmp_path / f"a{suffix}")
    assert np.array_equal(Image.open(through(source)).getchannel("A"), ALPHA)
    with pytest.raises(DehazeError, match="transparency"):
        through(source, ".jpg")


def test_palette_transparency_becomes_alpha(through, tmp_path):
    image = Image.fromarray(RGB).quantize(16)
    image.save(tmp_path / "a.png", transparency=3)
    alpha = np.asarray(Image.open(through(tmp_path / "a.png")).getchannel("A"))
    assert np.array_equal(alpha == 0, np.asarray(image) == 3)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("layout", [0, [0, 1, 2], [0, 1, 2, 1]])
def test_16_bits_come_back(suffix, layout, through, lite, tmp_path):
    pixels, source = np.ascontiguousarray(DEEP[..., layout]), tmp_path / f"a{suffix}"
    if suffix == ".tif":
        tifffile.imwrite(source, pixels, photometric="rgb" if layout else None)
        result = tifffile.imread(through(source))
    else:
        cv2.imwrite(str(source), pixels)
        result = cv2.imread(str(through(source)), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(result, lite.run(pixels, color="rgb" if suffix == ".tif" else "bgr"))
    assert result.dtype == np.uint16 and len(np.unique(result)) > 256


def test_a_full_size_network_keeps_the_extra_bits(engines):
    ramp = np.linspace(30000, 32000, 96).astype(np.uint16)
    frame = DEEP.copy()
    frame[:8] = ramp[:, None]
    assert len(np.unique(engines("rranet").run(frame)[4, :, 1])) > 80


def drone_photo(orientation, pixels=RGB):
    exif = Image.Exif()
    exif.update({274: orientation, 271: "DJI"})
    exif[34665] = {36867: "2026:05:01 10:00:00", 40962: 96}
    exif[34853] = {1: "N", 2: (IFDRational(47), IFDRational(36), IFDRational(125, 10))}
    return photos.Photo(pixels, exif.tobytes()[6:], PROFILE, XMP)


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("source_suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("target_suffix", [".jpg", ".png", ".tif", ".webp"])
def test_metadata_survives(deep, source_suffix, target_suffix, through, tmp_path):
    photos.write(drone_photo(6, DEEP if deep else RGB), source := tmp_path / f"a{source_suffix}")
    result = Image.open(through(source, target_suffix))
    exif = result.getexif()
    assert (result.size, exif.get(274, 1), exif[271]) == ((64, 96), 1, "DJI")
    assert exif.get_ifd(34665)[36867] == "2026:05:01 10:00:00"
    assert exif.get_ifd(34665)[40962] == 64
    assert exif.get_ifd(34853)[2] == (47, 36, 12.5)
    assert result.info["icc_profile"] == PROFILE
    assert b'RelativeAltitude="+80.1"' in result.info["xmp"] and b'"6"' not in result.info["xmp"]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_every_orientation_comes_out_upright(orientation, suffix, scale, tmp_path):
    photo = drone_photo(orientation, RGB * scale)
    photos.write(photo, tmp_path / f"a{suffix}")
    shown = Image.fromarray(RGB)
    shown.getexif()[274] = orientation
    assert np.array_equal(photos.read_rgb(tmp_path / f"a{suffix}"), ImageOps.exif_transpose(shown))


def test_strength_0_and_compare(through, tmp_path):
    Image.fromarray(RGB).save(source := tmp_path / "a.jpg")
    assert through(source, strength=0).read_bytes() == source.read_bytes()
    both = np.asarray(Image.open(through(source, ".png", compare=True)))
    assert both.shape == (64, 192, 3) and np.array_equal(both[:, :96], Image.open(source))


def test_inputs_and_old_outputs_are_safe(lite, through, tmp_path):
    Image.fromarray(RGB).save(source := tmp_path / "a.png")
    (tmp_path / "link.png").symlink_to(source)
    for target in (source, tmp_path, tmp_path / "link.png"):
        with pytest.raises(DehazeError, match="is the input"):
            dehaze_path(lite, source, target, overwrite=True)
    through(source).write_bytes(b"mine")
    with pytest.raises(DehazeError, match="--overwrite"):
        through(source)
    assert Image.open(through(source, overwrite=True)).size == (96, 64)


def test_a_huge_file_is_refused_from_its_header(through, tmp_path):
    Image.new("RGB", (1, 1)).save(source := tmp_path / "a.png")
    data = source.read_bytes()
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + data[24:29]
    source.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(DehazeError, match="30000x30000, past the limit"):
        through(source)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".bmp"])
@pytest.mark.parametrize("pixels", [RGB, DEEP])
def test_cut_off_files_are_errors(suffix, pixels, through, tmp_path):
    photos.write(photos.Photo(pixels), source := tmp_path / f"a{suffix}")
    data = source.read_bytes()
    for length in (0, 20, len(data) // 2):
        source.write_bytes(data[:length])
        with pytest.raises(DehazeError, match=source.name):
            through(source)


def test_pages_are_not_dropped_silently(through, tmp_path):
    page = Image.fromarray(RGB)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page])
    with pytest.raises(DehazeError, match="several pictures"):
        through(tmp_path / "a.tif")
