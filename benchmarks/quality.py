"""Scores of the bundled models and the dark channel prior, and what INT8 costs."""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from benchmarks import common
from benchmarks.dark_channel import dark_channel_prior
from dehaze_sdk import DehazeEngine, bundled
from dehaze_sdk.metrics import psnr, ssim
from dehaze_sdk.pairs import find_sets
from dehaze_sdk.probes import Run


def main() -> None:
    parser = common.parser("quality", __doc__)
    parser.add_argument("folder", type=Path, help="holds one folder for each set")
    parser.add_argument("--models", nargs="+", default=bundled.MODELS)
    args = parser.parse_args()
    results = common.Results(args.json)
    runs: dict[str, Run] = {"untouched input": np.copy, "dark channel prior": dark_channel_prior}
    runs |= {model: DehazeEngine(model).run for model in args.models}
    exact = {}
    for model in args.models:
        if quantised := bundled.int8_onnx(model):  # without VNNI, it is run in floating point
            runs[f"{model}, int8"] = DehazeEngine(quantised).run
            exact[f"{model}, int8"] = DehazeEngine(model, precision="fp32").run
    for home, pairs in find_sets(args.folder).items():
        images = [
            [cv2.cvtColor(image, cv2.COLOR_RGB2BGR) for image in pair.read()] for pair in pairs
        ]
        for name, run in runs.items():
            scores = defaultdict(list)
            for hazy, truth in images:
                result = run(hazy)
                scores["psnr"].append(psnr(result, truth))
                scores["ssim"].append(ssim(result, truth))
                if name in exact:
                    reference = exact[name](hazy)
                    scores["fp32_psnr"].append(psnr(reference, truth))
                    scores["least_db_from_fp32"].append(psnr(result, reference))
                if home.name.endswith("native"):
                    half = [
                        cv2.resize(im, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
                        for im in (hazy, truth)
                    ]
                    scores["half_size_psnr"].append(psnr(run(half[0]), half[1]))
            summary = {
                k: float(min(v) if k.startswith("least") else np.mean(v)) for k, v in scores.items()
            }
            results.add(set=home.name, row=name, **summary)


if __name__ == "__main__":
    main()
