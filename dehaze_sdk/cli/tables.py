"""Results as text."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dehaze_sdk.evaluate import Evaluation
from dehaze_sdk.metrics import PROTOCOL


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))  # a file name is never markup
    console = Console()
    Console(width=None if console.is_terminal else 200).print(table)


def print_machine(machine: dict[str, Any]) -> None:
    gpus = ", ".join(machine["gpus"]) or "no GPU"
    print(f"Machine: {machine['cpu']}, {machine['cores']} cores, {gpus}, {machine['system']}")
    if board := [f"{k} {machine[k]}" for k in ("power_mode", "gpu_mhz", "cpu_mhz") if k in machine]:
        print(f"Board: {', '.join(board)}")
    print("Versions: " + ", ".join(f"{name} {v}" for name, v in machine["versions"].items()))


def print_benchmark(result: dict[str, Any]) -> None:
    size, network_size = ("{}x{}".format(*result[key]) for key in ("size", "network_size"))
    where = f"{result['backend']}, {result['device']}, {result['precision']}"
    cost = (f"{result['parameters'] / 1e6:.2f}", f"{result['gmacs']:.1f}")
    rows = [
        [
            label,
            f"{timing['fps']:.1f}",
            *(f"{timing[key]:.2f}" for key in ("median_ms", "p95_ms", "p99_ms")),
            *cost,
            shape,
            where,
        ]
        for label, timing, shape in (
            (f"{result['model']}, whole call", result["whole_call"], size),
            (f"{result['model']}, device only", result["device_only"], network_size),
        )
    ]
    rows += [
        [
            f"{paper['model']}, as published",
            f"{1000 / paper['latency_ms']:.2f}",
            f"{paper['latency_ms']:.2f}",
            *("", "", str(paper["parameters_m"]), str(paper["gmacs"] or "")),
            *(paper["size"], paper["hardware"]),
        ]
        for paper in result["published"]
    ]
    print_table(("", "FPS", "ms", "p95", "p99", "M params", "GMAC", "size", "on"), rows)
    gpu = f", GPU {mb:.0f} MB in use" if (mb := result.get("gpu_memory_in_use_mb")) else ""
    print(
        f"Median of {result['whole_call']['runs']} runs after warm-up. "
        f"Weights: {result['weights']}. Peak memory {result['peak_memory_mb']:.0f} MB{gpu}."
    )
    print_machine(result["machine"])


def print_evaluation(evaluation: Evaluation) -> None:
    print_table(
        ("set", "images", "PSNR", "SSIM", "input PSNR", "input SSIM"),
        [
            [
                name,
                str(mean["images"]),
                *(f"{mean['psnr']:.2f}", f"{mean['ssim']:.3f}"),
                *(f"{mean['input_psnr']:.2f}", f"{mean['input_ssim']:.3f}"),
            ]
            for name, mean in evaluation.means().items()
        ],
    )
    print(PROTOCOL)
