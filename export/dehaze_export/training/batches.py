"""Training batches. Each depends only on its seed and step, so a resumed run sees the same data."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dehaze_export.training import camera, clouds, haze, scenes
from dehaze_export.training.decoded import Reader
from dehaze_export.training.recipes import Stage
from dehaze_sdk.pairs import Pair

Rng = np.random.Generator
T = TypeVar("T", bound=Sequence[np.ndarray])
REAL = ("real", "restaged")
CACHE_BYTES = 1 << 30


class View:
    """One random way to cut a training patch, applied alike to a photo, its truth and its maps.

    A patch can be a mosaic of tiles from all over the frame. Its global means then resemble the
    whole frame's, which is what the channel gates will see at inference.
    """

    def __init__(self, shape: tuple[int, ...], stage: Stage, rng: Rng) -> None:
        self.frame = np.array(shape[1::-1], float)
        self.tiles = stage.tiles
        self.tile = np.array(stage.patch) // stage.tiles
        turn = np.diag([rng.choice([-1, 1]), 1])
        if rng.random() < stage.turned:
            turn = turn @ np.linalg.matrix_power(np.array([[0, -1], [1, 0]]), rng.integers(1, 4))
        extent = np.abs(turn) @ self.tile
        widest = self.frame / extent  # the step at which a tile spans the frame
        if stage.whole_frame:
            step = widest * rng.uniform(0.5, 1) ** 0.7 * rng.uniform(0.85, 1, 2)
        else:
            zoom = 1.0 if rng.random() < 0.4 else np.exp(rng.uniform(*np.log(stage.zoom)))
            step = np.full(2, min(1 / zoom, widest.min()))
        self.enlarges = step.max() < 0.8
        self.linear = step[:, None] * turn
        slack = np.maximum(self.frame - step * extent, 0)
        corners = np.floor(rng.random((stage.tiles**2, 2)) * slack)
        self.origins = corners + step * extent / 2 - self.linear @ (self.tile - 1) / 2

    def cut(self, layer: np.ndarray) -> np.ndarray:
        scale = (layer.shape[1::-1] / self.frame)[:, None]
        tiles = [
            cv2.warpAffine(
                layer,
                np.column_stack([self.linear, origin]) * scale - [0, 0, 0.5],
                tuple(self.tile),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REFLECT,
            )
            for origin in self.origins
        ]
        n = self.tiles
        return cv2.vconcat([cv2.hconcat(tiles[row * n : row * n + n]) for row in range(n)])


class Batches(Dataset[tuple[Tensor, ...]]):
    """Item `step` is that step's hazy and clear batch, as uint8 (N, 3, H, W).

    In a sparse stage they hold every second row and column, and the thumbnails follow them.
    """

    def __init__(
        self, pairs: Sequence[Pair], stage: Stage, seed: Sequence[int], read: Reader = Pair.read
    ) -> None:
        self.real = [pair for pair in pairs if pair.hazy != pair.clear]
        self.photos = [pair for pair in pairs if pair.hazy == pair.clear]
        self.stage = stage
        self.seed = seed
        self.read = read
        self._cache: dict[object, Any] = {}
        self._cached_bytes = 0
        self._worth: dict[Pair, float] = {}

    def __getitem__(self, step: int) -> tuple[Tensor, ...]:
        rng = np.random.default_rng([*self.seed, step])
        # Evenly spaced draws give every batch nearly the same mix.
        draws = (np.arange(self.stage.batch) + rng.random()) / self.stage.batch
        kinds, shares = zip(*self.stage.shares.items(), strict=True)
        chosen = np.searchsorted(np.cumsum(shares), draws * sum(shares))
        samples = [self.sample(kinds[index], rng) for index in chosen]
        if self.stage.sparse:
            samples = [
                _sparse(hazy, clear, kinds[index] in REAL, rng)
                for (hazy, clear), index in zip(samples, chosen, strict=True)
            ]
        return tuple(
            torch.from_numpy(np.array(images)).permute(0, 3, 1, 2).contiguous()
            for images in zip(*samples, strict=True)
        )

    def sample(self, kind: str, rng: Rng) -> list[np.ndarray]:
        """Return an input and its truth. Where the data cannot give `kind`, another stands in."""
        if kind == "clear":
            images = self._clear(self._scene(rng, 0.25), rng)
        elif kind == "sky":
            images = self._mostly_sky(rng)
        elif self.real and (kind in REAL or not self.photos):
            images = self._restaged(rng) if kind == "restaged" else self._real(rng)
            if self.stage.any_camera and rng.random() < 0.25:
                images[0] = camera.add_sensor_noise(images[0], rng)
        elif kind in haze.INVENTED or self.real:
            images = self._synthetic(kind, rng)
        else:
            images = self._synthetic(rng.choice(list(haze.INVENTED)), rng)
        if self.stage.any_camera and kind in (*REAL, "borrowed") and rng.random() < 0.3:
            images = camera.brighten(images, rng)
        if self.stage.any_camera and rng.random() < (0.03 if kind in REAL else 0.12):
            images = camera.blow_out(images, rng)
        return camera.dim(images, rng) if self.stage.regrade and rng.random() < 0.05 else images

    def _clear(self, scene: scenes.Scene, rng: Rng) -> list[np.ndarray]:
        view = View(scene.photo.shape, self.stage, rng)
        images = self._clouded([view.cut(scene.photo)], scene.sky, view, rng)
        return camera.regrade(images, rng) * 2

    def _mostly_sky(self, rng: Rng) -> list[np.ndarray]:
        """A large sky, real or painted, over a scene that is clear or under invented haze."""
        scene = max((self._scene(rng, 0) for _ in range(4)), key=lambda scene: scene.sky.mean())
        if scene.sky.mean() < 0.3:
            scene = scenes.with_painted_sky(scene, rng, (0.45, 0.85))
        if rng.random() < 0.3:
            return self._clear(scene, rng)
        return self._synthetic(rng.choice(["veil", "mist", "fog"]), rng, scene)

    def _pair(self, rng: Rng) -> Pair:
        while True:
            pair = self.real[rng.integers(len(self.real))]
            if not self.stage.favour_hard:
                return pair
            if pair not in self._worth:
                self._worth[pair] = _worth(*self._whole(pair))
            if rng.random() < self._worth[pair]:
                return pair

    def _real(self, rng: Rng) -> list[np.ndarray]:
        pair = self._pair(rng)
        whole = self._whole(pair)
        view = View(whole[0].shape, self.stage, rng)
        hazy, clear = (view.cut(image) for image in whole)
        hazy = self._as_shot(hazy, view, rng)
        if not self.stage.regrade or rng.random() < 0.3:
            return [hazy, clear]
        if rng.random() < 0.35:  # thin the haze unevenly
            amount = np.clip(0.85 + 0.3 * scenes.smooth_noise(rng, 48, 64), 0.1, 1)
            amount = view.cut(amount)
            hazy = cv2.blendLinear(hazy, clear, amount, 1 - amount)
        return camera.regrade([hazy, clear], rng)

    def _restaged(self, rng: Rng) -> list[np.ndarray]:
        pair = self._pair(rng)
        whole = self._whole(pair)
        view = View(whole[0].shape, self.stage, rng)
        hazy, clear, *plume = (view.cut(layer) for layer in (*whole, *self._plume(pair)))
        hazy, clear = haze.restage(hazy, clear, haze.Plume(*plume), rng)
        return [self._as_shot(hazy, view, rng), clear]

    def _whole(self, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        return self._remember(pair, lambda: self.read(pair))

    def _as_shot(self, hazy: np.ndarray, view: View, rng: Rng) -> np.ndarray:
        resaved = self.stage.resave and view.enlarges and rng.random() < 0.7
        return camera.resave(hazy, rng) if resaved else hazy

    def _plume(self, pair: Pair) -> haze.Plume:
        return self._remember((pair, "plume"), lambda: haze.measure(*self._whole(pair)))

    def _synthetic(
        self, kind: str, rng: Rng, scene: scenes.Scene | None = None
    ) -> list[np.ndarray]:
        if kind == "borrowed":
            scene, pair = self._scene(rng, 0), self._pair(rng)
            air = haze.borrow(self._plume(pair), scene, rng)
        else:
            scene = scene or self._scene(rng, 0.45)
            air = haze.INVENTED[kind](scene, rng)
        view = View(scene.photo.shape, self.stage, rng)
        (photo,) = camera.regrade([view.cut(scene.photo)], rng)
        airlight = view.cut(air.airlight)
        if kind == "fog":  # the fog lights the scene, so little in it is brighter
            photo = cv2.convertScaleAbs(photo, alpha=min(1, airlight.mean() / 220))
        hazy, clear = (
            photo if t.min() == 1 else haze.apply(photo, view.cut(t), airlight, linear=air.linear)
            for t in (air.transmission, air.kept)
        )
        if kind != "borrowed":
            sky = np.maximum(scene.sky, (1 - air.kept) ** 2)  # or as good as hidden
            hazy, clear = self._clouded([hazy, clear], sky, view, rng)
        return [self._record(kind, hazy, rng), clear]

    def _clouded(
        self, images: list[np.ndarray], sky: np.ndarray, view: View, rng: Rng
    ) -> list[np.ndarray]:
        if not (self.stage.clouds and sky.any() and rng.random() < 0.7):
            return images
        gains = view.cut(clouds.paint(sky, rng))
        return [cv2.multiply(image, gains, dtype=cv2.CV_8U) for image in images]

    def _record(self, kind: str, hazy: np.ndarray, rng: Rng) -> np.ndarray:
        if self.stage.any_camera and kind in ("fog", "mist"):
            return camera.wear(hazy, rng)
        if self.stage.any_camera and kind == "borrowed" and rng.random() < 0.6:
            return hazy  # a block in thick haze should mostly mean fog, which is left alone
        return (camera.share_online if kind == "fog" else camera.degrade)(hazy, rng)

    def _scene(self, rng: Rng, painted_share: float) -> scenes.Scene:
        """Draw a clear photo, or now and then the truth of a real pair."""
        use_truth = self.real and (not self.photos or rng.random() < 0.2)
        source = self.real if use_truth else self.photos
        index = int(rng.integers(len(source)))

        def plain() -> scenes.Scene:
            return scenes.estimate(scenes.shrink(self.read(source[index])[1]))

        scene = self._remember((source[index], "scene"), plain)
        if rng.random() >= painted_share:
            return scene
        return self._remember(
            (source[index], "sky"),
            lambda: scenes.with_painted_sky(scene, np.random.default_rng(index)),
        )

    def _remember(self, key: object, make: Callable[[], T]) -> T:
        """Access is random, so keeping the first arrivals does as well as any eviction rule."""
        value: T = self._cache.get(key) or make()
        mapped = isinstance(value[0], np.memmap)
        if key not in self._cache and not mapped and self._cached_bytes < CACHE_BYTES:
            self._cache[key] = value
            self._cached_bytes += sum(array.nbytes for array in value)
        return value


def _sparse(hazy: np.ndarray, clear: np.ndarray, shrunk: bool, rng: Rng) -> list[np.ndarray]:
    """A view takes samples of a large photo, where a thumbnail takes means: soften it to match."""
    thumbnail = cv2.GaussianBlur(hazy, (3, 3), rng.uniform(0.4, 0.56)) if shrunk else hazy
    top, left = rng.integers(2, size=2)
    return [hazy[top::2, left::2], clear[top::2, left::2], thumbnail]


def _worth(hazy: np.ndarray, clear: np.ndarray) -> float:
    """The chance that a drawn pair is used: higher for thick haze, and for a large photo."""
    error = cv2.norm(hazy, clear, cv2.NORM_L2SQR) / hazy.size / 255**2
    return float(np.clip(error / 0.06, 0.2, 1) * np.clip(max(hazy.shape) / 1600, 0.5, 1))
