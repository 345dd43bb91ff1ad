import shutil
import sys

import numpy as np
import onnx
import pytest
import torch

from dehaze_export import checkpoints, export, fp16_reference, verify
from dehaze_export.bundle import bundle
from dehaze_export.cli import export_main
from dehaze_export.framing import Framed
from dehaze_export.models import blocks
from dehaze_sdk import DehazeEngine, DehazeError, bundled, probes
from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends import openvino
from dehaze_sdk.metrics import psnr
from dehaze_sdk.plans import graphs, library
from support import randomised, worst


@pytest.mark.parametrize("name", bundled.MODELS)
@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_bundled_onnx_matches_bundled_checkpoint(name, backend, engines):
    frame = probes.sample((67, 41))
    expected = Framed(checkpoints.load(bundled.checkpoint(name))).run(frame)
    engine = engines(name, backend=backend, precision="fp32")
    assert worst(engine.run(frame), expected) <= (3 if engine.spec.thumbnail else 1)
    assert psnr(engine.run(frame), expected) > 50


@pytest.mark.parametrize("name", bundled.MODELS)
def test_graph_is_portable_and_no_wider_than_its_spec(name):
    artefact = Artefact.open(name)
    model = graphs.load(artefact)
    assert [(o.domain, o.version) for o in model.opset_import] == [("", 17)]
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}
    fixed = openvino.core().read_model(artefact.data)
    fixed.reshape([1, 1200, 1600, 3])
    sizes = [torch.Size(port.shape).numel() for op in fixed.get_ops() for port in op.outputs()]
    assert 1 <= max(sizes) / (artefact.spec.widest * 1200 * 1600) < 1.02


def test_bundled_files_stay_small():
    assert sum(path.stat().st_size for path in bundled.ASSETS.iterdir()) < 15e6


def test_without_tensorrt_it_says_how_to_finish(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(library, "available", lambda: None)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    command = ["--model", "rranet", "--random-weights", "--output-dir", str(tmp_path)]
    assert export_main([*command, "--format", "plan"]) == 1
    assert "[tensorrt]" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    assert export_main(command) == 0
    printed = capsys.readouterr().out
    assert "dehaze-export --onnx rranet.onnx" in printed
    assert all(word in printed for word in ("photo", "black", "white", "noise"))
    assert "random weights" in repr(DehazeEngine(tmp_path / "rranet.onnx", device="cpu"))


def test_a_mismatch_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "rranet.onnx").write_bytes(b"old")
    monkeypatch.setattr(blocks.FusedBlock, "forward", lambda self, x: x)
    with pytest.raises(DehazeError, match="fused network is off"):
        export("rranet", output_dir=tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_weights_that_give_nan_fail(tmp_path):
    network = randomised("rranet")
    network.blocks[0].norm.running_var.fill_(-1)
    checkpoints.save(network, tmp_path / "w")
    with pytest.raises(DehazeError, match="nan"):
        export(weights=tmp_path / "w", output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "mixdehazenet-l"}, "no bundled weights"),
        ({"model": "resnet"}, "no model named"),
        ({"weights": "missing.pth"}, "Cannot read missing.pth"),
        ({"weights": "a", "random_weights": True}, "not both"),
        ({"formats": ["tflite"]}, "not a known format"),
        ({"size": "big"}, "not a size"),
        ({"precision": "int8", "random_weights": True}, "--calibration"),
    ],
)
def test_bad_requests(options, message, tmp_path):
    with pytest.raises(DehazeError, match=message):
        export(output_dir=tmp_path, **options)


def test_fp16_graph_takes_its_means_in_fp32():
    half = onnx.shape_inference.infer_shapes(graphs.to_fp16(graphs.load(Artefact.open("rranet"))))
    onnx.checker.check_model(half, full_check=True)
    types = {value.name: value.type.tensor_type.elem_type for value in half.graph.value_info}
    for operator, expected in (
        ("ReduceMean", onnx.TensorProto.FLOAT),
        ("Conv", onnx.TensorProto.FLOAT16),
    ):
        assert {types[n.output[0]] for n in half.graph.node if n.op_type == operator} == {expected}


