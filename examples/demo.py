"""The whole path: export RRA-Net, dehaze a 1600x1200 frame, save a picture and time it.

python examples/demo.py [PHOTO]
"""

import sys
from pathlib import Path

import cv2

from dehaze_export import export
from dehaze_sdk import DehazeEngine, bundled
from dehaze_sdk.backends.cuda import gpu_count
from dehaze_sdk.benchmark import benchmark
from dehaze_sdk.cli.tables import print_benchmark
from dehaze_sdk.media.photos import read_rgb

folder = Path("demo-output")
hazy = read_rgb(Path(sys.argv[1]) if sys.argv[1:] else bundled.SAMPLE)
hazy = cv2.resize(
    cv2.cvtColor(hazy, cv2.COLOR_RGB2BGR), (1600, 1200), interpolation=cv2.INTER_CUBIC
)
files = export("rranet", output_dir=folder, say=print).files
with DehazeEngine(files["plan" if "plan" in files and gpu_count() else "onnx"]) as engine:
    cv2.imwrite(str(folder / "before-after.jpg"), cv2.hconcat([hazy, engine.run(hazy)]))
    print_benchmark(benchmark(engine, "1600x1200"))
print(f"Wrote {folder / 'before-after.jpg'}")
