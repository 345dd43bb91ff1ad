"""The pretrained ResNet behind the contrastive loss, in transformers' layout or in timm's."""

import re
from collections.abc import Iterable

import safetensors.torch
from torch import Tensor, nn

from dehaze_sdk.errors import DehazeError, last_line, require

_TIMM_SHAPES = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
    "resnet152": ("bottleneck", [3, 8, 36, 3]),
}
_LAYERS = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
_TIMM_KEY = re.compile(r"(?:layer(\d)\.(\d+)\.)?(?:(conv|bn)(\d)|downsample\.([01]))\.(\w+)")


class ResNetStages(nn.Module):
    """A ResNet from the Hugging Face hub or a folder, giving its four stages' outputs."""

    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            resnet, missing = _load(name)
        except (OSError, safetensors.SafetensorError) as error:
            raise DehazeError(
                f"Cannot load {name} ({last_line(error)}). Pass a local copy as --features."
            ) from error
        # transformers gives a missing tensor random values, and only warns.
        if lacking := sorted(key for key in missing if "num_batches_tracked" not in key):
            raise DehazeError(f"{name} lacks {lacking[0]}. Pass a whole ResNet as --features.")
        self.resnet = resnet.float()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.resnet(x).feature_maps)


def _load(name: str) -> tuple[nn.Module, Iterable[str]]:
    """Return the network, and the names of the tensors that its file lacks."""
    transformers = require("transformers", "contrastive")
    config, _ = transformers.ResNetConfig.get_config_dict(name)
    stages = [1, 2, 3, 4]
    if config.get("model_type") == "resnet":
        resnet, report = transformers.ResNetBackbone.from_pretrained(
            name, out_indices=stages, output_loading_info=True
        )
        return resnet, report["missing_keys"]
    if config.get("architecture") not in _TIMM_SHAPES:
        raise DehazeError(
            f"{name} is not a plain ResNet. Pass one as --features, such as microsoft/resnet-50."
        )
    # timm itself needs a torchvision built for this very torch, so its file is read without it.
    block, depths = _TIMM_SHAPES[config["architecture"]]
    widths = [(64 if block == "basic" else 256) << stage for stage in range(4)]
    resnet = transformers.ResNetBackbone(
        transformers.ResNetConfig(
            layer_type=block, depths=depths, hidden_sizes=widths, out_indices=stages
        )
    )
    stored = safetensors.torch.load_file(transformers.utils.cached_file(name, "model.safetensors"))
    renamed = {_from_timm(key): value for key, value in stored.items()}
    return resnet, resnet.load_state_dict(renamed, strict=False).missing_keys


def _from_timm(key: str) -> str:
    if not (match := _TIMM_KEY.fullmatch(key)):
        return key  # the classifier
    stage, block, layer, number, shortcut, tensor = match.groups()
    place = "embedder.embedder"
    if stage:
        part = "shortcut" if shortcut else f"layer.{int(number) - 1}"
        place = f"encoder.stages.{int(stage) - 1}.layers.{block}.{part}"
    return f"{place}.{_LAYERS[layer or shortcut]}.{tensor}"
