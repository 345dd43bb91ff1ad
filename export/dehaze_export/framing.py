"""A fused network as every artefact holds it: uint8 BGR frames of any size, in and out."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from dehaze_export.models import Network
from dehaze_sdk import probes
from dehaze_sdk.plans import graphs
from dehaze_sdk.spec import Spec

_SWAP = [2, 1, 0]  # between BGR and RGB


def run_padded(module: nn.Module, image: Tensor, multiple: int) -> Tensor:
    """Reflect the bottom and right up to a multiple, run, and crop."""
    if multiple == 1:
        return module(image)
    height, width = image.shape[2:]
    below, right = ((side + multiple - 1) // multiple * multiple - side for side in (height, width))
    return module(F.pad(image, (0, right, 0, below), mode="reflect"))[:, :, :height, :width]


def to_image(frames: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """TensorRT can do nothing to uint8 but cast it, so the cast comes first."""
    return frames.to(dtype).permute(0, 3, 1, 2)[:, _SWAP] * (1 / 255)


class Framed(nn.Module):
    def __init__(self, network: Network, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.fused = network.fuse()
        if dtype == torch.float16:
            for tensor in self.fused.state_dict().values():
                tensor.copy_(torch.from_numpy(graphs.to_half(tensor.numpy())))
        self.fused.to(dtype)
        self.multiple = network.multiple
        self.dtype = dtype
        self.eval()

    def forward(self, frames: Tensor) -> Tensor:
        result = run_padded(self.fused, to_image(frames, self.dtype), self.multiple)
        levels = (result[:, _SWAP] * 255).round().clamp(0, 255)
        return levels.permute(0, 2, 3, 1).to(torch.uint8)

    @property
    def device(self) -> torch.device:
        return next(iter(self.state_dict().values())).device

    def run(self, frame: np.ndarray) -> np.ndarray:
        return self(torch.tensor(frame, device=self.device)[None])[0].cpu().numpy()


def describe(network: Network, framed: Framed, weights: str) -> Spec:
    small, large = (_macs(framed, side) for side in (48, 64))
    each_pixel = (large - small) / (64**2 - 48**2)
    return Spec(
        model=network.name,
        weights=weights,
        precision="fp32",
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        macs=(round(large - each_pixel * 64**2), each_pixel),
        multiple=network.multiple,
        min_side=network.min_side,
        widest=network.widest,
        max_pixels=network.max_pixels,
        thumbnail=network.thumbnail,
        bf16=network.bf16,
        reference=probes.reference(framed.run),
        thick_reference=probes.reference(framed.run, thick=True),
    )


def _macs(framed: Framed, side: int) -> int:
    with FlopCounterMode(display=False) as counter:
        framed.run(np.zeros((side, side, 3), np.uint8))
    return counter.get_total_flops() // 2
