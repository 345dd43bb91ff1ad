"""RRA-Net's multi-branch residual attention block, which rranet-lite shares."""

import torch.nn.functional as F
from torch import Tensor, nn

from dehaze_export import fusion
from dehaze_export.models.base import global_mean

LEAK = 0.01


def _gate(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, outputs, 1), nn.Sigmoid()
    )


class Attention(nn.Module):
    """A spatial gate from each pixel's largest channel, then a channel gate from the mean."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.spatial = _gate(1, 8, 1)
        # A random slope can hold the gate shut from the first step, and it never opens again.
        nn.init.zeros_(self.spatial.get_parameter("2.weight"))
        self.channel = _gate(channels, max(channels // 8, 4), channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.spatial(x.amax(1, keepdim=True))
        return x * self.channel(global_mean(x))


class RepBlock(nn.Module):
    """`x + attention(LeakyReLU(BN(conv3(x) + conv1(x) + x)))`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv3 = nn.Conv2d(channels, channels, 3, padding=1)
        self.conv1 = nn.Conv2d(channels, channels, 1)
        self.norm = nn.BatchNorm2d(channels)
        self.attention = Attention(channels)

    def forward(self, x: Tensor) -> Tensor:
        branches = self.conv3(x) + self.conv1(x) + x
        return x + self.attention(F.leaky_relu(self.norm(branches), LEAK))

    def fold(self) -> "FusedBlock":
        conv3 = fusion.kernel(self.conv3)
        branches = fusion.add(conv3, fusion.kernel(self.conv1), fusion.identity(conv3))
        conv = fusion.compose(branches, fusion.batch_norm(self.norm)).conv(padding=1)
        return FusedBlock(conv, self.attention)


class FusedBlock(nn.Module):
    def __init__(self, conv: nn.Conv2d, attention: Attention) -> None:
        super().__init__()
        self.conv = conv
        self.attention = attention

    def forward(self, x: Tensor) -> Tensor:
        return x + self.attention(F.leaky_relu(self.conv(x), LEAK))
