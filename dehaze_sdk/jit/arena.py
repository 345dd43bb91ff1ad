"""Placing the stored tensors of one frame size in one block of memory."""

from collections.abc import Sequence

import numpy as np

from dehaze_sdk.jit.fields import Field
from dehaze_sdk.jit.layout import Placed, words_for
from dehaze_sdk.jit.plan import Plan
from dehaze_sdk.jit.vectors import LANES

_BLOCK = (128, 16)  # tensors are rounded up to this, so that no step needs a mask to store


def aligned(words: int) -> np.ndarray:
    spare = np.empty(words + LANES, np.uint32)
    return spare[-spare.ctypes.data // 4 % LANES :][:words]


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Arena:
    """Keeps the memory of the largest size so far, which a smaller one then uses."""

    def __init__(self, plans: Sequence[Plan], pictures: Sequence[Field]) -> None:
        """`pictures` are stored row by row, as OpenCV holds them."""
        self._target, self._pictures = plans[0].target, pictures
        self._lives: dict[Field, list[int]] = {}
        for number, plan in enumerate(plans):
            for field in plan.layout.tensors:
                self._lives.setdefault(field, []).append(number)
        self.free()

    def free(self) -> None:
        self._memory = aligned(0)
        self.placed: dict[Field, Placed] = {}

    def resize(self, width: int, height: int) -> None:
        shapes = {f: self._shape(f, width >> f.level, height >> f.level) for f in self._lives}
        sizes = {field: words for field, (_, words) in shapes.items()}
        starts = self._share(sizes)
        total = max(starts[field] + sizes[field] for field in sizes)
        if total > len(self._memory):
            self.free()
            self._memory = aligned(total)
        base = self._memory.ctypes.data
        self.placed = {f: shapes[f][0]._replace(address=base + 4 * starts[f]) for f in starts}

    def picture(self, field: Field) -> np.ndarray:
        """Return a view of four bytes a pixel."""
        address, _, row_words, width, height = self.placed[field]
        words = self._memory[(address - self._memory.ctypes.data) // 4 :][: height * row_words]
        return words.view(np.uint8).reshape(height, -1, 4)[:, :width]

    def _shape(self, field: Field, width: int, height: int) -> tuple[Placed, int]:
        """Return a tensor's place, short of its address, and the words that it takes."""
        across, down = round_up(width, _BLOCK[0]), round_up(height, _BLOCK[1])
        if field in self._pictures:
            return Placed(0, LANES, across, width, height), across * down
        row = words_for((field,), self._target).count(field.channels) * LANES
        column = row * down + LANES  # one vector more spreads the columns over the cache
        return Placed(0, column, row, width, height), column * across // LANES

    def _share(self, sizes: dict[Field, int]) -> dict[Field, int]:
        """Give each tensor, largest first, the lowest gap that is free for all of its life."""
        lives = self._lives
        starts: dict[Field, int] = {}
        for field in sorted(sizes, key=lambda field: -sizes[field]):
            first, last, start = lives[field][0], lives[field][-1], 0
            rivals = [f for f in starts if lives[f][0] <= last and lives[f][-1] >= first]
            for rival in sorted(rivals, key=starts.__getitem__):
                if starts[rival] < start + sizes[field]:
                    start = max(start, starts[rival] + sizes[rival])
            starts[field] = start
        return starts
