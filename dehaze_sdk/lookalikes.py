"""Finding pairs whose names do not say which photo is the hazy one, as in trainA/ and trainB/.

Taken for clear photos, they would teach a network to leave haze alone.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.media.photos import read_rgb

T = TypeVar("T")
# On 115 real pairs the edges correlate by 0.49 or more; on 611 unrelated ones, by 0.18 or less.
_SAME_SCENE = 0.5
_FAINTER = 0.7  # the strength of the hazy photo's edges, against its truth's
_LIFTED = 15  # how far haze raises the mean of each pixel's darkest channel


def find_unmarked_pair(paths: Iterable[Path]) -> tuple[Path, Path] | None:
    """Return a hazy photo and its truth, if most of a sample from two folders are such pairs."""
    for namesakes in _spread(_namesakes(paths), 6):
        sample = _spread(namesakes, 3)
        found = [pair for a, b in sample if (pair := _hazy_first(a, b))]
        if 2 * len(found) > len(sample):
            return found[0]
    return None


def _spread(items: list[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[n * len(items) // count] for n in range(count)]


def _namesakes(paths: Iterable[Path]) -> list[list[tuple[Path, Path]]]:
    """Couples that share a name or its leading numbers, grouped by their two folders."""
    keys = {p: tuple(re.findall(r"\d+", p.stem)) or (p.stem.casefold(),) for p in paths}
    latest: dict[tuple[str, ...], Path] = {}
    couples = defaultdict(list)
    for path, key in sorted(keys.items(), key=lambda item: len(item[1])):
        prefixes = (key[:length] for length in range(1, len(key) + 1))
        if other := next(filter(None, map(latest.get, prefixes)), None):
            couples[other.parent, path.parent].append((other, path))
        latest[key] = path
    return list(couples.values())


def _hazy_first(a: Path, b: Path) -> tuple[Path, Path] | None:
    try:
        looks = sorted(map(_look, (a, b)), key=lambda look: look[0])
    except DehazeError:  # it is named later, if it is ever used
        return None
    (low, sharp, clear), (high, faint, hazy) = looks
    strong, weak = np.linalg.norm(sharp), np.linalg.norm(faint)
    same_scene = np.vdot(sharp, faint) > _SAME_SCENE * strong * weak
    veiled = weak < _FAINTER * strong and high > low + _LIFTED
    return (hazy, clear) if same_scene and veiled else None


def _look(path: Path) -> tuple[float, np.ndarray, Path]:
    small = cv2.resize(read_rgb(path), (96, 96), interpolation=cv2.INTER_AREA).astype(np.float32)
    grey = small.mean(2)
    return float(small.min(2).mean()), grey - cv2.blur(grey, (5, 5)), path
