import json
import os
import zipfile
import zlib

import numpy as np
import pytest
import safetensors.torch
import torch

from dehaze_export import checkpoints
from dehaze_export.framing import run_padded
from dehaze_export.models import NAMES, build
from dehaze_sdk import DehazeError
from support import DATA, worst


def seeded(key, shape):
    """The weights that the reference output was computed with."""
    draw = np.random.RandomState(zlib.crc32(key.encode()))
    kind = key.rpartition(".")[2]
    if kind == "num_batches_tracked":
        return torch.tensor(0)
    if kind == "running_var":
        return torch.tensor(draw.random_sample(shape) + 0.5).float()
    spread = 0.7 / np.sqrt(np.prod(shape[1:])) if len(shape) == 4 else 0.1
    return torch.tensor(
        spread * draw.standard_normal(shape) + (kind == "weight" and len(shape) == 1)
    ).float()


@pytest.fixture
def released():
    shapes = json.loads((DATA / "mixdehazenet-t.keys.json").read_text())
    return {key: seeded(key, shape) for key, shape in shapes.items()}


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def test_the_authors_checkpoint_gives_their_output(released, tmp_path):
    torch.save({"state_dict": prefixed("module.", released)}, tmp_path / "t.pth")
    network = checkpoints.load(tmp_path / "t.pth", "mixdehazenet")
    reference = np.load(DATA / "mixdehazenet-t.npz")
    image = torch.tensor(reference["rgb"]).permute(2, 0, 1)[None] / 255
    for form in (network, network.fuse()):
        result = 2 * run_padded(form, image, 4)[0].permute(1, 2, 0).detach() - 1
        assert worst(result.numpy(), reference["output"]) < 1e-4


def as_if_from_a_gpu_and_numpy_1(state, path):
    torch.save({"model": state, "best": np.float64(31.2)}, path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            if name.endswith("data.pkl"):
                assert b"X\3\0\0\0cpu" in data
                data = data.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:1")
                data = data.replace(b"numpy._core", b"numpy.core")
            archive.writestr(name, data)


EXTRAS = {
    "optimizer": {"state": {0: {"m": torch.ones(2)}}},
    "psnr": np.float32(3),
    "log": np.ones(2),
}
SAVERS = {
    "bare": torch.save,
    "compiled": lambda s, p: torch.save(prefixed("_orig_mod.module.", s), p),
    "with extras": lambda s, p: torch.save({**EXTRAS, "model_state_dict": s}, p),
    "half": lambda s, p: torch.save({k: v.half() for k, v in s.items()}, p),
    "legacy": lambda s, p: torch.save(s, p, _use_new_zipfile_serialization=False),
    "safetensors": safetensors.torch.save_file,
    "gpu": as_if_from_a_gpu_and_numpy_1,
}


@pytest.mark.parametrize("form", SAVERS)
def test_every_way_of_saving_loads(form, released, tmp_path):
    SAVERS[form](released, tmp_path / "weights.pth")
    state = checkpoints.load(tmp_path / "weights.pth").state_dict()
    expected = released["layer3.blocks.1.conv3_13.weight"]
    torch.testing.assert_close(state["stages.2.1.dilated.1.weight"], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", NAMES)
def test_the_model_is_read_from_the_tensors(name, tmp_path):
    network = build(name)
    checkpoints.save(network, tmp_path / "w.safetensors")
    loaded = checkpoints.load(tmp_path / "w.safetensors")
    assert loaded.name == name
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_the_wrong_variant_is_named(tmp_path):
    checkpoints.save(build("mixdehazenet-s"), tmp_path / "s.safetensors")
    with pytest.raises(DehazeError, match="holds mixdehazenet-s, not mixdehazenet-l"):
        checkpoints.load(tmp_path / "s.safetensors", "mixdehazenet-l")


@pytest.mark.parametrize("value", [None, torch.ones(3), torch.full((48,), torch.nan)])
def test_a_bad_key_is_named_in_one_line(value, released, tmp_path):
    key = "layer2.blocks.0.Wg.1.bias"
    torch.save(
        {k: v for k, v in (released | {key: value}).items() if v is not None}, tmp_path / "w"
    )
    with pytest.raises(DehazeError, match=key) as caught:
        checkpoints.load(tmp_path / "w")
    assert "\n" not in str(caught.value)


def test_code_is_never_unpickled(released, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": released, "args": MakesAFolder()}, tmp_path / "w.pth")
    with pytest.raises(DehazeError, match="Save the weights alone"):
        checkpoints.load(tmp_path / "w.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
@pytest.mark.parametrize("length", [0, 5, 100_000])
def test_a_cut_off_file_is_an_error(save, length, released, tmp_path):
    save(released, tmp_path / "w")
    os.truncate(tmp_path / "w", length)
    with pytest.raises(DehazeError, match=r"empty|cut off|no checkpoint"):
        checkpoints.load(tmp_path / "w")


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_a_format_1_lite_gives_what_it_gave_and_can_learn_contrast(save, tmp_path):
    """The output was computed by 0.1.0."""
    shapes = {k: v.shape for k, v in build("rranet-lite").state_dict().items()}
    save({k: seeded(k, s) for k, s in shapes.items() if "contrast" not in k}, tmp_path / "w")
    network = checkpoints.load(tmp_path / "w")
    result = network(torch.tensor(np.random.RandomState(0).rand(1, 3, 12, 16)).float())
    assert worst(result.detach(), np.load(DATA / "rranet-lite-format-1.npy")) < 1e-4
    result.sum().backward()
    assert network.maps.contrast.mix.weight.grad.std(1).min() > 0
