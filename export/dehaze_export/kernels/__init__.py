"""Triton kernels for the passes that a compiler leaves apart.

Each reads its weights from a fused module, so that stays the one definition of a network, and the
reference for its kernels. Tensors are channels last.
"""

from torch import nn

from dehaze_export.kernels.mix import TritonMixBlock
from dehaze_export.kernels.rranet import TritonRRANet
from dehaze_export.models.mixdehazenet import MixDehazeNet
from dehaze_export.models.rranet import FusedRRANet


def install(fused: nn.Module) -> nn.Module | None:
    """Return `fused` on our kernels, or None if it has none. `fused` may be changed."""
    if isinstance(fused, FusedRRANet):
        return TritonRRANet(fused)
    if isinstance(fused, MixDehazeNet):
        fused.stages = nn.ModuleList(
            nn.Sequential(*map(TritonMixBlock, stage.children())) for stage in fused.stages
        )
        return fused
    return None
