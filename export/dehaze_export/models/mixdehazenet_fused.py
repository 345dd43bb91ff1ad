"""MixDehazeNet's inference form: every BatchNorm folded, and each block's head one 5x5."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from dehaze_export import fusion
from dehaze_export.models.base import global_mean

if TYPE_CHECKING:
    from dehaze_export.models.mixdehazenet import MixBlock


class FusedMixBlock(nn.Module):
    """`norm2`, which is `n = s x + t`, goes into each of its readers:

    - Convolutions and means are linear, so the value branch and the gates read `x` directly.
    - The channel branch `g n` is `(g s) x + g t`: the gate takes the scale and shift.
    - The pixel branch `p n` is `s (p x) + t p`. The MLP's columns take `s`, and `p` is one more
      input channel, whose column is those columns times `t`.

    Nothing divides by `s`, which training can leave at zero.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, source: "MixBlock") -> None:
        super().__init__()
        kernel, compose = fusion.kernel, fusion.compose
        head = compose(fusion.batch_norm(source.norm1), kernel(source.conv1))
        self.head = compose(head, kernel(source.conv2)).conv(padding=2, padding_mode="reflect")
        self.dilated = source.dilated
        self.mlp = source.mlp

        norm = fusion.batch_norm(source.norm2)

        def after_norm(layers: nn.Sequential) -> nn.Sequential:
            return nn.Sequential(compose(norm, kernel(layers[0])).conv(), *list(layers)[1:])

        self.value = after_norm(source.value)
        self.value_gate = compose(norm, kernel(source.value_gate)).conv()
        self.channel_gate = after_norm(source.channel_gate)
        self.pixel_gate = after_norm(source.pixel_gate)

        scale, shift = (v[:, None, None] for v in fusion.scale_and_shift(source.norm2))
        self.register_buffer("scale", scale.float())
        self.register_buffer("shift", shift.float())
        weight, bias = kernel(source.mlp2[0])
        gated, pixel = weight.split(2 * len(scale), 1)
        columns = torch.cat([gated, pixel * scale, (pixel * shift).sum(1, keepdim=True)], 1)
        self.mlp2 = nn.Sequential(fusion.Kernel(columns, bias).conv(), *list(source.mlp2)[1:])

    def forward(self, x: Tensor) -> Tensor:
        wide = self.head(x)
        x = x + self.mlp(torch.cat([conv(wide) for conv in self.dilated], 1))
        return x + self.mlp2(self.attend(x))

    def attend(self, x: Tensor) -> Tensor:
        mean = global_mean(x)
        gate, pixel = self.channel_gate(mean).sigmoid(), self.pixel_gate(x).sigmoid()
        attended = [
            self.value(x) * self.value_gate(mean).sigmoid(),
            x * (gate * self.scale).to(x.dtype) + (gate * self.shift).to(x.dtype),
            x * pixel,
            pixel,
        ]
        return torch.cat(attended, 1)
