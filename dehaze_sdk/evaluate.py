"""Scoring an engine on folders of pairs."""

import csv
import io
import json
import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import cv2
import numpy as np

from dehaze_sdk.concurrency import ordered_map, photo_workers
from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.files import PathLike, write_atomic
from dehaze_sdk.media import photos
from dehaze_sdk.metrics import PROTOCOL, psnr, ssim
from dehaze_sdk.pairs import Pair, find_sets
from dehaze_sdk.progress import progress_bar

_TILE = (400, 300)
_SHEET_ROWS = 24
_METRICS = ("psnr", "ssim", "input_psnr", "input_ssim")


@dataclass(frozen=True)
class Score:
    set: str
    image: str
    psnr: float
    ssim: float
    input_psnr: float
    input_ssim: float


@dataclass(frozen=True)
class Evaluation:
    engine: str
    scores: list[Score]
    sheet: np.ndarray  # RGB rows of input, result and truth, for up to 24 photos

    def means(self) -> dict[str, dict[str, float]]:
        means = {}
        for name in dict.fromkeys(score.set for score in self.scores):
            rows = [asdict(score) for score in self.scores if score.set == name]
            columns = {key: [r[key] for r in rows if not math.isnan(r[key])] for key in _METRICS}
            means[name] = {"images": len(rows)} | {
                key: float(np.mean(values)) if values else math.nan
                for key, values in columns.items()
            }
        return means

    def save_json(self, path: PathLike) -> None:
        images = [asdict(score) for score in self.scores]
        content = {
            "engine": self.engine,
            "protocol": PROTOCOL,
            "sets": self.means(),
            "images": images,
        }
        strict = json.loads(json.dumps(content), parse_constant=lambda _: None)  # NaN to null
        write_atomic(Path(path), json.dumps(strict, indent=1).encode())

    def save_csv(self, path: PathLike) -> None:
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(field.name for field in fields(Score))
        for score in self.scores:
            numbers = (f"{getattr(score, key):.4f}" for key in _METRICS)
            writer.writerow([_as_text(score.set), _as_text(score.image), *numbers])
        write_atomic(Path(path), text.getvalue().encode("utf-8-sig", "replace"))

    def save_sheet(self, path: PathLike) -> None:
        photos.write(photos.Photo(self.sheet), Path(path))


def _as_text(name: str) -> str:
    """A spreadsheet would run a file name that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def evaluate(engine: DehazeEngine, folder: PathLike) -> Evaluation:
    """Score every set below `folder`. A photo in a set with no hazy ones is its own truth."""
    root = Path(folder)
    work = [(home, pair) for home, pairs in find_sets(root).items() for pair in pairs]
    shown = {work[i][1] for i in np.linspace(0, len(work) - 1, _SHEET_ROWS).astype(int)}

    def score(item: tuple[Path, Pair]) -> tuple[Score, np.ndarray | None]:
        home, pair = item
        name = home.relative_to(root).as_posix() if home != root else root.resolve().name
        below_hazy = "/".join(pair.hazy.relative_to(home).parts[1:])
        hazy, truth = pair.read()
        result = engine.run(hazy, color="rgb")
        numbers = (metric(image, truth) for image in (result, hazy) for metric in (psnr, ssim))
        found = Score(name, below_hazy or pair.hazy.name, *numbers)
        return found, _sheet_row(found, hazy, result, truth) if pair in shown else None

    with progress_bar() as bar:
        results = ordered_map(score, work, photo_workers())
        done = list(bar.track(results, len(work), description="Scoring"))
    rows = [row for _, row in done if row is not None]
    return Evaluation(repr(engine), [found for found, _ in done], np.vstack(rows))


def _sheet_row(score: Score, *images: np.ndarray) -> np.ndarray:
    captions = (f"input {score.input_psnr:.1f} dB", f"result {score.psnr:.1f} dB", "truth")
    tiles = []
    for image, caption in zip(images, captions, strict=True):
        scale = min(_TILE[0] / image.shape[1], _TILE[1] / image.shape[0])
        width, height = (max(1, int(side * scale)) for side in image.shape[1::-1])
        tile = np.zeros((_TILE[1] + 22, _TILE[0], 3), np.uint8)
        tile[22 : 22 + height, :width] = cv2.resize(
            image, (width, height), interpolation=cv2.INTER_AREA
        )
        cv2.putText(
            tile, caption, (4, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA
        )
        tiles.append(tile)
    return np.hstack(tiles)
