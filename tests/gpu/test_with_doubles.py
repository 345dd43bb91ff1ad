import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from dehaze_sdk import DehazeEngine, DehazeError, probes
from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends import cuda
from dehaze_sdk.plans import builder, library

pytest.importorskip("tensorrt_rtx")
from doubles import FakeCuda, FakeDeviceArray, FakeDlpackArray, fake_tensorrt, memory

TINT = np.array([1, 2, 3], np.uint8)
RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.integers(0, 250, (*shape, 3), np.uint8)


@pytest.fixture(params=["discrete", "jetson"])
def rig(request, monkeypatch, tmp_path):
    """A machine with a GPU whose network adds TINT, and a plan for it."""
    rig = SimpleNamespace(cuda=FakeCuda(), network=lambda frame: frame + TINT, builds=0)
    rig.cuda.integrated = request.param == "jetson"
    rig.trt = fake_tensorrt(rig.cuda, lambda frame: rig.network(frame))
    spec, _ = builder.fit_profile(Artefact.open("rranet").spec, builder.BuildOptions())
    spec = replace(spec, precision="fp16", built_with="tensorrt 10.3.0")
    rig.plan = tmp_path / "rranet.plan"
    rig.plan.write_text(spec.to_json())

    def build(*_):
        rig.builds += 1
        time.sleep(0.1)
        return rig.plan.read_bytes()

    monkeypatch.setattr(cuda, "gpu_count", lambda: 1)
    monkeypatch.setattr(cuda, "library", lambda: rig.cuda)
    monkeypatch.setattr(library, "load", lambda name=None: rig.trt)
    monkeypatch.setattr(builder, "build", build)
    rig.cache = tmp_path / "cache"
    monkeypatch.setenv("DEHAZE_CACHE", str(rig.cache))
    return rig


def test_the_loop_allocates_once_replays_a_graph_and_frees_everything(rig):
    with DehazeEngine(rig.plan) as engine:
        assert (engine.backend, engine.device, engine.precision) == ("tensorrt", "cuda:0", "fp16")
        before = rig.cuda.calls.copy()
        frames = [noise(*size) for size in [(9, 7)] * 4 + [(1, 1), (20, 31)]]
        results = [engine.run(frame) for frame in frames]
        calls = rig.cuda.calls - before
    assert all(np.array_equal(r, f + TINT) for r, f in zip(results, frames, strict=True))
    assert (calls["cudaMalloc"], calls["cudaHostAlloc"]) == (0, 0)
    assert (calls["cudaGraphInstantiate"], calls["cudaGraphLaunch"]) == (3, 6)
    assert (calls["cudaMemcpyAsync"] == 0) == rig.cuda.integrated
    assert not rig.cuda.live


def test_map_keeps_order_when_the_source_reuses_its_buffer(rig):
    def camera():
        buffer = np.empty((8, 8, 3), np.uint8)
        for number in range(40):
            buffer[:] = number
            yield buffer

    assert [out[0, 0, 0] for out in DehazeEngine(rig.plan).map(camera())] == list(range(1, 41))


def test_threads_with_mixed_sizes(rig):
    engine, frames = DehazeEngine(rig.plan), [noise(8 + n % 3, 9) for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda f: np.array_equal(engine.run(f), f + TINT), frames))


def test_small_frames_go_as_a_batch(rig):
    batch = noise(9, 6, 5)
    assert np.array_equal(DehazeEngine(rig.plan).run(batch), batch + TINT)
    assert rig.cuda.calls["cudaGraphLaunch"] == 2


@pytest.mark.parametrize("wrap", [FakeDeviceArray, FakeDlpackArray])
@pytest.mark.parametrize("color", ["bgr", "rgb"])
def test_device_frames_are_ordered_against_the_callers_stream(rig, wrap, color):
    engine, stream = DehazeEngine(rig.plan, color=color), 7
    source, target, frame, seen = noise(6, 5), noise(6, 5), noise(6, 5), []
    rig.cuda.queue(stream, lambda: np.copyto(source, frame))  # not yet written when run is called
    engine.run(wrap(source), out=wrap(target), stream=SimpleNamespace(ptr=stream))
    rig.cuda.queue(stream, lambda: seen.append(target.copy()))
    rig.cuda.cudaStreamSynchronize(stream)
    assert np.array_equal(seen[0], frame + (TINT if color == "bgr" else TINT[::-1]))


def test_a_pitched_device_frame_gets_a_new_device_result(rig):
    engine, frame = DehazeEngine(rig.plan), noise(6, 9)[:, :5]
    result = engine.run(FakeDeviceArray(frame, stream=7))
    interface = result.__cuda_array_interface__
    rig.cuda.cudaStreamSynchronize(interface["stream"])
    assert np.array_equal(memory(interface["data"][0], frame.size), (frame + TINT).ravel())


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.zeros((8, 8, 3), np.float32), "must be uint8"),
        (np.zeros((3, 8, 8), np.uint8).transpose(1, 2, 0), "contiguous"),
        (np.zeros((8, 2000, 3), np.uint8), "up to 1920x1920"),
    ],
)
def test_bad_device_frames(rig, frame, message):
    with pytest.raises(DehazeError, match=message):
        DehazeEngine(rig.plan).run(FakeDeviceArray(frame))


def test_every_failing_call_raises(rig):
    engine = DehazeEngine(rig.plan)
    engine.run(noise(8, 8))
    for name in [
        name
        for name in rig.cuda.calls
        if not any(w in name for w in ("Capture", "Instantiate", "Destroy"))
    ]:
        rig.cuda.failing = name
        with pytest.raises(DehazeError, match=name):
            DehazeEngine(rig.plan).run(noise(8, 8))


def test_a_plan_that_cannot_be_captured_still_runs(rig):
    rig.cuda.failing, frame = "cudaStreamBeginCapture", noise(8, 8)
    assert np.array_equal(DehazeEngine(rig.plan).run(frame), frame + TINT)


def test_a_foreign_plan_says_how_to_rebuild(rig):
    rig.plan.write_bytes(b"bad" + rig.plan.read_bytes())
    with pytest.raises(DehazeError, match=r"version tag.*dehaze-export --onnx rranet.onnx"):
        DehazeEngine(rig.plan)


def test_the_cache_builds_once_and_again_when_stale(rig, engines):
    rig.network = engines("rranet", precision="fp32").run
    with ThreadPoolExecutor(2) as pool:
        assert {e.backend for e in pool.map(DehazeEngine, ["rranet"] * 2)} == {"tensorrt"}
    assert rig.builds == 1
    (entry,) = rig.cache.glob("*.plan")
    for damage in (b"bad" + entry.read_bytes(), entry.read_bytes()[:20]):
        entry.write_bytes(damage)
        probes.check_reference(DehazeEngine().run, Artefact.open("rranet").spec, "It")
    assert rig.builds == 3
    rig.trt.__version__ = "10.13.0"
    DehazeEngine()
    assert rig.builds == 4


def test_a_plan_that_gives_a_wrong_frame_is_not_cached(rig):
    with pytest.raises(DehazeError, match="cannot be trusted"):
        DehazeEngine("rranet")
    assert not list(rig.cache.glob("*.plan"))
