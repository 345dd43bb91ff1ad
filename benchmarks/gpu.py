"""The GPU tests, then every model on every GPU backend against PyTorch. `--rehearse` uses the CPU.

All builds start at once, each in its own process. Timing then runs one row at a time, again each in
its own process, so a row that fails or hangs loses no other.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import common
from dehaze_sdk.backends import cuda
from dehaze_sdk.concurrency import cores
from dehaze_sdk.installs import installed
from dehaze_sdk.plans import library

CASES = (
    "rranet:1600x1200",
    "mixdehazenet-s:1600x1200",
    "mixdehazenet-s:256x256",
    "rranet-lite:1600x1200",
)
ROOT = Path(__file__).parents[1]


def _python(arguments: list[str], deadline: float, **variables: str) -> tuple[bool, str]:
    """Return whether it succeeded, and its last line."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", *arguments],
            cwd=ROOT,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=max(0.1, deadline - time.monotonic()),
            check=False,
        )
    except subprocess.TimeoutExpired:
        return False, "out of time; raise --minutes"
    printed = done.stderr if done.returncode and arguments[0] != "pytest" else done.stdout
    return not done.returncode, (printed.strip().splitlines() or [f"exit {done.returncode}"])[-1]


def _job(deadline: float, **request: Any) -> dict[str, Any]:
    succeeded, line = _python(["benchmarks.gpu_rows", json.dumps(request)], deadline)
    return json.loads(line) if succeeded else {"error": line}


def _backends(rehearse: bool) -> list[str]:
    present = {
        "aoti": True,
        "tensorrt": library.available() and not rehearse,
        "onnxruntime": installed("onnxruntime" if rehearse else "onnxruntime-gpu"),
    }
    return [name for name, found in present.items() if found]


def main() -> int:
    parser = common.parser("gpu", __doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="MODEL:WxH")
    parser.add_argument("--rehearse", action="store_true", help="the same steps on the CPU")
    parser.add_argument(
        "--minutes", type=float, default=7.8, help="rows left after this are marked so"
    )
    args = parser.parse_args()
    if not (args.rehearse or cuda.gpu_count()):
        parser.error("there is no CUDA device; add --rehearse to try the steps on the CPU")
    start = time.monotonic()
    builds_end, rows_end, end = (start + share * 60 * args.minutes for share in (0.6, 0.9, 1))
    results, backends = common.Results(args.json), _backends(args.rehearse)
    cases = [dict(zip(("model", "size"), case.split(":"), strict=True)) for case in args.cases]
    with tempfile.TemporaryDirectory() as scratch:
        shared = {"device": "cpu" if args.rehearse else "cuda", "folder": scratch}
        builds = [(case, row) for case in cases for row in (*backends, "torch.compile")]
        with ThreadPoolExecutor(max(2, cores() // 2)) as pool:
            built = pool.map(
                lambda b: _job(builds_end, action="build", row=b[1], **b[0], **shared), builds
            )
            for (case, row), outcome in zip(builds, built, strict=True):
                results.add(**case, row=f"build {row}", **outcome)
        ceilings = _job(rows_end, action="ceilings", **shared)
        results.add(row="ceilings", device=shared["device"], **ceilings)
        for rows in (["torch.compile", *backends], ["eager fp16", "eager fp32"]):
            for case in cases:
                profile = args.json.absolute().with_suffix(f".{case['model']}-{case['size']}.txt")
                for row in rows:
                    outcome = _job(
                        rows_end, action="time", row=row, profile=str(profile), **case, **shared
                    )
                    results.add(
                        **case, row=row, **outcome, **_ratios(outcome, case, ceilings, results)
                    )
        package = str(Path(scratch) / "rranet-1600x1200" / "aoti" / "rranet.pt2")
        passed, line = _python(
            ["pytest", "-q", "-m", "gpu", "tests/gpu"], end, DEHAZE_TEST_PT2=package
        )
        results.add(row="GPU tests", **{"summary" if passed else "error": line})
    return int(any("error" in row for row in results.rows))


def _ratios(
    outcome: dict[str, Any], case: dict[str, str], ceilings: dict[str, Any], results: common.Results
) -> dict[str, float]:
    if "error" in outcome or "error" in ceilings:
        return {}
    floor = 1000 * max(
        outcome["gmacs"] / ceilings["gmac_per_s"], outcome["least_gb"] / ceilings["gb_per_s"]
    )
    ratios = {"floor_ms": floor, "times_floor": outcome["device_ms"] / floor}
    for row in results.rows:
        if row["row"] == "torch.compile" and case.items() <= row.items() and "device_ms" in row:
            ratios["faster_than_compile"] = row["device_ms"] / outcome["device_ms"]
    return ratios


if __name__ == "__main__":
    raise SystemExit(main())
