import json

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from dehaze_export.training.features import ResNetStages
from dehaze_sdk import DehazeError

transformers = pytest.importorskip("transformers")


def timm_resnet(folder, architecture, depths, sides, x):
    """Save random weights under timm's names, and return their stages' outputs for `x`."""
    torch.manual_seed(0)
    stored = {"fc.weight": torch.zeros(2, 2)}

    def layer(x, conv, norm, width, side, stride):
        kernel = torch.randn(width, x.shape[1], side, side) / (x.shape[1] * side**2) ** 0.5
        names = ("running_mean", "running_var", "weight", "bias")
        values = {name: torch.rand(width) + (-0.5, 0.5)[name in names[1:3]] for name in names}
        stored.update({f"{conv}.weight": kernel} | {f"{norm}.{k}": v for k, v in values.items()})
        return F.batch_norm(F.conv2d(x, kernel, None, stride, side // 2), **values)

    x, outputs = F.max_pool2d(layer(x, "conv1", "bn1", 64, 7, 2).relu(), 3, 2, 1), []
    for stage, depth in enumerate(depths):
        for block in range(depth):
            at, y, stride = f"layer{stage + 1}.{block}", x, 2 if stage and not block else 1
            for n, side in enumerate(sides, 1):
                width, step = (256 if n == 3 else 64) << stage, n == sides.index(3) + 1
                y = layer(y, f"{at}.conv{n}", f"{at}.bn{n}", width, side, stride if step else 1)
                y = y.relu() if n < len(sides) else y
            if x.shape != y.shape:
                x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", width, 1, stride)
            x = (x + y).relu()
        outputs.append(x)
    safetensors.torch.save_file(stored, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": architecture}))
    return outputs


def small_resnet(folder, dtype=torch.float32):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16] * 4, depths=[1] * 4)
    resnet = transformers.ResNetForImageClassification(config).eval().to(dtype)
    resnet.save_pretrained(folder)
    return resnet.float()


@pytest.mark.parametrize(
    "shape", [("resnet18", [2, 2, 2, 2], [3, 3]), ("resnet50", [3, 4, 6, 3], [1, 3, 1])]
)
def test_a_timm_checkpoint_gives_its_own_features(shape, tmp_path):
    x = torch.rand(1, 3, 64, 64)
    expected = timm_resnet(tmp_path, *shape, x)
    found = ResNetStages(str(tmp_path)).eval()(x)
    torch.testing.assert_close(list(found), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_transformers_checkpoint_gives_its_own_features(dtype, tmp_path):
    x = torch.rand(1, 3, 64, 64)
    expected = small_resnet(tmp_path, dtype)(x, output_hidden_states=True).hidden_states[1:]
    torch.testing.assert_close(ResNetStages(str(tmp_path)).eval()(x), expected)


@pytest.mark.parametrize("config", [{"model_type": "vit"}, {"architecture": "resnetblur50"}, {}])
def test_another_network_is_refused(config, tmp_path):
    small_resnet(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(DehazeError, match="is not a plain ResNet"):
        ResNetStages(str(tmp_path))


@pytest.mark.parametrize("layout", ["timm", "transformers"])
def test_a_missing_or_damaged_tensor_is_refused(layout, tmp_path):
    if layout == "timm":
        timm_resnet(tmp_path, "resnet18", [2, 2, 2, 2], [3, 3], torch.rand(1, 3, 64, 64))
    else:
        small_resnet(tmp_path)
    path = tmp_path / "model.safetensors"
    stored = safetensors.torch.load(path.read_bytes())
    del stored[next(key for key, value in stored.items() if value.ndim == 4)]
    safetensors.torch.save_file(stored, path, {"format": "pt"})
    with pytest.raises(DehazeError, match=r"lacks .*convolution\.weight"):
        ResNetStages(str(tmp_path))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DehazeError, match="Cannot load"):
        ResNetStages(str(tmp_path))
    path.unlink()
    with pytest.raises(DehazeError, match="Cannot load"):
        ResNetStages(str(tmp_path))
