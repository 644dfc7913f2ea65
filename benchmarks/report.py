"""Draws the tables and the chart of docs/performance.md from saved results."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import RESULTS, ROOT
from benchmarks.results import Machine, Row, Timing, load_machines
from benchmarks.targets import TARGETS

PAGE = ROOT / "docs" / "performance.md"
CHART = "performance.png"
START, END = "<!-- results: drawn by `python -m benchmarks.report` -->", "<!-- end of results -->"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{number(seconds * scale)} {unit}"


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def table(rows: Sequence[dict[str, str]]) -> str:
    """A column for each key that some row fills."""
    columns = [name for name in dict.fromkeys(name for row in rows for name in row) if any(r.get(name) for r in rows)]
    lines = [columns, ["---"] * len(columns), *([row.get(name, "") for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def share_of_limit(timing: Timing | None) -> str:
    if timing is None or not timing.info.get("limit"):
        return ""
    return f"{timing.info['limit'] / (timing.seconds * timing.info['items']):.0%}"


def target_rows(machine: Machine | None, device_type: str) -> list[dict[str, str]]:
    rows = []
    for target in (target for target in TARGETS if target.device_type == device_type):
        ratio = None if machine is None else machine.ratio(target.table, target.case, target.baselines, target.memory)
        baseline = " or ".join(target.baselines)
        timed = [] if machine is None or target.memory else machine.newest_rows()
        own = next((row.ours for row in timed if (row.table, row.case) == (target.table, target.case)), None)
        rows.append(
            {
                "Case": target.case if target.table == "Generators" else f"{target.table}: {target.case}",
                "Against": f"{baseline}'s peak memory" if target.memory else baseline,
                "Goal": f"{target.ratio:g}x",
                "Measured": "not measured" if ratio is None else f"{number(ratio)}x",
                "Met": "" if ratio is None else "yes" if ratio >= target.ratio else "**no**",
                "Of limit": share_of_limit(own),
            }
        )
    return rows


def case_row(machine: Machine, row: Row, routes: Iterable[str]) -> dict[str, str]:
    ours = row.ours
    assert ours is not None
    call = ours.seconds * ours.info["items"]

    def recorded(timing: Timing | None, key: str, show: Callable[[Any], str]) -> str:
        return show(timing.info[key]) if timing is not None and timing.info.get(key) else ""

    def against(baseline: str) -> str:
        ratio = machine.ratio(row.table, row.case, (baseline,))
        return "" if ratio is None else f"{number(ratio)}x"

    return {
        "Case": row.case,
        **{name: duration(row.routes[name].seconds) if name in row.routes else "" for name in routes},
        "vs eager": against("eager"),
        "vs compiled": against("compiled"),
        "GB/s": recorded(ours, "traffic", lambda traffic: number(traffic / call / 1e9)),
        "TFLOP/s": recorded(ours, "flops", lambda flops: number(flops / call / 1e12)),
        "Of limit": share_of_limit(ours),
        "Peak MB": recorded(ours, "peak_bytes", lambda size: number(size / 1e6)),
        "Eager's": recorded(row.routes.get("eager"), "peak_bytes", lambda size: number(size / 1e6)),
        "Error": recorded(ours, "error", lambda error: f"{error:.0e}"),
        "Spread": "" if ours.spread is None else f"{ours.spread:.0%}",
    }


def machine_section(machine: Machine) -> list[str]:
    info, rows = machine.info, machine.newest_rows()
    versions = ", ".join(f"{name} {version}" for name, version in info["versions"].items())
    parts = [
        f"### {info['device']}",
        f"- Software: Python {info['python_version']}, {versions}.\n"
        f"- Measured ceilings: copy {number(info['copy_bandwidth'] / 1e9)} GB/s, "
        f"products {number(info['product_rate'] / 1e12)} TFLOP/s.\n"
        f"- Raw results: {', '.join(machine.runs)}.",
        table(target_rows(machine, info["device_type"])),
    ]
    for title in dict.fromkeys(row.table for row in rows):
        own = [row for row in rows if row.table == title]
        routes = dict.fromkeys(name for row in sorted(own, key=lambda row: -len(row.routes)) for name in row.routes)
        parts += [f"#### {title}", table([case_row(machine, row, routes) for row in own])]
    return parts


def markdown(machines: Sequence[Machine]) -> str:
    parts = [part for machine in machines for part in machine_section(machine)]
    for device_type, name in (("cuda", "GPU"), ("cpu", "CPU")):
        if all(machine.info["device_type"] != device_type for machine in machines):
            parts += [f"### {name}: not measured", "These are goals only.", table(target_rows(None, device_type))]
    return "\n\n".join(parts)


def update_page(page: Path, machines: Sequence[Machine]) -> None:
    from benchmarks.chart import draw_chart  # printing the tables needs no matplotlib

    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"error: {page} lacks the lines {START} and {END}")
    chart = [f"![Speed against the baselines]({CHART})"] if draw_chart(machines, page.with_name(CHART)) else []
    page.write_text("\n\n".join([before + START, *chart, markdown(machines), END + after]), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="by default, all of benchmarks/results/")
    parser.add_argument("--print", action="store_true", help="print the tables, and leave the docs alone")
    options = parser.parse_args()
    machines = load_machines(options.files or RESULTS.glob("*.json"))
    if options.print:
        print("\n\n".join(part for machine in machines for part in machine_section(machine)))
    else:
        update_page(PAGE, machines)


if __name__ == "__main__":
    main()
