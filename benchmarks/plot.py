"""Draw docs/quality-speed.png from the saved results of cpu, breadth and quality."""

import json
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.common import RESULTS

SETS = ("nh-haze-2020", "nh-haze-2021", "o-haze", "sots-outdoor")


def rows(name: str) -> list[dict[str, Any]]:
    return json.loads((RESULTS / f"{name}.json").read_text())["rows"]


def main() -> None:
    def score(name: str) -> float:
        return float(
            np.mean([r["psnr"] for r in rows("quality") if r["row"] == name and r["set"] in SETS])
        )

    timed = [r for r in rows("cpu") if r.get("size") == "1600x1200" and r["weights"] == "bundled"]
    ours = {r["model"]: r["run"] for r in rows("breadth") if r.get("size") == "1600x1200"}
    figure, axes = plt.subplots(figsize=(8, 4.2), layout="constrained")
    for model, ms in ours.items():
        axes.plot(1000 / ms, score(model), "o", color="tab:blue", markersize=9)
        place: dict[str, Any] = {"xytext": (0, -18), "textcoords": "offset points", "ha": "center"}
        axes.annotate(model, (1000 / ms, score(model)), color="tab:blue", **place)
        for eager in (r for r in timed if (r["model"], r["row"]) == (model, "PyTorch eager")):
            axes.hlines(score(model), 1000 / eager["ms"], 1000 / ms, "lightgrey", zorder=0)
    markers = {
        "plain export, OpenVINO": "s",
        "plain export, ONNX Runtime": "^",
        "PyTorch eager": "x",
    }
    for name, marker in markers.items():
        peers = [r for r in timed if r["row"] == name]
        speeds, scores = [1000 / r["ms"] for r in peers], [score(r["model"]) for r in peers]
        axes.plot(speeds, scores, marker, color="grey", label=f"same weights, {name}")
    prior = next(r for r in timed if r["row"] == "dark channel prior")
    axes.plot(1000 / prior["ms"], score(prior["row"]), "D", color="tab:orange", label=prior["row"])
    axes.axhline(
        score("untouched input"), color="lightgrey", linestyle="--", label="untouched input"
    )
    axes.set(xscale="log", xlim=(0.1, 1500), xlabel="frames a second at 1600x1200, two CPU cores")
    axes.set(ylabel="mean PSNR of four hazy sets (dB)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(loc="center left", frameon=False)
    figure.savefig(RESULTS.parents[1] / "docs" / "quality-speed.png", dpi=100)


if __name__ == "__main__":
    main()
