"""Triton kernels for the passes that a compiler leaves apart.

Each wraps a fused block and reads its weights, so the fused module stays the one definition of a
network, and the reference for its kernels. Tensors are channels last.
"""

from collections.abc import Callable
from functools import partial

from torch import nn

from dehaze_export.kernels.mix import TritonMixBlock
from dehaze_export.kernels.rep import TritonBlocks
from dehaze_export.models.blocks import FusedBlock
from dehaze_export.models.mixdehazenet_fused import FusedMixBlock


def _chains(fused: nn.Module, kind: type) -> list[str]:
    """The names of the sequences that hold only blocks of `kind`."""
    return [
        name
        for name, module in fused.named_modules()
        if isinstance(module, nn.Sequential) and all(isinstance(block, kind) for block in module)
    ]


def _install_rep(fused: nn.Module, *, fold: bool) -> None:
    for name in _chains(fused, FusedBlock):
        fused.set_submodule(name, TritonBlocks(list(fused.get_submodule(name).children()), fold))


def _install_mix(fused: nn.Module, *, mlp: bool) -> None:
    for name in _chains(fused, FusedMixBlock):
        blocks = fused.get_submodule(name).children()
        fused.set_submodule(name, nn.Sequential(*(TritonMixBlock(block, mlp) for block in blocks)))


def variants(fused: nn.Module) -> dict[str, Callable[[nn.Module], None]]:
    """The ways to put kernels into a module like `fused`, in place. Export times each."""
    found: dict[str, Callable[[nn.Module], None]] = {}
    if _chains(fused, FusedBlock):
        found["gated-conv"] = partial(_install_rep, fold=False)
        found["gated-conv-and-residual"] = partial(_install_rep, fold=True)
    if _chains(fused, FusedMixBlock):
        found["dilated"] = partial(_install_mix, mlp=False)
        found["dilated-and-mlp"] = partial(_install_mix, mlp=True)
    return found
