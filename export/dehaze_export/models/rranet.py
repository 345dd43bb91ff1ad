"""RRA-Net: Efficient Re-Parameterization Residual Attention Network for Nonhomogeneous Image
Dehazing. docs/export.md gives our reading of the layers it leaves open.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from dehaze_export import fusion
from dehaze_export.models.base import Network, fold_blocks
from dehaze_export.models.blocks import Attention, RepBlock

WIDTH = 64
NARROW = WIDTH // 4


def centre_and_pad(image: Tensor) -> Tensor:
    """The image is padded once and the first layers run unpadded, so they compose exactly."""
    return F.pad(2 * image - 1, (2, 2, 2, 2), mode="reflect")


class RRANet(Network):
    name = "rranet"
    multiple = 2
    min_side = 4
    widest = NARROW

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(3, WIDTH, 3)
        self.down = nn.Conv2d(WIDTH, WIDTH, 3, stride=2)
        self.blocks = nn.Sequential(*(RepBlock(WIDTH) for _ in range(6)))
        self.refine = nn.Conv2d(NARROW, NARROW, 5, padding=2)
        self.attention = Attention(NARROW)
        self.shrink = nn.Conv2d(WIDTH, NARROW, 1)
        self.tail = nn.Conv2d(NARROW, 3, 7, padding=3, padding_mode="reflect")

    @property
    def output_layer(self) -> nn.Module:
        return self.tail

    def forward(self, image: Tensor) -> Tensor:
        shallow = self.head(centre_and_pad(image))
        deep = F.pixel_shuffle(self.blocks(self.down(shallow)), 2)
        mixed = self.attention(self.refine(deep)) + self.shrink(shallow[:, :, 1:-1, 1:-1])
        return image + self.tail(mixed)

    def fold(self) -> nn.Module:
        return FusedRRANet(self)


class FusedRRANet(nn.Module):
    """One 3x3 a block, no BatchNorm, and no 64-channel tensor at full size."""

    def __init__(self, source: RRANet) -> None:
        super().__init__()
        head = fusion.kernel(source.head)
        self.down = fusion.compose(head, fusion.kernel(source.down)).conv(stride=2)
        self.blocks = fold_blocks(source.blocks)
        self.refine = source.refine
        self.attention = source.attention
        self.skip = fusion.compose(head, fusion.kernel(source.shrink)).conv()
        self.tail = fusion.polyphase(fusion.kernel(source.tail)).conv(stride=2)

    def forward(self, image: Tensor) -> Tensor:
        padded = centre_and_pad(image)
        deep = F.pixel_shuffle(self.blocks(self.down(padded)), 2)
        mixed = self.attention(self.refine(deep)) + self.skip(padded[:, :, 1:-1, 1:-1])
        return image + F.pixel_shuffle(self.tail(F.pad(mixed, (3, 3, 3, 3), mode="reflect")), 2)
