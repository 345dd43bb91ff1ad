"""Which photos a run trains on, and whether all of them can be read."""

from collections.abc import Sequence
from pathlib import Path

from dehaze_export.training.decoded import Reader
from dehaze_sdk.concurrency import ordered_map, photo_workers
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import PathLike
from dehaze_sdk.pairs import Pair, find_pairs
from dehaze_sdk.progress import progress_bar


def hold_out(
    pairs: list[Pair], data: Sequence[PathLike], validation: Sequence[PathLike]
) -> list[Pair]:
    """Drop the pairs that share a file with a validation folder, unless `data` names it too."""
    named = {Path(folder).resolve() for folder in data}
    unseen = find_pairs(folder for folder in validation if Path(folder).resolve() not in named)
    files = {path.resolve() for pair in unseen for path in pair}
    kept = [pair for pair in pairs if not (files and any(p.resolve() in files for p in pair))]
    if not kept:
        raise DehazeError(
            "Every training photo is held out by --validation. Name a folder of other photos."
        )
    return kept


def read_through(pairs: Sequence[Pair], read: Reader = Pair.read) -> None:
    """Find a broken file now. Random draws could take hours to reach it."""
    with progress_bar() as bar:
        images = ordered_map(read, pairs, photo_workers())
        for _ in bar.track(images, len(pairs), description="Reading the photos"):
            pass
