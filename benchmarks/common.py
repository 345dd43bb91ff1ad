"""Saving results, and loading the weights that every row of a comparison shares."""

import argparse
import json
from pathlib import Path
from typing import Any

from dehaze_sdk import bundled, machine
from dehaze_sdk.files import write_atomic

RESULTS = Path(__file__).parent / "results"


def parser(name: str, description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=description)
    made.add_argument("--json", type=Path, default=RESULTS / f"{name}.json", help="where to save")
    return made


def weights_for(model: str) -> dict[str, Any]:
    """Export options: the bundled weights, or seeded random ones where there are none."""
    return {"random_weights": model not in bundled.MODELS}


class Results:
    """Prints and saves each row as it comes, so that a later failure loses nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[dict[str, Any]] = []
        self._machine = json.dumps(machine.describe())

    def add(self, **row: Any) -> None:
        row = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in row.items()}
        self.rows.append(row)
        print("  ".join(f"{key}={value}" for key, value in row.items()), flush=True)
        rows = ",\n".join(map(json.dumps, self.rows))
        write_atomic(self.path, f'{{"machine": {self._machine},\n"rows": [\n{rows}\n]}}\n'.encode())
