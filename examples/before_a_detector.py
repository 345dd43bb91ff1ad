"""Dehaze a photo, then detect in it. Measure on your own data first: see docs/model-card.md.

python examples/before_a_detector.py PHOTO [DETECTOR]   (needs transformers, timm and torchvision)
"""

import sys

from PIL import Image
from transformers import pipeline

from dehaze_sdk import DehazeEngine

detect = pipeline(
    "object-detection", model=sys.argv[2] if sys.argv[2:] else "facebook/detr-resnet-50"
)
with DehazeEngine("rranet-lite") as engine:
    clear = engine.run(Image.open(sys.argv[1]))
for found in detect(clear, threshold=0.7):
    print(f"{found['label']} {found['score']:.2f} {found['box']}")
