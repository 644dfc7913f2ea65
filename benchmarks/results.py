"""Reading pytest-benchmark's files. Routes are only ever compared within one file, that is, within one process."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

OURS = ("ours", "split", "cuda", "triton", "reference")  # the library picks the first of these that a case has


class Timing(NamedTuple):
    seconds: float  # the median, for one item
    spread: float | None  # the interquartile range, as a share of the median; None for a single round
    info: dict[str, Any]  # as `measure` recorded it


@dataclasses.dataclass
class Row:
    """One case in one run."""

    table: str
    case: str
    routes: dict[str, Timing] = dataclasses.field(default_factory=dict)

    @property
    def ours(self) -> Timing | None:
        return next((self.routes[name] for name in OURS if name in self.routes), None)

    def ratio(self, baselines: Iterable[str], memory: bool = False) -> float | None:
        """How many times faster, or smaller, ours is than the worst of `baselines`; None unless all were measured."""
        timings = [self.ours, *(self.routes.get(name) for name in baselines)]
        costs = [t.info.get("peak_bytes") if memory else t.seconds for t in timings if t is not None]
        known = [cost for cost in costs if cost]
        return max(known[1:]) / known[0] if len(known) == len(timings) else None


@dataclasses.dataclass
class Machine:
    info: dict[str, Any]  # of its newest run
    runs: list[str] = dataclasses.field(default_factory=list)
    rows: list[Row] = dataclasses.field(default_factory=list)  # oldest run first

    def newest_rows(self) -> list[Row]:
        return list({(row.table, row.case): row for row in self.rows if row.ours}.values())

    def ratio(self, table: str, case: str, baselines: tuple[str, ...], memory: bool = False) -> float | None:
        """From the newest run that measured both sides."""
        ratios = (row.ratio(baselines, memory) for row in reversed(self.rows) if (row.table, row.case) == (table, case))
        return next(filter(None, ratios), None)


def load_machines(paths: Iterable[Path]) -> list[Machine]:
    """GPUs first."""
    machines: dict[str, Machine] = {}
    for path, run in sorted(((p, json.loads(p.read_text())) for p in paths), key=lambda pair: pair[1]["datetime"]):
        info, commit = run["machine_info"], run["commit_info"]
        machine = machines.setdefault(info["device"], Machine(info))
        machine.info = info
        in_git = commit["id"] not in ("unversioned", "unknown")
        version = f", commit {commit['id'][:7]}{' with changes' * commit['dirty']}" if in_git else ""
        machine.runs.append(f"`{path.name}` ({run['datetime'][:10]}{version})")
        rows: dict[tuple[str, str], Row] = {}
        for benchmark in run["benchmarks"]:
            extra, stats = benchmark["extra_info"], benchmark["stats"]
            key, spread = (extra["table"], extra["case"]), stats["iqr"] / stats["median"]
            timing = Timing(stats["median"] / extra["items"], spread if stats["rounds"] > 1 else None, extra)
            rows.setdefault(key, Row(*key)).routes[extra["route"]] = timing
        machine.rows += rows.values()
    return sorted(machines.values(), key=lambda machine: machine.info["device_type"] != "cuda")
