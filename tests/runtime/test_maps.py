from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dehaze_export import ranges
from dehaze_sdk import DehazeEngine, maps, probes
from dehaze_sdk.artefact import Artefact
from dehaze_sdk.metrics import psnr
from dehaze_sdk.plans import graphs
from dehaze_sdk.spec import OUTPUT
from support import worst

sides = st.tuples(st.integers(1, 40), st.integers(1, 40))


@given(sides, sides, st.sampled_from([np.uint8, np.uint16, np.float32]))
def test_apply_is_bilinear_gain_and_offset(frame_size, map_size, dtype):
    rng, top = np.random.default_rng(0), maps.full_scale(np.dtype(dtype))
    frame = (top * rng.random((*frame_size, 3))).astype(dtype)
    grid = rng.uniform(-0.5, 1.5, (6, *map_size)).astype(np.float32)
    full = np.dstack([cv2.resize(plane, frame_size[::-1]) for plane in grid])
    expected = np.clip(frame * full[..., :3] + top * full[..., 3:], 0, top)
    assert worst(maps.apply(frame, grid), expected) <= 1e-4 * top + 0.5 * (top > 1)


@given(sides)
def test_fitted_maps_reproduce_the_result(size):
    before, after = np.random.default_rng(0).integers(0, 256, (2, *size, 3), np.uint8)
    assert np.array_equal(maps.apply(before, maps.fit(before, after)), after)


@pytest.mark.parametrize("size", [(67, 41), (1600, 1200)])
def test_both_routes_of_the_thumbnail_model_agree(size, engines):
    frame = probes.sample(size)
    whole = next(ranges.observe(graphs.load(Artefact.open("rranet-lite")), [OUTPUT], [frame]))
    assert psnr(engines("rranet-lite", precision="fp32").run(frame), whole[OUTPUT][0]) > 50


def test_a_frame_past_the_working_size_keeps_its_detail(engines, tmp_path):
    artefact = Artefact.open("rranet")
    model = graphs.load(artefact)
    graphs.set_spec(model, replace(artefact.spec, max_pixels=400 * 300))
    (tmp_path / "small.onnx").write_bytes(model.SerializeToString())
    frame = probes.sample((800, 600))
    whole, carried = (
        engines("rranet").run(frame),
        DehazeEngine(tmp_path / "small.onnx", device="cpu").run(frame),
    )
    detail = [cv2.Laplacian(image, cv2.CV_32F).std() for image in (carried, whole)]
    assert 0.8 < detail[0] / detail[1] < 1.25
    assert psnr(carried, whole) > 28


@pytest.mark.parametrize("size", [(1, 1), (5, 3), (131, 97)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_thumbnail_is_not_rounded(size, dtype):
    top = np.iinfo(dtype).max
    frame = np.random.default_rng(0).integers(0, top, (*size[::-1], 3), dtype)
    expected = cv2.resize(frame / top, (24, 16)).reshape(8, 2, 12, 2, 3).mean((1, 3))
    assert np.abs(maps.thumbnail(frame, (12, 8)) - expected.transpose(2, 0, 1)).max() < 1e-5
