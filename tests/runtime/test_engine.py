import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import psutil
import pytest
from PIL import Image

from dehaze_sdk import DehazeEngine, DehazeError, bundled, maps, probes
from dehaze_sdk.backends import cuda
from dehaze_sdk.metrics import psnr
from support import worst

FRAME = probes.sample((96, 72))


@pytest.fixture(params=["rranet", "rranet-lite"])
def engine(request, engines):
    return engines(request.param)


@pytest.mark.parametrize("name", bundled.MODELS)
@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_any_size_comes_back_at_its_own(name, backend, engines):
    engine = engines(name, backend=backend)
    assert (engine.backend, engine.device) == (backend, "cpu")
    for size in ((1, 1), (2, 301), (67, 41)):
        result = engine.run(probes.sample(size))
        assert (result.shape, result.dtype) == ((size[1], size[0], 3), np.uint8)


@pytest.mark.parametrize("name", bundled.MODELS)
def test_bundled_weights_remove_haze_and_defaults_match_fp32(name, engines):
    hazy = probes.sample((400, 300))
    clear = engines(name).run(hazy)
    assert clear.std() > 1.3 * hazy.std()
    assert psnr(clear, engines(name, precision="fp32").run(hazy)) > 45


def test_views_give_the_same_as_copies(engine):
    frozen = FRAME.copy()
    frozen.flags.writeable = False
    for view in (FRAME[::-1, :, ::-1], FRAME[::2, 5:60], np.asfortranarray(FRAME), frozen):
        assert np.array_equal(engine.run(view), engine.run(view.copy()))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("channels", [3, 4])
def test_a_grey_picture_stored_as_colour_is_not_tinted(engine, dtype, channels):
    grey = (FRAME[..., 1] * (maps.full_scale(np.dtype(dtype)) / 255)).astype(dtype)
    result = engine.run(np.dstack([grey] * channels))
    assert all(np.array_equal(result[..., c], engine.run(grey)) for c in range(3))


@pytest.mark.parametrize("channel", range(3))
def test_one_coloured_pixel_makes_a_colour_picture(engine, channel):
    frame = np.dstack([FRAME[..., 1]] * 3)
    frame[1, 1, channel] += 1
    assert np.ptp(engine.run(frame), axis=2).max() > 2


def test_a_blank_frame_gets_the_networks_own_answer(engines):
    engine, blank = engines("rranet"), np.full((1, 48, 64, 3), 150, np.uint8)
    engine._backend.infer(blank, expected := np.empty_like(blank))
    assert np.ptp(expected, axis=3).any() and np.array_equal(engine.run(blank), expected)


def test_a_grey_frame_in_a_batch_is_not_tinted(engines, monkeypatch):
    engine = engines("rranet")
    monkeypatch.setattr(engine._backend, "batch_for", lambda *_: 2)
    batch = np.stack([FRAME, np.dstack([FRAME[..., 1]] * 3), 255 - FRAME])
    expected = [engine.run(frame) for frame in batch]
    assert np.array_equal(engine.run(batch, out=batch), expected)


def test_results_and_inputs_are_never_overwritten(engine):
    frame = FRAME.copy()
    first = engine.run(frame)
    kept = first.copy()
    engine.run(255 - frame)
    assert np.array_equal(first, kept) and np.array_equal(frame, FRAME)


def test_out_is_filled_and_returned(engine):
    for strength in (0, 0.5, 1):
        expected, same = engine.run(FRAME, strength=strength), FRAME.copy()
        for image, out in ((FRAME, FRAME * 0), (FRAME, (FRAME * 0)[::-1]), (same, same)):
            assert engine.run(image, out=out, strength=strength) is out
            assert np.array_equal(out, expected)


def test_four_threads_share_two_engines(engines):
    work = [(engines(m), FRAME[n % 2 :] + n) for n in range(8) for m in ("rranet", "rranet-lite")]
    expected = [engine.run(frame) for engine, frame in work]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(lambda w: w[0].run(w[1]), work), expected))


def test_map_and_batches_equal_run(engine):
    frames = [FRAME, 255 - FRAME, FRAME // 2]
    expected = np.stack([engine.run(frame) for frame in frames])
    assert np.array_equal(list(engine.map(iter(frames))), expected)
    assert np.array_equal(engine.run(np.stack(frames)), expected)
    assert list(engine.map([])) == []


@pytest.mark.parametrize("backend", ["auto", "openvino", "onnxruntime"])
def test_changing_sizes_does_not_grow_memory(backend):
    engine = DehazeEngine(backend=backend, device="cpu")

    def after(widths):
        for width in widths:
            engine.run(np.zeros((200, width, 3), np.uint8))
        return psutil.Process().memory_info().rss

    settled = after(range(300, 288, -1))
    assert after(range(288, 264, -1)) - settled < 60e6


def test_rgb_is_bgr_reversed(engine):
    rgb = DehazeEngine(engine.spec.model, device="cpu", color="rgb").run(FRAME[..., ::-1])
    assert np.array_equal(rgb[..., ::-1], engine.run(FRAME))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, ">u2", np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [None, 1, 2, 3, 4])
