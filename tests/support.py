"""Helpers for the tests."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from dehaze_sdk import probes

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
TORCHRUN = [
    *("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"),
    *("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]


def environment(**extra):
    return os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'export'}"} | extra


def python(*arguments, cwd=None, env=None):
    """Run a fresh interpreter, and return what it printed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=env or environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def randomised(name, seed=0):
    """A network whose BatchNorms are far from the identity, which would hide mistakes."""
    import torch

    from dehaze_export.models import build

    torch.manual_seed(seed)
    network = build(name)
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.running_var.copy_(10 ** torch.empty_like(layer.bias).uniform_(-7, 1))
                layer.running_mean.normal_(0, 0.3)
                layer.bias.normal_(0, 0.3)
                # A trained scale is in proportion to the deviation; some die or turn negative.
                layer.weight.normal_(0.3, 0.5).mul_((layer.running_var + layer.eps).sqrt())
                layer.weight[0] = 0
        for key, value in network.named_parameters():
            if "spatial.2.weight" in key:
                value.normal_(0, 0.3)
    return network.eval()


def write_pairs(folder, count=3, size=(160, 120)):
    """Write hazy/ and clear/ crops of the sample photo, and return the folder."""
    for number in range(count):
        crop = probes.sample((size[0] + 8 * count, size[1]))[:, 8 * number :][:, : size[0]]
        clear = cv2.convertScaleAbs(np.maximum(crop, 90), alpha=1.6, beta=-144)
        for role, image in (("hazy", crop), ("clear", clear)):
            (folder / role).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / role / f"{number}.png"), image)
    return folder


def worst(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).max()
