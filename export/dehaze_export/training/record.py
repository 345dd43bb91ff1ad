"""What a run was given, so that another run's weights are never passed off as its own."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch.distributed as dist

from dehaze_export.training import processes
from dehaze_export.training.options import TrainOptions
from dehaze_sdk.concurrency import ordered_map, photo_workers
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import PathLike, read_bytes
from dehaze_sdk.pairs import Pair
from dehaze_sdk.progress import progress_bar

_SETTINGS = ("steps", "minutes", "batch", "rate", "features", "seed")


class Record:
    def __init__(
        self,
        model: str,
        data: Sequence[PathLike],
        found: list[Pair],
        pairs: list[Pair],  # those found, less the ones held out
        start: Path | None,  # the file of the starting weights
        options: TrainOptions,
    ) -> None:
        self.identity = {
            "model": model,
            "recipe": options.recipe,
            "starting weights": str(options.weights),
            "data": sorted("/".join(pair.hazy.parts[-3:]) for pair in found),
        }
        self.held_out = len(found) - len(pairs)
        self.settings = {f"--{name}": str(getattr(options, name)) for name in _SETTINGS} | {
            "precision": options.mixed_precision,
            "held-out photos": self.held_out,
            "photos": _contents(pairs),
            "starting weights": start and _digest([start]).hex(),
        }
        self.folders = sorted(str(Path(folder).resolve()) for folder in data)

    def entries(self) -> dict[str, Any]:
        return {"run": self.identity, "settings": self.settings, "data folders": self.folders}

    def check(self, saved: dict[str, Any], folder: Path, *, finished: bool) -> None:
        """Refuse the state of another run. Earlier releases saved fewer entries."""
        identity, settings = dict(saved["run"]), saved.get("settings", {})
        if settings.get("photos") == self.settings["photos"]:
            del identity["data"]  # the same photos may have other names
        elif saved.get("data folders", self.folders) != self.folders:  # not an edit in place
            raise DehazeError(f"{folder} holds a run with other data. Choose another --output-dir.")
        _require_same(identity, self.identity, f"{folder} holds a run")
        if finished:  # no step is left for a change to act on
            _require_same(settings, self.settings, f"{folder} holds a finished run")


def _require_same(saved: dict[str, Any], asked: dict[str, Any], holder: str) -> None:
    for name, value in saved.items():
        if asked[name] != value:
            raise DehazeError(f"{holder} with other {name}. Choose another --output-dir.")


def _digest(paths: Sequence[Path]) -> bytes:
    digest = hashlib.sha256()
    for path in dict.fromkeys(paths):
        digest.update(read_bytes(path))
    return digest.digest()


def _contents(pairs: list[Pair]) -> str:
    """A digest of the files' bytes, whatever their order. Each process reads a share."""
    mine = processes.share(pairs)
    with progress_bar() as bar:
        digests = ordered_map(_digest, mine, photo_workers())
        tracked = bar.track(digests, len(mine), description="Checking the photos")
        shares = [sum(int.from_bytes(digest, "big") for digest in tracked)] * processes.count()
    if dist.is_initialized():
        dist.all_gather_object(shares, shares[0])
    return hex(sum(shares))
