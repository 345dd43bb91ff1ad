"""Matching hazy photos to their truths, in the layouts that the public sets ship in."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import PathLike
from dehaze_sdk.media.photos import find_photos, read_rgb

HAZY_NAMES = {"hazy", "haze", "input"}
CLEAR_NAMES = {"clear", "gt", "clean", "target"}
_ROLE_SUFFIX = re.compile(r"[_-](hazy|haze|clear|gt)$", re.IGNORECASE)
_RESIDE_SUFFIX = re.compile(r"(_[\d.]+){1,2}$")  # 0001_0.8_0.2, 1400_10
MAX_MARGIN = 32  # SOTS indoor's truths are 20 pixels larger than its inputs


class Pair(NamedTuple):
    """A haze-free photo is its own truth: `hazy == clear`."""

    hazy: Path
    clear: Path

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Return both as 8-bit RGB. A truth with a margin is centre-cropped, never resized."""
        hazy = read_rgb(self.hazy)
        clear = hazy if self.hazy == self.clear else read_rgb(self.clear)
        (h, w), (full_h, full_w) = hazy.shape[:2], clear.shape[:2]
        if not (0 <= full_h - h <= MAX_MARGIN and 0 <= full_w - w <= MAX_MARGIN):
            raise DehazeError(
                f"{self.hazy} is {w}x{h} but its truth {self.clear} is {full_w}x{full_h}. "
                "Save both at one size."
            )
        top, left = (full_h - h) // 2, (full_w - w) // 2
        return hazy, np.ascontiguousarray(clear[top : top + h, left : left + w])


def find_sets(folder: Path) -> dict[Path, list[Pair]]:
    """Return the pairs below `folder`, grouped by the folder of the set that holds them."""
    if not folder.is_dir():
        raise DehazeError(f"{folder} is not a folder. Name one with hazy/ and clear/ inside.")
    roles: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in find_photos(folder):
        home, role = _place(path, folder)
        roles[home][role].append(path)
    if not roles:
        raise DehazeError(f"{folder} holds no photos. Name one with hazy/ and clear/ inside.")
    return {home: _match(roles[home]) for home in sorted(roles)}


def find_pairs(folders: Iterable[PathLike]) -> list[Pair]:
    return [pair for f in folders for pairs in find_sets(Path(f)).values() for pair in pairs]


def _place(path: Path, root: Path) -> tuple[Path, str]:
    """Return a file's set and its role in it: from its folder's name, else from its own."""
    in_folder = path.parent != root and path.parent.name.lower() in HAZY_NAMES | CLEAR_NAMES
    if in_folder:
        home, word = path.parent.parent, path.parent.name
    elif suffix := _ROLE_SUFFIX.search(path.stem):
        home, word = path.parent, suffix[1]
    elif path.parent.name.lower() in HAZY_NAMES:
        home, word = path.parent, "hazy"
    else:
        return path.parent, "plain"
    return home, "hazy" if word.lower() in HAZY_NAMES else "clear"


def _key(path: Path) -> str:
    return _ROLE_SUFFIX.sub("", path.stem).casefold()


def _match(files: dict[str, list[Path]]) -> list[Pair]:
    if not files["hazy"]:
        return [Pair(path, path) for path in files["plain"] + files["clear"]]
    truths = defaultdict(list)
    for path in files["clear"]:
        truths[_key(path)].append(path)
    pairs = []
    for path in files["hazy"]:
        found = truths.get(_key(path)) or _reside_truths(_key(path), truths)
        if not found:
            raise DehazeError(f"{path} has no truth. Add one of its name to clear/, or remove it.")
        if len(found) > 1:
            raise DehazeError(f"{path} matches both {found[0]} and {found[1]}. Remove one.")
        pairs.append(Pair(path, found[0]))
    if unused := sorted(set(files["clear"]) - {pair.clear for pair in pairs}):
        raise DehazeError(f"{unused[0]} has no hazy photo. Add one of its name, or remove it.")
    return pairs


def _reside_truths(key: str, truths: dict[str, list[Path]]) -> list[Path]:
    """RESIDE appends one or two haze parameters to the name of the truth."""
    if not _RESIDE_SUFFIX.search(key):
        return []
    stems = {key.rsplit("_", 1)[0], _RESIDE_SUFFIX.sub("", key)}
    return [path for stem in sorted(stems) for path in truths.get(stem, [])]
