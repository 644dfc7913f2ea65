"""Speed measurements: `python -m benchmarks` takes them and `python -m benchmarks.report` draws the docs."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
