"""rranet-lite, our own model: RRA-Net's blocks read a thumbnail and predict colour maps."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dehaze_export import fusion
from dehaze_export.models.base import Network, fold_blocks
from dehaze_export.models.blocks import RepBlock
from dehaze_sdk.spec import MAX_PIXELS

THUMBNAIL = (384, 288)  # width, height
CELL = 4  # thumbnail pixels along the side of one cell of the maps
WIDTHS = (32, 48, 64, 64)
STRIDE = CELL * 2 ** (len(WIDTHS) - 1)
MAX_LOG_GAIN = 2.5


def _centred(weight: Tensor) -> Tensor:
    return weight - weight.mean((2, 3), keepdim=True)


class ZeroSumConv(nn.Conv2d):
    """Filters that are blind to flat areas."""

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, _centred(self.weight), stride=self.stride)

    def fold(self) -> nn.Conv2d:
        weight, bias = fusion.kernel(self)
        return fusion.Kernel(_centred(weight), bias).conv(stride=self.stride)


class Contrast(nn.Module):
    """Features from the logarithm of local contrast.

    Haze multiplies contrast by its transmission, so the logarithm of the gain that undoes it is
    linear in these, however faint the texture.
    """

    FILTERS = 16
    FLOOR = 0.008  # half a grey level, on the network's scale

    def __init__(self) -> None:
        super().__init__()
        self.filters = ZeroSumConv(3, self.FILTERS, CELL, stride=CELL, bias=False)
        self.mix = nn.Conv2d(self.FILTERS, WIDTHS[0], 1)

    def forward(self, x: Tensor) -> Tensor:
        local = F.avg_pool2d(self.filters(x).abs(), 3, 1, 1, count_include_pad=False)
        return self.mix((local + self.FLOOR).log() / 2 + 1.3)


class MapNet(nn.Module):
    """A thumbnail to six maps at a quarter of its size: three gains, then three offsets."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, WIDTHS[0], CELL, stride=CELL)
        self.contrast = Contrast()
        self.downs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fine, coarse, 3, stride=2, padding=1), RepBlock(coarse))
            for fine, coarse in pairwise(WIDTHS)
        )
        self.middle = RepBlock(WIDTHS[-1])
        steps = list(pairwise(reversed(WIDTHS)))
        self.narrows = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for coarse, fine in steps)
        self.ups = nn.ModuleList(RepBlock(fine) for _, fine in steps)
        self.out = nn.Conv2d(WIDTHS[0], 9, 3, padding=1, padding_mode="replicate")

    def forward(self, thumbnail: Tensor) -> Tensor:
        centred = 4 * thumbnail - 2
        x = F.leaky_relu(self.stem(centred) + self.contrast(centred), 0.2)
        skips = []
        for down in self.downs:
            skips.append(x)
            x = down(x)
        x = self.middle(x)
        for narrow, up in zip(self.narrows, self.ups, strict=True):
            x = up(skips.pop() + F.interpolate(narrow(x), scale_factor=2, mode="bilinear"))
        raw = self.out(x).to(thumbnail.dtype)
        gain = (MAX_LOG_GAIN * torch.tanh(raw[:, :3])).exp()
        # Contrast is stretched about a pivot near the local mean. A free offset would have to
        # cancel a large gain almost exactly, which trains slowly and rounds badly.
        pivot = F.avg_pool2d(thumbnail, CELL) + raw[:, 3:6]
        return torch.cat([gain, raw[:, 6:] + (1 - gain) * pivot], 1)


def shrink(image: Tensor) -> Tensor:
    """Average four bilinear samples for each thumbnail pixel, at one cost for any frame size."""
    width, height = THUMBNAIL
    return F.avg_pool2d(F.interpolate(image, (2 * height, 2 * width), mode="bilinear"), 2)


def apply_maps(image: Tensor, maps: Tensor) -> Tensor:
    gain, offset = (F.interpolate(m, image.shape[2:], mode="bilinear") for m in maps.split(3, 1))
    return image * gain + offset


class RRANetLite(Network):
    name = "rranet-lite"
    widest = 3
    bf16 = False  # the contrast branch reads differences finer than its steps
    thumbnail = THUMBNAIL
    max_pixels = MAX_PIXELS

    def __init__(self) -> None:
        super().__init__()
        self.maps = MapNet()

    @property
    def output_layer(self) -> nn.Module:
        return self.maps.out

    def forward(self, image: Tensor, thumbnail: Tensor | None = None) -> Tensor:
        if thumbnail is None:
            # Training views are cut at the thumbnail's scale, and resampling would only blur them.
            ready = self.training and not any(side % STRIDE for side in image.shape[2:])
            thumbnail = image if ready else shrink(image)
        return apply_maps(image, self.maps(thumbnail))

    def fold(self) -> nn.Module:
        return fold_blocks(self)
