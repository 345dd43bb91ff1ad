"""Every GPU backend that this machine has, against the FP32 network."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from dehaze_export import checkpoints, export
from dehaze_export.framing import Framed
from dehaze_sdk import DehazeEngine, bundled, probes
from dehaze_sdk.installs import installed
from dehaze_sdk.metrics import psnr
from dehaze_sdk.plans import library

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", params=["aoti", "tensorrt", "onnxruntime"])
def engine(request, tmp_path_factory):
    present = {"aoti": torch.cuda.is_available(), "tensorrt": library.available()}
    if not present.get(request.param, installed("onnxruntime-gpu")):
        pytest.skip(f"needs {request.param}")
    model = "rranet"
    if request.param == "aoti":  # benchmarks/gpu.py has compiled one already
        model = Path(os.environ.get("DEHAZE_TEST_PT2", "none"))
        if not model.exists():
            model = export(formats=["pt2"], output_dir=tmp_path_factory.mktemp("pt2")).files["pt2"]
    with DehazeEngine(model, backend=request.param, device="cuda") as opened:
        yield opened


@pytest.mark.parametrize("size", [(67, 41), (641, 479), (1600, 1200)])
def test_matches_fp32(engine, size):
    frame = probes.sample(size)
    expected = Framed(checkpoints.load(bundled.checkpoint("rranet"))).run(frame)
    assert psnr(engine.run(frame), expected) >= 50


def test_map_threads_and_batches_agree(engine):
    frames = [np.roll(probes.sample((320, 240)), 9 * n, 1) for n in range(12)]
    expected = [engine.run(frame) for frame in frames]
    with ThreadPoolExecutor(4) as pool:
        for results in (
            engine.map(frames),
            pool.map(engine.run, frames),
            engine.run(np.stack(frames)),
        ):
            assert min(map(psnr, results, expected)) >= 50


@pytest.mark.parametrize("color", ["bgr", "rgb"])
def test_torch_frames_follow_the_callers_stream(engine, color):
    if engine.backend == "onnxruntime" or not torch.cuda.is_available():
        pytest.skip("takes host frames only")
    frame = probes.sample((641, 479))
    source = torch.tensor(frame).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(source)
        torch.cuda._sleep(10**8)
        late.copy_(source)
        result = engine.run(late, color=color).cpu().numpy()
    assert psnr(result, engine.run(frame, color=color)) >= 60
