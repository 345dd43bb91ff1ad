"""For maintainers: put a trained checkpoint, and the files made from it, into the package.

python -m dehaze_export.bundle runs/rranet/rranet.safetensors TRAINING_FOLDER... [--int8]
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx

from dehaze_export import checkpoints, export
from dehaze_export.formats import int8
from dehaze_export.models import Network
from dehaze_export.training import recipes
from dehaze_export.training.batches import Batches
from dehaze_sdk import bundled
from dehaze_sdk.files import write_atomic
from dehaze_sdk.pairs import find_pairs


def bundle(checkpoint: Path, data: list[Path], *, with_int8: bool) -> None:
    """If any file fails verification, the package keeps the files that it had."""
    network = checkpoints.load(checkpoint)
    before = {path: path.read_bytes() for path in bundled.ASSETS.glob(f"{network.name}*")}
    try:
        _write(network, data, with_int8=with_int8)
    except BaseException:
        for path, content in before.items():
            write_atomic(path, content)
        raise


def _write(network: Network, data: list[Path], *, with_int8: bool) -> None:
    name = network.name
    checkpoints.save(network, bundled.checkpoint(name), half=True)
    path = export(name, formats=["onnx"], output_dir=bundled.ASSETS, say=print).files["onnx"]
    # Calibrate on what training saw: real haze, synthetic haze and clear frames.
    last = recipes.get("default", name)[-1]
    stage = replace(last, batch=96, patch=(320, 240), tiles=1, whole_frame=True, sparse=False)
    hazy, _ = Batches(find_pairs(data), stage, [0])[0]
    frames = hazy.flip(1).permute(0, 2, 3, 1).contiguous().numpy()
    found = int8.calibrate(onnx.load(path), frames)
    write_atomic(bundled.ranges(name), int8.ranges_to_json(found).encode())
    twin = bundled.ASSETS / f"{name}-int8.onnx"
    twin.unlink(missing_ok=True)
    if with_int8:
        with tempfile.TemporaryDirectory() as scratch:
            result = export(name, formats=["onnx"], precision="int8", output_dir=scratch, say=print)
            write_atomic(twin, result.files["onnx"].read_bytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--int8", action="store_true", help="bundle an INT8 file too")
    arguments = parser.parse_args()
    bundle(arguments.checkpoint, arguments.data, with_int8=arguments.int8)
