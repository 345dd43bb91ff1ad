"""The score behind the validation curve."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from dehaze_export.framing import Framed
from dehaze_export.models import Network
from dehaze_sdk.frames import pad_to
from dehaze_sdk.metrics import psnr
from dehaze_sdk.pairs import Pair

MAX_SIDE = 800  # larger photos are centre-cropped to this


def mean_psnr(network: Network, pairs: Sequence[Pair], device: torch.device) -> float:
    framed = Framed(network).to(device)
    scores = []
    for pair in pairs:
        hazy, clear = (cv2.cvtColor(_centre(image), cv2.COLOR_RGB2BGR) for image in pair.read())
        height, width = hazy.shape[:2]
        result = framed.run(pad_to(hazy, network.min_side, network.min_side))
        scores.append(psnr(result[:height, :width], clear))
    return float(np.mean(scores))


def _centre(image: np.ndarray) -> np.ndarray:
    top, left = (max(0, side - MAX_SIDE) // 2 for side in image.shape[:2])
    return image[top : top + MAX_SIDE, left : left + MAX_SIDE]
