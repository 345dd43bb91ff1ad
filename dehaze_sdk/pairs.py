"""Matching hazy photos to their truths, in the layouts that the public sets ship in."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import PathLike
from dehaze_sdk.lookalikes import find_unmarked_pair
from dehaze_sdk.media.photos import find_photos, read_rgb

HAZY_NAMES = {"hazy", "haze", "input"}
CLEAR_NAMES = {"clear", "gt", "clean", "target"}
MAP_NAMES = {"trans", "depth"}  # synthetic sets ship these maps beside their pairs
_SAYS_HAZY = re.compile(r"(?<![a-z])(?<!no[nt].)(hazy|foggy)(?![a-z])", re.IGNORECASE)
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


class _File(NamedTuple):
    path: Path
    home: Path  # the folder of its set
    role: Literal["hazy", "clear", "plain"]
    scene: tuple[str, ...] = ()  # the folders between hazy/ or clear/ and the file

    @property
    def name(self) -> str:
        return _spelling(_ROLE_SUFFIX.sub("", self.path.stem))


def find_sets(folder: Path) -> dict[Path, list[Pair]]:
    """Return the pairs below `folder`, grouped by the folder of the set that holds them."""
    sets = _sets(folder)
    _refuse_lookalikes(pair for pairs in sets.values() for pair in pairs)
    return sets


def find_pairs(folders: Iterable[PathLike]) -> list[Pair]:
    found = [pair for f in folders for pairs in _sets(Path(f)).values() for pair in pairs]
    _refuse_lookalikes(found)
    return found


def _sets(folder: Path) -> dict[Path, list[Pair]]:
    if not folder.is_dir():
        raise DehazeError(f"{folder} is not a folder. Name one with hazy/ and clear/ inside.")
    paths = find_photos(folder)
    if not paths:
        raise DehazeError(f"{folder} holds no photos. Name one with hazy/ and clear/ inside.")
    sides = _sides({path.parent for path in paths}, folder)
    sets = defaultdict(list)
    for path in paths:
        file = _place(path, folder, sides)
        sets[file.home].append(file)
    paired = {home for home, files in sets.items() if any(f.role == "hazy" for f in files)}
    if any(file.role == "plain" for home in sets.keys() - paired for file in sets[home]):
        _refuse_part_of_hazy(folder)
    return {
        home: _match(sets[home]) if home in paired else _own_truths(sets[home])
        for home in sorted(sets)
        if not any(f.name.lower() in MAP_NAMES and f.parent in paired for f in _upwards(home))
    }


def _spelling(name: str) -> str:
    """macOS writes an accent as a character of its own."""
    return unicodedata.normalize("NFC", name).casefold()


def _upwards(folder: Path) -> tuple[Path, ...]:
    return (folder, *folder.parents)


def _sides(folders: set[Path], root: Path) -> set[Path]:
    """The hazy/ and clear/ folders, whose role reaches into their subfolders.

    A project's folder can be called input/ or haze/ too, so these count only beside a clear/.
    """
    above = {f for folder in folders for f in _upwards(folder) if f.is_relative_to(root)}
    clear = {f for f in above - {root} if f.name.lower() in CLEAR_NAMES}
    homes = {f.parent for f in clear}
    hazy = {
        f
        for f in above
        if f.name.lower() == "hazy" or (f.name.lower() in HAZY_NAMES and f.parent in homes)
    }
    homes = {f.parent for f in hazy}
    return hazy | {f for f in clear if f.parent in homes}


def _place(path: Path, root: Path, sides: set[Path]) -> _File:
    """A file's role comes from its folder's name, else its own, else a folder further up."""
    folder = path.parent
    scene: tuple[str, ...] = ()
    if folder != root and folder.name.lower() in HAZY_NAMES | CLEAR_NAMES:
        home, word = folder.parent, folder.name
    elif suffix := _ROLE_SUFFIX.search(path.stem):
        home, word = folder, suffix[1]
    elif folder.name.lower() in HAZY_NAMES:
        home, word = folder, "hazy"
    elif side := next((f for f in folder.parents if f in sides), None):
        home, word = side.parent, side.name
        scene = tuple(map(_spelling, folder.relative_to(side).parts))
    else:
        return _File(path, folder, "plain")
    return _File(path, home, "hazy" if word.lower() in HAZY_NAMES else "clear", scene)


def _own_truths(files: list[_File]) -> list[Pair]:
    plain = [file.path for file in files if file.role == "plain"]
    if plain and _SAYS_HAZY.search(plain[0].parent.name):
        raise DehazeError(
            f"{plain[0].parent} is named as hazy, but its photos would count as clear. Rename it "
            "to hazy/ beside a clear/ of truths, or to photos/ if they are clear."
        )
    return [Pair(path, path) for path in plain + [f.path for f in files if f.role == "clear"]]


def _refuse_part_of_hazy(root: Path) -> None:
    for side in root.resolve().parents:
        truths = (side.parent / name for name in (*CLEAR_NAMES, "GT"))
        if side.name.lower() == "hazy" and any(truth.is_dir() for truth in truths):
            raise DehazeError(
                f"{root} lies in {side}, but its photos would count as clear. Name {side.parent}."
            )


def _refuse_lookalikes(pairs: Iterable[Pair]) -> None:
    pair = find_unmarked_pair(hazy for hazy, clear in pairs if hazy == clear)
    if pair and "clear" not in map(str.lower, pair[0].parent.parts):
        raise DehazeError(
            f"{pair[0]} looks like {pair[1]} under haze, but both would count as clear. Put such "
            "pairs in hazy/ and clear/ under one name, or all in clear/ if none is hazy."
        )


def _match(files: list[_File]) -> list[Pair]:
    truths = defaultdict(list)
    for file in files:
        if file.role == "clear":
            truths[file.scene, file.name].append(file.path)
    pairs = [Pair(file.path, _truth(file, truths)) for file in files if file.role == "hazy"]
    used = {path for pair in pairs for path in pair}
    folders = {path.parent for path in used}
    for file in files:
        if file.role == "clear" and file.path not in used:
            raise DehazeError(f"{file.path} has no hazy photo. Add one of its name, or remove it.")
        if file.role == "plain" and file.path.parent in folders:
            raise DehazeError(
                f"{file.path} lies among pairs. End its name in _hazy or _GT, or move it away."
            )
    return pairs


def _truth(hazy: _File, truths: dict[tuple[tuple[str, ...], str], list[Path]]) -> Path:
    """Look in the same scene, then further up. RESIDE appends haze parameters to a truth's name."""
    spellings = [{hazy.name}]
    if _RESIDE_SUFFIX.search(hazy.name):
        spellings.append({hazy.name.rsplit("_", 1)[0], _RESIDE_SUFFIX.sub("", hazy.name)})
    for depth, names in product(range(len(hazy.scene), -1, -1), spellings):
        found = [p for name in sorted(names) for p in truths.get((hazy.scene[:depth], name), [])]
        if len(found) > 1:
            raise DehazeError(f"{hazy.path} matches both {found[0]} and {found[1]}. Remove one.")
        if found:
            return found[0]
    raise DehazeError(f"{hazy.path} has no truth. Add one of its name to clear/, or remove it.")
