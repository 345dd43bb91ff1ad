import cv2
import onnx
import pytest

from dehaze_export import export
from dehaze_export.formats import int8
from dehaze_sdk import DehazeEngine, DehazeError, bundled, probes
from dehaze_sdk.backends import openvino
from dehaze_sdk.metrics import psnr
from support import environment, python


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    cv2.imwrite(str(folder / "typical.png"), probes.sample((320, 240))[:, ::-1])
    return export(
        "rranet", precision="int8", calibration=folder, output_dir=folder, max_size="320x240"
    )


def test_graph_is_symmetric_qdq_and_builds_a_plan(calibrated):
    graph = onnx.load(calibrated.files["onnx"]).graph
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
    nodes = [node for node in graph.node if "uantizeLinear" in node.op_type]
    assert len(nodes) >= 3 * 6
    assert all(
        constants[n.input[2]].dtype == "int8" and not constants[n.input[2]].any() for n in nodes
    )
    pytest.importorskip("tensorrt_rtx")
    assert b'"precision": "int8"' in calibrated.files["plan"].read_bytes()


@pytest.mark.parametrize("backend", ["auto", "openvino", "onnxruntime"])
def test_each_cpu_runtime_stays_close_to_fp32(backend, calibrated, engines):
    frame = probes.sample((200, 150))
    result = DehazeEngine(calibrated.files["onnx"], backend=backend, device="cpu").run(frame)
    assert psnr(result, engines("rranet", precision="fp32").run(frame)) > 42


@pytest.mark.skipif(not openvino.has_fast_int8(), reason="needs VNNI")
def test_bundled_int8_runs_only_on_request(engines):
    default, asked = engines("rranet"), engines("rranet", precision="int8")
    assert default.precision != asked.precision == "int8"
    frame = probes.sample((200, 150))
    assert psnr(asked.run(frame), default.run(frame)) > 42


def test_a_bad_result_is_refused(tmp_path, monkeypatch):
    stored = int8.ranges_from_json(bundled.ranges("rranet").read_text())
    monkeypatch.setattr(int8, "ranges_from_json", lambda _: {k: v / 20 for k, v in stored.items()})
    with pytest.raises(DehazeError, match="INT8 against FP32"):
        export("rranet", precision="int8", formats=["onnx"], output_dir=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not openvino.has_fast_int8(), reason="the cap changes nothing on this CPU")
def test_without_vnni_nothing_runs_in_int8(calibrated):
    script = f"""
from dehaze_sdk import DehazeEngine, probes
from dehaze_sdk.metrics import psnr
default = DehazeEngine("rranet", device="cpu")
quantised = DehazeEngine({str(calibrated.files["onnx"])!r}, device="cpu")
frame = probes.sample((200, 150))
print(default.precision, quantised.precision, psnr(default.run(frame), quantised.run(frame)) > 42)
"""
    assert python("-c", script, env=environment(ONEDNN_MAX_CPU_ISA="AVX2")).split() == [
        "fp32",
        "fp32",
        "True",
    ]
