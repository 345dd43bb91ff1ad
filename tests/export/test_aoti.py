import shutil

import numpy as np
import pytest
import torch

from dehaze_export import checkpoints, export
from dehaze_export.formats import aoti
from dehaze_export.framing import Framed
from dehaze_sdk import DehazeEngine, DehazeError, bundled, probes
from dehaze_sdk.metrics import psnr
from support import python


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return export("rranet", formats=["pt2"], output_dir=tmp_path_factory.mktemp("pt2")).files["pt2"]


def test_any_size_and_batch(package):
    reference = Framed(checkpoints.load(bundled.checkpoint("rranet")))
    with DehazeEngine(package) as engine:
        assert engine.backend == "aoti"
        for size in ((4, 4), (67, 41), (64, 50)):
            frame = probes.sample(size)
            batch = np.stack([frame, 255 - frame, frame])
            assert psnr(engine.run(frame), reference.run(frame)) > 50
            assert psnr(engine.run(batch)[1], reference.run(batch[1])) > 50


def test_it_runs_without_model_code(package):
    script = f"""
import sys
from dehaze_sdk import DehazeEngine, probes
engine = DehazeEngine({str(package)!r})
probes.check_reference(engine.run, engine.spec, "It")
print("dehaze_export" in sys.modules)
"""
    assert python("-c", script).strip() == "False"


def test_another_torch_is_refused_before_its_code_loads(package, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "9.1.0")
    with pytest.raises(DehazeError, match="export again"):
        DehazeEngine(package)


@pytest.mark.parametrize(("times", "kept"), [([2, 1], True), ([1, 2], False)])
def test_kernels_are_kept_only_when_faster(times, kept, package, tmp_path, monkeypatch):
    best, candidate = (shutil.copy(package, tmp_path / name) for name in ("a.pt2", "b.pt2"))
    clock = iter(np.repeat(times, 20))
    monkeypatch.setattr(aoti, "_device_ms", lambda *_: next(clock))
    assert aoti.keep_if_better(candidate, best, (64, 48)).startswith("used") == kept
    assert candidate.exists() != kept


@pytest.mark.parametrize("name", ["rranet-lite", "mixdehazenet-t"])
def test_the_other_models_trace_for_any_size(name):
    framed = Framed(checkpoints.load(bundled.checkpoint(name)))
    traced = aoti.capture(framed, (160, 120)).module(check_guards=False)  # as a package runs
    for frame in (probes.sample((67, 41)), probes.sample((64, 48))):
        assert psnr(traced(torch.tensor(frame)[None])[0].numpy(), framed.run(frame)) > 60
