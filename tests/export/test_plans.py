"""Real plans, built by TensorRT-RTX, which needs no GPU for that."""

import shutil
from dataclasses import replace

import pytest

from dehaze_export import export, export_plan
from dehaze_sdk import DehazeEngine, DehazeError, bundled
from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends import cuda
from dehaze_sdk.plans import builder
from support import python

pytest.importorskip("tensorrt_rtx")


@pytest.mark.parametrize("name", bundled.MODELS)
def test_plan_is_plain_and_describes_itself(name, tmp_path):
    result = export(name, output_dir=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"{name}.onnx", f"{name}.plan"]
    plan = Artefact.open(shutil.copy(result.files["plan"], tmp_path / "alone.plan"))
    assert plan.data[1:4] == b"trt"  # TensorRT's own magic, with nothing of ours before it
    assert (plan.spec.model, plan.spec.precision, plan.spec.weights) == (name, "fp16", "bundled")
    assert plan.spec.working_size(1920, 1920) == (1920, 1920)
    if not cuda.gpu_count():
        assert "built, not run" in str(result.checks[-1])
        with pytest.raises(DehazeError, match="needs CUDA device 0"):
            DehazeEngine(plan.path)


def test_the_target_needs_no_torch(tmp_path):
    script = f"""
import sys
sys.modules["torch"] = sys.modules["safetensors"] = None
from dehaze_export.cli import export_main
sys.exit(export_main(["--onnx", {str(bundled.onnx("rranet"))!r}, "--max-size", "640x480"]))
"""
    python("-c", script, cwd=tmp_path)
    assert Artefact.open(tmp_path / "rranet.plan").spec.max_size == (640, 480)


def test_profile_respects_the_element_limit():
    spec = Artefact.open("mixdehazenet-t").spec
    assert builder.fit_profile(spec, builder.BuildOptions(max_size=(4711, 4711)))[1] == (1600, 1200)
    with pytest.raises(DehazeError, match=r"2\^31.*4711x4711"):
        builder.fit_profile(spec, builder.BuildOptions(max_size=(6000, 4000)))


def test_impossible_requests(tmp_path):
    with pytest.raises(DehazeError, match="must lie between"):
        export_plan("rranet", size="800x600", max_size="640x480", output_dir=tmp_path)
    with pytest.raises(DehazeError, match="only builds a plan"):
        export_plan("rranet", formats=["pt2"], output_dir=tmp_path)
    with pytest.raises(DehazeError, match="not fp32"):
        builder.choose_precision(replace(Artefact.open("rranet").spec, precision="fp16"), "fp32")
