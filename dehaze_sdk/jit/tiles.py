"""The algebra of Winograd's convolution (Lavin and Gray, 2016).

A tile and the kernel are each evaluated at a few points along both axes, multiplied there, and
interpolated back. The transforms take numbers and vectors of generated code alike.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Tile:
    """The points are 0, each of `distances` on either side of it, and infinity."""

    def __init__(self, *distances: float) -> None:
        self._distances = distances
        self.side = 2 * len(distances) + 2
        self.cells = self.side**2
        # How much each cell can exceed the tile's largest value.
        along = np.abs(self.evaluate(list(np.eye(self.side)))).sum(1)
        self.growth = np.outer(along, along).ravel()

    def evaluate(self, d: Sequence[Any]) -> list[Any]:
        """Each pair of opposite points shares its even and odd halves."""
        points = [_with_roots(self._distances, d[::2])]
        for point in self._distances:
            others = [other for other in self._distances if other != point]
            even, odd = _with_roots(others, d[2::2]), _with_roots(others, d[1:-1:2])
            points += [odd * point + even, odd * -point + even]
        return [*points, _with_roots(self._distances, d[1::2])]

    def interpolate(self, m: Sequence[Any], count: int) -> list[Any]:
        pairs = list(zip(m[1:-1:2], m[2::2], strict=True))
        halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
        results = [sum(halves[0], m[0])]
        for n in range(1, count):
            terms = [half * d**n for half, d in zip(halves[n % 2], self._distances, strict=True)]
            first, *rest = [m[-1], *terms] if n == count - 1 else terms
            results.append(sum(rest, first))
        return results

    def kernel_at_points(self, weight: np.ndarray) -> np.ndarray:
        """Return (outputs, cells, inputs), with the cells column by column."""
        points, side = np.append(0, np.outer(self._distances, [1, -1])), weight.shape[-1]
        products = (points[:, None] - points + np.eye(len(points))).prod(1)
        powers = points[:, None] ** np.arange(side) / products[:, None]
        matrix = np.vstack([powers, np.eye(side)[-1]])
        cells = weight.reshape(-1, side * side) @ np.kron(matrix, matrix).T
        return (
            cells.reshape(*weight.shape[:2], self.side, self.side)
            .transpose(0, 3, 2, 1)
            .reshape(len(weight), self.cells, -1)
        )


def _with_roots(distances: Sequence[float], values: Sequence[Any]) -> Any:
    """Weigh `values` by the coefficients, lowest first, of the product of each z - distance^2."""
    total = values[-1]
    for value, weight in zip(values[-2::-1], np.poly(np.square(distances))[1:], strict=True):
        total = value * float(weight) + total
    return total


# Chosen for how little they magnify rounding.
SMALL, LARGE = Tile(0.625, 1.5), Tile(0.5, 1, 2)
