import numpy as np
import onnx
import pytest

from dehaze_export import checkpoints, export
from dehaze_export.framing import Framed
from dehaze_sdk import DehazeEngine, DehazeError, bundled, probes
from dehaze_sdk.backends import openvino
from dehaze_sdk.jit import compiler, target
from dehaze_sdk.metrics import psnr
from support import python, randomised, worst

pytestmark = pytest.mark.usefixtures("cpu")
FULL_SIZE = ("rranet", "mixdehazenet-t")


@pytest.mark.parametrize("name", FULL_SIZE)
def test_bundled_models_match_openvino_in_fp32(name, engines):
    exact = engines(name, backend="openvino", precision="fp32")
    sizes = ((1, 1), (2, 301), (129, 17), (258, 130))
    for frame in (*probes.frames().values(), *map(probes.sample, sizes)):
        reference = exact.run(frame)
        assert worst(engines(name, backend="llvm", precision="fp32").run(frame), reference) <= 1
        assert psnr(engines(name, backend="llvm").run(frame), reference) > 45


@pytest.mark.parametrize("name", FULL_SIZE)
def test_other_weights_match_pytorch(name, tmp_path):
    network, frame = randomised(name), probes.sample((67, 45))
    checkpoints.save(network, tmp_path / "w")
    path = export(weights=tmp_path / "w", formats=["onnx"], output_dir=tmp_path).files["onnx"]
    expected = Framed(network).run(frame)
    assert worst(DehazeEngine(path, backend="llvm", precision="fp32").run(frame), expected) <= 1
    assert psnr(DehazeEngine(path, backend="llvm").run(frame), expected) > 45


def test_every_cpu_backend_agrees_on_int8(cpu, tmp_path):
    if not cpu.has_short_products:
        pytest.skip("needs AVX512-BF16 and VNNI")
    result = export("mixdehazenet-t", precision="int8", formats=["onnx"], output_dir=tmp_path)
    ours, *others = (
        DehazeEngine(result.files["onnx"], backend=backend, device="cpu")
        for backend in ("llvm", "openvino", "onnxruntime")
    )
    assert ours.precision == "int8"
    frame = probes.sample((200, 150))
    assert all(psnr(ours.run(frame), other.run(frame)) > 46 for other in others)


@pytest.fixture
def avx2(monkeypatch):
    monkeypatch.setattr(target, "host", lambda: target.Target(("avx2", "fma")))


@pytest.mark.usefixtures("avx2")
@pytest.mark.parametrize("name", FULL_SIZE)
def test_avx2_takes_int16_and_stays_within_a_level(name):
    engine, exact = (DehazeEngine(name, device="cpu", precision=p) for p in ("auto", "fp32"))
    assert (engine.backend, engine.precision, exact.precision) == ("llvm", "int16", "fp32")
    for frame in probes.frames((258, 130)).values():
        assert worst(engine.run(frame), exact.run(frame)) <= 1


@pytest.mark.usefixtures("avx2")
def test_weights_that_int16_would_spoil_stay_in_fp32(tmp_path, monkeypatch):
    monkeypatch.setattr(openvino, "has_bf16", lambda: False)
    network = checkpoints.load(bundled.checkpoint("mixdehazenet-t"))
    # One hidden unit is huge and the next layer's bias cancels it, so it drowns the others.
    first, _, second = network.stages[0][0].mlp
    first.weight.data[0], first.bias.data[0] = 0, 1000
    second.bias.data -= 1000 * second.weight.data[:, 0, 0, 0]
    checkpoints.save(network, tmp_path / "w")
    options = {"formats": ["onnx"], "precision": "fp32", "output_dir": tmp_path}
    path = export(weights=tmp_path / "w", **options).files["onnx"]
    frame = probes.sample((200, 150))
    engine, forced = (DehazeEngine(path, device="cpu", precision=p) for p in ("auto", "int16"))
    assert (engine.backend, engine.precision) == ("llvm", "fp32")
    assert worst(engine.run(frame), Framed(network).run(frame)) <= 1
    assert worst(forced.run(frame), Framed(network).run(frame)) > 1


@pytest.mark.usefixtures("avx2")
def test_a_wrong_answer_in_int16_is_named(monkeypatch):
    monkeypatch.setattr(probes, "_TOLERANCE", -1)
    with pytest.raises(DehazeError, match="levels off on a known frame"):
        DehazeEngine(precision="int16")


