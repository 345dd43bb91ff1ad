"""A frozen DETR's accuracy on foggy roads, with and without each model in front of it."""

import contextlib
import csv
import io
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import DetrForObjectDetection

from benchmarks import common
from dehaze_sdk import DehazeEngine, bundled
from dehaze_sdk.media.photos import read_rgb


def detect(detector: Any, rgb: np.ndarray) -> list[dict[str, Any]]:
    """DETR's own preparation: a short side of 800, a long one of at most 1333."""
    height, width = rgb.shape[:2]
    scale = min(800 / min(height, width), 1333 / max(height, width))
    resized = cv2.resize(
        rgb,
        None,
        fx=scale,
        fy=scale,
        interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR,
    )
    pixels = (resized / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.inference_mode():
        found = detector(pixel_values=torch.tensor(pixels).float().permute(2, 0, 1)[None])
    scores, labels = found.logits[0].softmax(-1)[:, :-1].max(-1)
    boxes = found.pred_boxes[0] * torch.tensor([width, height] * 2)
    boxes[:, :2] -= boxes[:, 2:] / 2
    return [
        {"category_id": label, "bbox": box, "score": score}
        for label, box, score in zip(labels.tolist(), boxes.tolist(), scores.tolist(), strict=True)
    ]


def read_truth(folder: Path, labels: dict[str, int]) -> tuple[list[str], COCO]:
    with (folder / "boxes.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    names, boxes = sorted({row["file"] for row in rows}), []
    for number, row in enumerate(rows, 1):
        left, top, right, bottom = (float(row[key]) for key in ("xmin", "ymin", "xmax", "ymax"))
        size = [right - left, bottom - top]
        place = {"image_id": names.index(row["file"]), "category_id": labels[row["label"]]}
        boxes.append(
            {
                "id": number,
                "bbox": [left, top, *size],
                "area": size[0] * size[1],
                "iscrowd": 0,
                **place,
            }
        )
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(len(names))],
        "categories": [{"id": labels[label]} for label in {row["label"] for row in rows}],
        "annotations": boxes,
    }
    truth.createIndex()
    return names, truth


def main() -> None:
    parser = common.parser("detector", __doc__)
    parser.add_argument(
        "folder", type=Path, help="photos, and boxes.csv: file,label,xmin,ymin,xmax,ymax"
    )
    rows = ("untouched input", *bundled.MODELS)
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    args = parser.parse_args()
    results = common.Results(args.json)
    detector = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    names, truth = read_truth(args.folder, detector.config.label2id)
    for row in args.rows:
        run: Any = DehazeEngine(row, color="rgb").run if row in bundled.MODELS else np.copy
        found = [
            box | {"image_id": number}
            for number, name in enumerate(names)
            for box in detect(detector, run(read_rgb(args.folder / name)))
        ]
        with contextlib.redirect_stdout(io.StringIO()):
            scorer = COCOeval(truth, truth.loadRes(found), "bbox")
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
        results.add(
            row=row, photos=len(names), map=float(scorer.stats[0]), map50=float(scorer.stats[1])
        )


if __name__ == "__main__":
    main()
