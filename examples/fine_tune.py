"""From your own pairs to a plan (or to ONNX, where TensorRT is not installed).

python examples/fine_tune.py PAIRS HELD_OUT_PAIRS MINUTES
"""

import sys

from dehaze_export import export
from dehaze_export.training.loop import TrainOptions, train
from dehaze_sdk import DehazeEngine
from dehaze_sdk.evaluate import evaluate

pairs, held_out, minutes = sys.argv[1:]
options = TrainOptions(weights="bundled", validation=[held_out], minutes=float(minutes))
weights = train("rranet-lite", [pairs], "runs/mine", options)
files = export(weights=weights, output_dir="runs/mine", say=print).files
for model in ("rranet-lite", files["onnx"]):
    with DehazeEngine(model) as engine:
        print(model, evaluate(engine, held_out).means())