@pytest.mark.usefixtures("avx2")
def test_a_precision_that_the_cpu_lacks_is_what_to_change():
    with pytest.raises(DehazeError, match='Use precision="auto"'):
        DehazeEngine(backend="llvm", precision="bf16")


@pytest.mark.parametrize("name", ["rranet", "rranet-lite"])
def test_int16_is_refused_where_it_cannot_be_met(name, monkeypatch):
    monkeypatch.setattr(target, "host", lambda: target.Target(("avx2", "avx512bw", "fma")))
    with pytest.raises(DehazeError, match="cannot run this model in int16"):
        DehazeEngine(name, precision="int16")


def test_a_result_does_not_depend_on_earlier_frames(engines):
    engine, frame = engines("mixdehazenet-t", backend="llvm"), probes.sample((70, 50))
    first = engine.run(frame)
    engine.run(probes.frames((300, 90))["noise"])
    assert np.array_equal(engine.run(frame), first)


def test_auto_leaves_amx_to_openvino(cpu, monkeypatch):
    plain = tuple(name for name in cpu.features if "amx" not in name)
    for features, chosen in ((plain, "llvm"), ((*plain, "amx-bf16"), "openvino")):
        monkeypatch.setattr(target, "host", lambda features=features: target.Target(features))
        assert DehazeEngine(device="cpu").backend == chosen


def test_an_unknown_graph_goes_to_openvino(tmp_path):
    model = onnx.load(bundled.onnx("rranet"))
    next(node for node in model.graph.node if node.op_type == "Sigmoid").op_type = "HardSigmoid"
    onnx.save(model, tmp_path / "edited.onnx")
    for name, cause in ((tmp_path / "edited.onnx", "HardSigmoid"), ("rranet-lite", "thumbnail")):
        assert DehazeEngine(name, device="cpu").backend == "openvino"
        with pytest.raises(DehazeError, match=f'{cause}. Use backend="auto"'):
            DehazeEngine(name, backend="llvm")


def test_the_cache_is_used_and_survives_damage(tmp_path, monkeypatch):
    def result(cache):
        monkeypatch.setenv("DEHAZE_CACHE", str(cache))
        monkeypatch.setattr(compiler, "_loaded", {})
        return DehazeEngine(backend="llvm").run(probes.sample((64, 48)))

    first = result(tmp_path)
    damaged, *intact = (tmp_path / "kernels").iterdir()
    whole, times = damaged.read_bytes(), [path.stat().st_mtime_ns for path in intact]
    damaged.write_bytes(whole[:99] + bytes(200) + whole[299:])
    assert np.array_equal(result(tmp_path), first)
    assert damaged.read_bytes() == whole
    assert intact and [path.stat().st_mtime_ns for path in intact] == times
    assert np.array_equal(result(damaged / "cannot-be-made"), first)


def test_it_runs_after_a_fork_at_exit_and_beside_onnx():
    script = """
import atexit, os, sys
from dehaze_sdk import DehazeEngine, bundled, probes
engine, frame = DehazeEngine(backend="llvm"), probes.sample((200, 150))
first = engine.run(frame)
assert "onnx" not in sys.modules
import onnx
onnx.checker.check_model(onnx.load(bundled.onnx("rranet")))
atexit.register(lambda: print((engine.run(frame) == first).all()))
if os.fork():
    os.wait()
"""
    assert python("-c", script).split() == ["True", "True"]


def test_ctrl_c_leaves_the_engine_sound():
    script = """
import signal
from dehaze_sdk import DehazeEngine, probes
engine = DehazeEngine(backend="llvm")
large, small = probes.sample((800, 600)), probes.sample((90, 70))
first = engine.run(small)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for delay in range(1, 20):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay / 700)
        while True:
            engine.run(large)
    except KeyboardInterrupt:
        assert (engine.run(small) == first).all()
print("sound")
"""
    assert python("-c", script).strip() == "sound"


def test_a_kernel_keeps_its_machine_code_alive():
    """A helper thread can still be in a kernel after the frame is done."""
    script = """
import gc
from dehaze_sdk import DehazeEngine, probes
from dehaze_sdk.jit import compiler
engine, frame = DehazeEngine(backend="llvm"), probes.sample((200, 150))
first = engine.run(frame)
compiler._loaded.clear()
gc.collect()
print((engine.run(frame) == first).all())
"""
    assert python("-c", script).strip() == "True"
