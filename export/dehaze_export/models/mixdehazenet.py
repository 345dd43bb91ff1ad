"""MixDehazeNet as its authors released it.

Layers have our names; `from_released_key` translates those of the authors' checkpoints.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dehaze_export.models.base import Network, fold_blocks, global_mean
from dehaze_export.models.mixdehazenet_fused import FusedMixBlock

WIDTHS = (24, 48, 96, 48, 24)
DEPTHS = {"t": 1, "s": 2, "b": 4, "l": 8}  # blocks a stage; the middle stage has twice as many
DILATION = 3
DILATED_SIZES = (7, 5, 3)

# Parts of a key in the authors' checkpoints, and ours for the same thing.
_RELEASED_NAMES = {
    **{f"layer{n + 1}.blocks": f"stages.{n}" for n in range(5)},
    "patch_embed.proj": "embed",
    "patch_unembed.proj.0": "unembed",
    **{f"patch_merge{n + 1}.proj": f"downs.{n}" for n in (0, 1)},
    **{f"patch_split{n + 1}.proj.0": f"ups.{n}.expand" for n in (0, 1)},
    **{f"fusion{n + 1}.mlp": f"ups.{n}.select" for n in (0, 1)},
    **{f"skip{2 - n}": f"ups.{n}.skip" for n in (0, 1)},
    **{f"conv3_{reach}": f"dilated.{n}" for n, reach in enumerate((19, 13, 7))},
    "Wv": "value",
    "Wg.1": "value_gate",
    "ca.1": "channel_gate.0",
    "ca.3": "channel_gate.2",
    "pa": "pixel_gate",
}


def _rename(key: str, names: dict[str, str]) -> str:
    for old, new in names.items():
        key = f".{key}".replace(f".{old}.", f".{new}.")[1:]
    return key


def from_released_key(key: str) -> str:
    return _rename(key, _RELEASED_NAMES)


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="reflect")


def _depthwise(channels: int, size: int, dilation: int = 1) -> nn.Conv2d:
    margin = dilation * (size // 2)
    return nn.Conv2d(channels, channels, size, 1, margin, dilation, channels, True, "reflect")


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, hidden, 1), nn.GELU(), nn.Conv2d(hidden, outputs, 1))


class MixBlock(nn.Module):
    """Large dilated kernels at three scales, then three attentions side by side."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(channels)
        self.conv1 = nn.Conv2d(channels, channels, 1)
        self.conv2 = _conv(channels, channels, 5)
        self.dilated = nn.ModuleList(_depthwise(channels, k, DILATION) for k in DILATED_SIZES)
        self.mlp = _mlp(3 * channels, 4 * channels, channels)
        self.norm2 = nn.BatchNorm2d(channels)
        self.value = nn.Sequential(nn.Conv2d(channels, channels, 1), _depthwise(channels, 3))
        self.value_gate = nn.Conv2d(channels, channels, 1)
        self.channel_gate = _mlp(channels, channels, channels)
        self.pixel_gate = _mlp(channels, channels // 8, 1)
        self.mlp2 = _mlp(3 * channels, 4 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        wide = self.conv2(self.conv1(self.norm1(x)))
        x = x + self.mlp(torch.cat([conv(wide) for conv in self.dilated], 1))
        n = self.norm2(x)
        mean = global_mean(n)
        attended = [
            self.value(n) * self.value_gate(mean).sigmoid(),
            n * self.channel_gate(mean).sigmoid(),
            n * self.pixel_gate(n).sigmoid(),
        ]
        return x + self.mlp2(torch.cat(attended, 1))

    def fold(self) -> FusedMixBlock:
        return FusedMixBlock(self)


class Up(nn.Module):
    """Double the size, then weigh the result against the encoder's, channel by channel."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        hidden = max(fine // 8, 4)
        self.expand = nn.Conv2d(coarse, 4 * fine, 1)
        self.skip = nn.Conv2d(fine, fine, 1)
        self.select = nn.Sequential(
            nn.Conv2d(fine, hidden, 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(hidden, 2 * fine, 1, bias=False),
        )

    def forward(self, x: Tensor, encoded: Tensor) -> Tensor:
        x, skip = F.pixel_shuffle(self.expand(x), 2), self.skip(encoded)
        shares = self.select(global_mean(x + skip)).unflatten(1, (2, -1)).softmax(1)
        return x * (1 + shares[:, 0]) + skip * shares[:, 1]


class MixDehazeNet(Network):
    multiple = 4
    widest = 4 * WIDTHS[0]
    max_pixels = 1920 * 1200
    min_side = 40  # the 7x7 of dilation 3 reflects 9 pixels at a quarter of the size

    def __init__(self, variant: str = "t") -> None:
        super().__init__()
        self.name = f"mixdehazenet-{variant}"
        depth = DEPTHS[variant]
        self.embed = _conv(3, WIDTHS[0], 3)
        self.stages = nn.ModuleList(
            nn.Sequential(*(MixBlock(width) for _ in range(depth * (2 if index == 2 else 1))))
            for index, width in enumerate(WIDTHS)
        )
        self.downs = nn.ModuleList(_conv(WIDTHS[i], WIDTHS[i + 1], 3, stride=2) for i in (0, 1))
        self.ups = nn.ModuleList(Up(WIDTHS[i], WIDTHS[i + 1]) for i in (2, 3))
        self.unembed = _conv(WIDTHS[-1], 4, 3)

    def stored_key(self, key: str) -> str:
        return _rename(key, {ours: theirs for theirs, ours in _RELEASED_NAMES.items()})

    def fold(self) -> nn.Module:
        return fold_blocks(self)

    @property
    def output_layer(self) -> nn.Module:
        return self.unembed

    def forward(self, image: Tensor) -> Tensor:
        signed = 2 * image - 1
        full = self.stages[0](self.embed(signed))
        half = self.stages[1](self.downs[0](full))
        x = self.stages[2](self.downs[1](half))
        x = self.stages[3](self.ups[0](x, half))
        x = self.unembed(self.stages[4](self.ups[1](x, full)))
        return image + (x[:, :1] * signed - x[:, 1:]) / 2
