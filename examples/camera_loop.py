"""An OpenCV loop with a dehazer in it.

python examples/camera_loop.py CAMERA_INDEX|VIDEO LAST_FRAME.jpg
"""

import sys

import cv2

from dehaze_sdk import DehazeEngine
from dehaze_sdk.media import Steady

source, snapshot = sys.argv[1:]
camera = cv2.VideoCapture(int(source) if source.isdigit() else source)
if not camera.isOpened():
    sys.exit("The camera or video does not open.")
steady = Steady()
with DehazeEngine("rranet-lite") as engine:
    while (frame := camera.read()[1]) is not None:
        clear = steady(frame, engine.run(frame))
        cv2.imwrite(snapshot, clear)  # your application goes here
camera.release()
