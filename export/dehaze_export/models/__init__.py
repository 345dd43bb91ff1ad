"""The networks, by name."""

from dehaze_export.models.base import Network
from dehaze_export.models.lite import RRANetLite
from dehaze_export.models.mixdehazenet import DEPTHS, MixDehazeNet
from dehaze_export.models.rranet import RRANet
from dehaze_sdk.errors import DehazeError

NAMES = ("rranet", "rranet-lite", *(f"mixdehazenet-{variant}" for variant in DEPTHS))


def build(name: str) -> Network:
    """Return the training form of a network, with random weights."""
    if name == "rranet":
        return RRANet()
    if name == "rranet-lite":
        return RRANetLite()
    if name == "mixdehazenet":
        return MixDehazeNet()
    if name in NAMES:
        return MixDehazeNet(name[-1])
    raise DehazeError(f"There is no model named {name!r}. Choose from {', '.join(NAMES)}.")