@pytest.mark.parametrize("seed", range(20))
def test_fp16_rounding_keeps_cancelling_taps_and_changes_no_others(seed):
    kernel = np.random.default_rng(seed).normal(0, 0.3, (8, 3, 4, 4)).astype(np.float32)
    kernel[:4] -= kernel[:4].mean((2, 3), keepdims=True)
    half = graphs.to_half(kernel)
    assert np.abs(half[:4].sum((2, 3), np.float64)).max() < 1e-4  # plain rounding leaves 5e-4
    assert np.abs(half - kernel).max() < 2e-3
    assert np.array_equal(half[4:], kernel[4:].astype(np.float16))


def test_lite_in_fp16_finds_no_contrast_in_white():
    network = checkpoints.load(bundled.checkpoint("rranet-lite"))
    in_torch = Framed(network, torch.float16).fused.maps.contrast.filters.weight.numpy()
    graph = graphs.to_fp16(graphs.load(Artefact.open("rranet-lite"))).graph
    (in_onnx,) = (t for t in graph.initializer if tuple(t.dims) == in_torch.shape)
    for kernel in (in_torch, onnx.numpy_helper.to_array(in_onnx)):
        assert kernel.dtype == np.float16
        assert np.abs(kernel.sum((1, 2, 3), np.float64)).max() < 1e-4


def test_a_failed_bundle_leaves_the_package_as_it_was(tmp_path, monkeypatch):
    assets = shutil.copytree(bundled.ASSETS, tmp_path / "assets")
    monkeypatch.setattr(bundled, "ASSETS", assets)
    before = {path: path.read_bytes() for path in assets.iterdir()}
    checkpoints.save(randomised("rranet-lite"), tmp_path / "w")
    monkeypatch.setitem(verify.LEAST_DB, "fp32", (101, 101))
    with pytest.raises(DehazeError, match="101 is needed"):
        bundle(tmp_path / "w", [], with_int8=False)
    assert {path: path.read_bytes() for path in assets.iterdir()} == before


@pytest.mark.parametrize(("offset", "allowed"), [(0, True), (30, False)])
def test_bf16_is_judged_on_a_cpu_without_it(offset, allowed, tmp_path, monkeypatch):
    monkeypatch.setattr(openvino, "has_bf16", lambda: False)
    network = checkpoints.load(bundled.checkpoint("rranet"))
    # The tail takes the offset away again, but BF16 has lost the picture's low bits to it.
    network.shrink.bias.data += offset
    network.tail.bias.data -= offset * network.tail.weight.data.sum((1, 2, 3))
    checkpoints.save(network, weights := tmp_path / "rranet.safetensors")
    result = export(weights=weights, formats=["onnx"], precision="fp32", output_dir=tmp_path)
    assert Artefact.open(result.files["onnx"]).spec.bf16 is allowed


def test_activations_past_fp16_stay_fp32(tmp_path):
    network = randomised("mixdehazenet-t")
    block = network.stages[0][0]
    with torch.no_grad():  # the same function, a million times larger in the middle
        block.conv2.weight *= 1e6
        block.conv2.bias *= 1e6
        for conv in block.dilated:
            conv.bias *= 1e6
        block.mlp[0].weight /= 1e6
    checkpoints.save(network, tmp_path / "w")
    path = export(weights=tmp_path / "w", formats=["onnx"], output_dir=tmp_path).files["onnx"]
    model, frame = onnx.load(path), probes.sample((48, 44))
    result = fp16_reference.runner(graphs.to_fp16(model))(frame)
    assert psnr(result, Framed(network).run(frame)) > 45

    graphs.set_fp32_tensors(model, [])
    with pytest.raises(DehazeError, match="overflows FP16"), pytest.warns(RuntimeWarning):
        fp16_reference.runner(graphs.to_fp16(model))(frame)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_an_fp16_file_runs_on_a_cpu(backend, fp16_lite, lite):
    frame = probes.sample((90, 70))
    assert (
        psnr(DehazeEngine(fp16_lite, backend=backend, device="cpu").run(frame), lite.run(frame))
        > 45
    )


@pytest.fixture(scope="module")
def fp16_lite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fp16")
    return export("rranet-lite", precision="fp16", formats=["onnx"], output_dir=folder).files[
        "onnx"
    ]


def test_a_working_size_below_the_known_frames_exports(tmp_path):
    files = export("rranet", formats=["onnx"], max_size="96x64", output_dir=tmp_path).files
    assert DehazeEngine(files["onnx"], backend="openvino").spec.working_size(192, 128) == (96, 64)
    with pytest.raises(DehazeError, match="needs 4 pixels a side"):
        export("rranet", formats=["onnx"], max_size="96x2", output_dir=tmp_path)
