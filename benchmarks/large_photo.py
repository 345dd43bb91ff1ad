"""A large photo dehazed at the working size, against the same photo run whole."""

import tempfile
from pathlib import Path

import cv2

from benchmarks import common
from dehaze_export import export
from dehaze_sdk import DehazeEngine
from dehaze_sdk.media.photos import read_rgb
from dehaze_sdk.metrics import psnr
from dehaze_sdk.spec import parse_size


def main() -> None:
    parser = common.parser("large_photo", __doc__)
    parser.add_argument("photo", type=Path, help="a hazy photo; it is mirrored out to the size")
    parser.add_argument("--size", default="6000x4000", help="running it whole takes up to 15 GB")
    args = parser.parse_args()
    results, (width, height) = common.Results(args.json), parse_size(args.size)
    photo = read_rgb(args.photo)[:height, :width]  # mirroring keeps detail that enlarging would not
    frame = cv2.copyMakeBorder(
        photo, 0, height - len(photo), 0, width - photo.shape[1], cv2.BORDER_REFLECT
    )
    for model in ("rranet", "mixdehazenet-t"):
        with tempfile.TemporaryDirectory() as scratch:
            path = export(model, formats=["onnx"], max_size=args.size, output_dir=scratch).files[
                "onnx"
            ]
            outputs = []
            for artefact in (model, path):
                with DehazeEngine(artefact, color="rgb") as engine:
                    outputs.append(engine.run(frame))
        detail = [float(cv2.Laplacian(image, cv2.CV_32F).std()) for image in outputs]
        results.add(
            model=model,
            size=args.size,
            db_from_whole=psnr(*outputs),
            detail_ratio=detail[0] / detail[1],
        )


if __name__ == "__main__":
    main()
