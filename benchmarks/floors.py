"""The least time that each network can take on each Orin: a calculation, not a measurement."""

from dehaze_sdk.artefact import Artefact
from dehaze_sdk.spec import Size

# Dense FP16 tensor TFLOP/s, and memory GB/s.
BOARDS = {"Orin Nano Super": (17, 102), "Orin NX 16 GB": (15, 102), "AGX Orin 64 GB": (43, 205)}


def least_gb(model: str, size: Size) -> float:
    """Bytes that must cross memory in FP16 with perfect fusion between global means.

    The frame goes in and out at 3 bytes a pixel. Each global mean makes the tensor that it gates
    be written once and read once; for RRA-Net's blocks, the residual stream with it.
    """
    if model == "rranet-lite":
        elements = 0.0
    elif model == "rranet":
        elements = 6 * 2 * 64 / 4 + 16
    else:
        depth = {"t": 1, "s": 2, "b": 4, "l": 8}[model[-1]]
        elements = 2 * depth * (24 + 48 / 4 + 96 / 16) + 2 * (24 + 48 / 4)
    return (6 + 2 * 2 * elements) * size[0] * size[1] / 1e9


def main() -> None:
    size = (1600, 1200)
    print("| | GMAC | GB |", " | ".join(BOARDS), "|\n|---" + "|---:" * (2 + len(BOARDS)) + "|")
    for model in ("rranet-lite", "rranet", "mixdehazenet-t"):
        gmacs, gb = Artefact.open(model).spec.gmacs(*size), least_gb(model, size)
        floors = (max(2 * gmacs / tflops, 1000 * gb / rate) for tflops, rate in BOARDS.values())
        print(
            f"| `{model}` | {gmacs:.1f} | {gb:.2f} |",
            " | ".join(f"{ms:.2g} ms" for ms in floors),
            "|",
        )


if __name__ == "__main__":
    main()
