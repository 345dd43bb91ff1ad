"""Reading anyone's checkpoint of a network we know, and writing our own."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from dehaze_export.models import Network, build
from dehaze_export.models.lite import Contrast
from dehaze_export.models.mixdehazenet import DEPTHS, from_released_key
from dehaze_sdk.errors import DehazeError, last_line
from dehaze_sdk.files import PathLike, read_bytes, write_atomic

FORMAT_VERSION = 2
_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "params_ema", "params", "net")
_CONTRAST = "maps.contrast."
_PREFIXES = re.compile(r"^((module|_orig_mod)\.)+")


def save(network: Network, path: Path, *, half: bool = False) -> None:
    """Write safetensors. `half` stores the kernels in FP16; BatchNorm statistics stay FP32."""
    tensors = {
        key: (value.half() if half and value.ndim == 4 else value).cpu().contiguous()
        for key, value in network.state_dict().items()
    }
    write_atomic(path, safetensors.torch.save(tensors, {"dehaze_format": str(FORMAT_VERSION)}))


def load(path: PathLike, model: str | None = None) -> Network:
    """Return the network that the file holds, in eval mode. `model` is what the caller expects."""
    path = Path(path)
    stored = migrate(_read_tensors(path))
    names = {from_released_key(key): key for key in stored}
    network = build(_identify(set(names), path))
    if model not in (None, network.name) and (model, network.name[:-2]) != ("mixdehazenet",) * 2:
        raise DehazeError(f"{path} holds {network.name}, not {model}. Use --model {network.name}.")
    state = network.state_dict()
    for key, blank in state.items():
        if key.endswith("num_batches_tracked"):
            continue
        if key not in names:
            name = network.stored_key(key)
            raise DehazeError(f"{path} lacks {name}, which {network.name} needs. Save it again.")
        value = state[key] = stored[names[key]]
        if value.shape != blank.shape:
            raise DehazeError(
                f"{names[key]} in {path} has shape {tuple(value.shape)}; "
                f"{network.name} needs {tuple(blank.shape)}. Only the standard widths load."
            )
        if not value.float().isfinite().all():
            raise DehazeError(
                f"{names[key]} in {path} holds NaN or inf. Use an earlier checkpoint."
            )
    if extra := sorted(names.keys() - state.keys()):
        raise DehazeError(
            f"{path} has {names[extra[0]]}, which {network.name} does not. "
            "Only the unmodified network loads."
        )
    network.load_state_dict(state)
    return network.eval()


def migrate(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give a format 1 rranet-lite a contrast branch that adds nothing, and can be trained."""
    if "maps.stem.weight" not in stored or any(key.startswith(_CONTRAST) for key in stored):
        return stored
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        branch = Contrast().state_dict()
    return stored | {
        _CONTRAST + key: value * key.startswith("filters") for key, value in branch.items()
    }


def _identify(keys: set[str], path: Path) -> str:
    blocks = {int(m[1]) for key in keys if (m := re.match(r"stages\.2\.(\d+)\.", key))}
    if blocks:
        deep_enough = [variant for variant, depth in DEPTHS.items() if 2 * depth > max(blocks)]
        return f"mixdehazenet-{deep_enough[0] if deep_enough else 'l'}"
    if any(key.startswith("maps.") for key in keys):
        return "rranet-lite"
    if any(re.match(r"blocks\.\d\.attention\.", key) for key in keys):
        return "rranet"
    raise DehazeError(f"{path} holds no RRA-Net, rranet-lite or MixDehazeNet. Check the file.")


def _read_tensors(path: Path) -> dict[str, Tensor]:
    is_safetensors = read_bytes(path)[8:9] == b"{"
    try:
        content = _read_safetensors(path) if is_safetensors else read_pickle(path)
    except pickle.UnpicklingError as error:
        culprit = re.search(r"GLOBAL (\S+)", str(error))
        cause = (
            f"needs {culprit[1]}, and code is never unpickled" if culprit else "is no checkpoint"
        )
        raise DehazeError(
            f"{path} {cause}. Save the weights alone: torch.save(model.state_dict(), path)."
        ) from error
    except DehazeError:
        raise
    except Exception as error:  # damaged archives raise many types
        raise DehazeError(
            f"{path} is damaged or cut off ({last_line(error)[:120]}). Copy it again."
        ) from error
    while isinstance(content, Mapping) and (
        wrappers := [key for key in _WRAPPER_KEYS if isinstance(content.get(key), Mapping)]
    ):
        content = content[wrappers[0]]
    if not isinstance(content, Mapping):
        raise DehazeError(f"{path} holds no state dict. Save model.state_dict() instead.")
    return {
        _PREFIXES.sub("", key): value
        for key, value in content.items()
        if isinstance(value, Tensor) and "." in str(key)
    }


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    with safetensors.safe_open(path, "pt") as file:
        if int((file.metadata() or {}).get("dehaze_format", 0)) > FORMAT_VERSION:
            raise DehazeError(f"{path} was written by a newer dehaze-sdk. Upgrade this one.")
        return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


def read_pickle(path: Path) -> Any:
    """Load tensors, plain containers and NumPy numbers, under the names of NumPy 1 and 2."""
    makers = {"scalar": np.float64().__reduce__()[0], "_reconstruct": np.empty(0).__reduce__()[0]}
    allowed: list[Any] = [
        np.dtype,
        np.ndarray,
        *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
    ]
    for package in ("numpy.core", "numpy._core"):
        allowed += [(maker, f"{package}.multiarray.{name}") for name, maker in makers.items()]
    with torch.serialization.safe_globals(allowed), path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)
