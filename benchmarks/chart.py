"""The docs' chart: images a second for each generator, ours beside the baselines."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.results import Machine

COLOURS = {"ours": "#0072b2", "compiled": "#e69f00", "eager": "#999999"}
LABELS = {"ours": "stylegan-fast", "compiled": "torch.compile", "eager": "eager PyTorch"}


def draw_chart(machines: Sequence[Machine], path: Path) -> bool:
    """Returns whether there was anything to draw."""
    panels = [(m, [r for r in m.newest_rows() if r.table == "Generators" and r.ratio(["eager"])]) for m in machines]
    panels = [(machine, rows) for machine, rows in panels if rows]
    if not panels:
        return False
    heights = [1 + 0.7 * len(rows) for _, rows in panels]
    figure = Figure((9, sum(heights) + 0.3), layout="constrained")
    handles = {}
    for axes, (machine, rows) in zip(
        figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0], panels, strict=True
    ):
        for at, row in enumerate(rows):
            routes = [name for name in COLOURS if name in row.routes]
            for place, name in enumerate(routes):
                seconds, offset = row.routes[name].seconds, 0.27 * (place - (len(routes) - 1) / 2)
                bar = axes.barh(at + offset, row.routes["eager"].seconds / seconds, 0.25, color=COLOURS[name])
                axes.bar_label(bar, [f"{1 / seconds:,.{2 if seconds > 0.01 else 0}f} images/s"], padding=3, fontsize=9)
                handles[LABELS[name]] = bar
        axes.set_yticks(range(len(rows)), [row.case for row in rows])
        axes.set(title=machine.info["device"], xlabel="times the speed of eager PyTorch")
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
    return True
