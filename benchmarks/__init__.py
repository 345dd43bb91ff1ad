"""Run from the checkout's root: `python -m benchmarks.NAME --help`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "export"))  # so that no install is needed
