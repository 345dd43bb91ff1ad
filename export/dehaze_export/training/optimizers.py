"""A stage's optimiser and learning rate."""

import math
from typing import Any

import torch

from dehaze_export.models import Network
from dehaze_export.training.recipes import Stage
from dehaze_sdk.errors import require

CYCLE_STEPS = 10  # RRA-Net's rate doubles over this many steps, and falls back over as many
# At the full rate the output layer's steps are so noisy that the gates before it learn to shut.
OUTPUT_RATE = 0.05


def rate_at(stage: Stage, step: int, progress: float) -> float:
    """`progress` runs from 0 to 1, by steps or by the time budget."""
    if stage.schedule == "cyclic":
        return stage.rate * (2 - abs(step % (2 * CYCLE_STEPS) / CYCLE_STEPS - 1))
    if stage.schedule == "cosine":
        return stage.rate * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)
    return stage.rate * min(0.02 + progress / 0.02, 1, (1 - progress) / 0.7)


class Optimizer:
    """Adam, AdamW or SOAP; or Muon for the wide kernels with AdamW for the rest."""

    def __init__(self, network: Network, kind: str) -> None:
        self.kind = kind
        parameters = list(network.parameters())
        wide = [p for p in parameters if p.ndim == 4 and min(p.shape[:2]) >= 16]
        # torch's Muon takes matrices only, so it gets flat views of the kernels' storage.
        self.views = {p: p.detach().view(len(p), -1) for p in wide if kind == "muon"}
        rest = [p for p in parameters if p not in self.views]
        self.parts: list[torch.optim.Optimizer]
        if kind == "muon":
            last = set(network.output_layer.parameters())
            groups: list[dict[str, Any]] = [
                {"params": [p for p in rest if p not in last]},
                {"params": [p for p in rest if p in last], "share": OUTPUT_RATE},
            ]
            self.parts = [
                torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True),
                torch.optim.Muon(
                    list(self.views.values()), weight_decay=0.05, adjust_lr_fn="match_rms_adamw"
                ),
            ]
        elif kind == "soap":
            # SOAP whitens a kernel's gradient, so faint texture is learned as fast as brightness.
            kernels = [p for p in rest if p.ndim == 4 and min(len(p), p[0].numel()) > 1]
            rest = [p for p in rest if p not in set(kernels)]
            self.parts = [
                torch.optim.AdamW(rest, betas=(0.9, 0.99), weight_decay=0, fused=True),
                require("pytorch_optimizer", "export").SOAP(
                    kernels, betas=(0.95, 0.99), weight_decay=0.02, precondition_frequency=20
                ),
            ]
        else:
            self.parts = [torch.optim.Adam(rest) if kind == "adam" else torch.optim.AdamW(rest)]

    def step(self, rate: float) -> None:
        for parameter, view in self.views.items():
            view.grad = None if parameter.grad is None else parameter.grad.reshape(view.shape)
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate * group.get("share", 1)
            part.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)
