import itertools
import json
import statistics
import subprocess
import sys

import pytest
import torch

from benchmarks import meters
from benchmarks.results import load_machines
from tests.support import ROOT

CASES = """
import pytest
from benchmarks import meters
from benchmarks.cases import Case, Route

meters.copy_bandwidth, meters.product_rate = lambda: 1.0, lambda dtype: 1.0  # slow to measure
meters.wall_timer = lambda run: lambda: 0.25

@pytest.mark.parametrize("route", ["ours", "wrong", "nan", pytest.param("compiled", marks=pytest.mark.compiled)])
def test_case(measure, route):
    error = {"wrong": 1.0, "nan": float("nan")}.get(route, 0.0)
    measure(Case("Table", "Case"), Route(lambda: error, lambda result: result, items=5))
"""


def test_only_routes_that_pass_their_check_are_recorded(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # pytest-benchmark would turn itself off
    (tmp_path / "test_cases.py").write_text(CASES)
    output = tmp_path / "results.json"
    options = ["-c", ROOT / "pyproject.toml", "-p", "benchmarks.conftest", f"--benchmark-json={output}"]
    result = subprocess.run([sys.executable, "-m", "pytest", *options, tmp_path], cwd=ROOT, capture_output=True)
    assert b"2 failed, 1 passed" in result.stdout, result.stdout + result.stderr
    (machine,) = load_machines([output])
    (row,) = machine.rows
    assert {name: timing.seconds for name, timing in row.routes.items()} == {"ours": 0.05}
    assert "torch" in machine.info["versions"]
    assert "node" not in json.loads(output.read_text())["machine_info"]


def test_rivals_share_a_drift():
    clock = itertools.count(1000)
    rivals = [meters.Rival(lambda cost=cost: cost * next(clock), rounds, [0.0]) for cost, rounds in ((1, 90), (2, 7))]
    meters.take_turns(rivals)
    assert [len(rival.seconds) for rival in rivals] == [90, meters.TURNS]
    assert statistics.median(rivals[1].seconds) / statistics.median(rivals[0].seconds) == pytest.approx(2, rel=0.01)


def test_peak_memory_is_the_most_held_at_once():
    def run():
        kept = torch.ones(2**20, device=meters.DEVICE)
        for _ in range(3):
            torch.ones_like(kept)

    assert meters.peak_bytes(run) == 2 * 4 * 2**20