def test_every_kind_of_array_comes_back_as_it_was(engine, dtype, channels):
    layout = {None: 1, 1: [1], 2: [1, 0], 3: [0, 1, 2], 4: [0, 1, 2, 0]}[channels]
    top = 1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max
    image = (FRAME[..., layout] * (top / 255)).astype(dtype)
    result = engine.run(image)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert worst(result * (255 / top), engine.run(FRAME[..., layout])) < 5
    assert worst(result, image) > top / 10
    assert np.array_equal(engine.run(image, strength=0), image)
    if channels in (2, 4):
        assert np.array_equal(result[..., -1], image[..., -1])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "CMYK", "P", "I;16"])
def test_pil_images(lite, mode):
    source = Image.fromarray(FRAME[..., ::-1])
    image = (source.convert("L") if mode == "I;16" else source).convert(mode)
    result = lite.run(image)
    assert (result.mode, result.size) == ("RGB" if mode == "P" else mode, image.size)
    if mode == "RGB":
        assert np.array_equal(np.asarray(result)[..., ::-1], lite.run(FRAME))


def test_strength_blends(lite):
    assert worst(lite.run(FRAME, strength=0.25), 0.75 * FRAME + 0.25 * lite.run(FRAME)) <= 0.5


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (None, {}, "cv2.imread"),
        ("photo.jpg", {}, "dehaze_path"),
        (FRAME.astype(np.int64), {}, "dtype int64"),
        (FRAME.astype(np.float32), {}, r"\[0, 1\]"),
        (np.full((4, 4, 3), np.nan), {}, "NaN"),
        (FRAME.transpose(2, 0, 1), {}, "leading channels"),
        (FRAME[:0], {}, "shape"),
        (np.broadcast_to(np.uint8(0), (30_000, 30_000, 3)), {}, "400 megapixels"),
        (FRAME, {"strength": 2}, "from 0 to 1"),
        (FRAME, {"out": FRAME[1:]}, "out must be"),
    ],
)
def test_bad_frames(lite, image, options, message):
    with pytest.raises(DehazeError, match=message):
        lite.run(image, **options)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_bad_files(backend, tmp_path):
    data = bundled.onnx("rranet").read_bytes()
    foreign = onnx.load_from_string(data)
    del foreign.metadata_props[:]
    for name, content, message in (
        ("missing.onnx", None, "Cannot read"),
        ("empty.plan", b"", "is empty"),
        ("cut.onnx", data[:-300], "cut off"),
        ("holed.onnx", data[:5000] + data[-5000:], "damaged"),
        ("foreign.onnx", foreign.SerializeToString(), "another tool"),
        ("newer.onnx", data.replace(b'"dehaze_format": 1', b'"dehaze_format": 9'), "Upgrade"),
        ("weights.pth", b"x", "Export it first"),
    ):
        if content is not None:
            (tmp_path / name).write_bytes(content)
        with pytest.raises(DehazeError, match=message):
            DehazeEngine(tmp_path / name, backend=backend, device="cpu")


@pytest.mark.parametrize(
    "options",
    [
        {"device": "cuda"},
        {"backend": "tensorrt"},
        {"backend": "onnxruntime", "device": "cuda:0"},
        {"backend": "onnxruntime", "precision": "bf16"},
        {"backend": "aoti"},
        {"backend": "tflite"},
        {"precision": "fp16"},
        {"precision": "int8"},
        {"device": "tpu"},
        {"color": "yuv"},
    ],
)
def test_there_is_no_silent_fallback(options, monkeypatch, tmp_path):
    monkeypatch.setattr(cuda, "gpu_count", lambda: 0)
    with pytest.raises(DehazeError):
        DehazeEngine(shutil.copy(bundled.onnx("rranet"), tmp_path), **options)


def test_a_closed_engine_says_so():
    with DehazeEngine("rranet-lite", device="cpu") as engine:
        engine.close()
    with pytest.raises(DehazeError, match="closed"):
        engine.run(FRAME)


@pytest.mark.parametrize("name", bundled.MODELS)
def test_the_known_frames_catch_a_backend_that_does_nothing(name, engines):
    probes.check_reference(engines(name).run, engines(name).spec, "It")
    with pytest.raises(DehazeError, match="cannot be trusted"):
        probes.check_reference(np.copy, engines(name).spec, "It")
