"""What a sweep found, and its forms as a table."""

import csv
import dataclasses
import io
import math
import re
from typing import Any, NamedTuple

from rich.table import Table
from rich.text import Text

from stylegan_fast.errors import printable
from stylegan_fast.metrics import Result
from stylegan_fast.sweeping.finding import Entry


class Row(NamedTuple):
    """One checkpoint. Each metric is in `results` or in `errors`."""

    checkpoint: Entry
    weights: str  # their hash; empty if the file did not load
    results: dict[str, Result]
    errors: dict[str, str]

    @property
    def name(self) -> str:
        return self.checkpoint.name

    @property
    def error(self) -> str:
        """Each cause once, after the metrics that it stopped unless it stopped them all."""
        stopped: dict[str, list[str]] = {}
        for metric, message in self.errors.items():
            stopped.setdefault(message, []).append(metric)
        if len(stopped) == 1 and not self.results:
            return next(iter(stopped))
        return "; ".join(f"{', '.join(metrics)}: {message}" for message, metrics in stopped.items())


@dataclasses.dataclass(frozen=True)
class Sweep:
    metrics: list[str]
    rows: list[Row]
    skipped: dict[str, str]  # files found in folders that hold no generator, and what they hold instead
    measured: int  # the results that this call made; the others were stored already

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row.errors]

    @property
    def caution(self) -> str:
        """To show wherever a checkpoint is called the best."""
        settings, cautions = [result.settings for row in self.rows for result in row.results.values()], []
        if any("lpips" in own for own in settings):
            cautions.append("Path length also favours blurred or alike images, so its best may be a poor model.")
        if len({str(own["image_size"]) for own in settings if "image_size" in own}) > 1:
            cautions.append("Each of these models is measured at its own image size, so scores are not on one scale.")
        return " ".join(cautions)

    def best(self, metric: str) -> Row | None:
        """Lower is better for every metric. Of equals, the first."""
        measured = (row for row in self.rows if metric in row.results)
        return min(measured, key=lambda row: row.results[metric].value, default=None)

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        rows = [
            {
                "checkpoint": row.name,
                "progress": row.checkpoint.progress,
                "weights": row.weights,
                "results": {metric: result.to_dict() for metric, result in row.results.items()},
                "errors": row.errors,
            }
            for row in self.rows
        ]
        best = {metric: row.name for metric in self.metrics if (row := self.best(metric))}
        return {"checkpoints": rows, "best": best, "skipped": self.skipped, "measured": self.measured}

    def to_csv(self) -> str:
        writer = csv.writer(text := io.StringIO())
        columns = [f"{metric}{part}" for metric in self.metrics for part in ("", "_standard_error")]
        writer.writerow(["checkpoint", "progress", *map(_as_text, columns), "error"])
        for row in self.rows:
            found = (row.results.get(metric) for metric in self.metrics)
            numbers = [n for result in found for n in ((result.value, result.standard_error) if result else ("", ""))]
            progress = "" if row.checkpoint.progress is None else f"{row.checkpoint.progress:.15g}"
            writer.writerow([_as_text(row.name), progress, *numbers, _as_text(row.error)])
        return text.getvalue()

    def __rich__(self) -> Table:
        table = Table(
            box=None,
            pad_edge=False,
            caption=f"* best. {self.caution}" if self.caution else "* best",
            caption_justify="left",
        )
        table.add_column("checkpoint", overflow="fold")
        for metric in self.metrics:
            table.add_column(Text(f"{metric}  "), justify="right", overflow="fold")
        best = {metric: self.best(metric) for metric in self.metrics}
        for row in self.rows:
            cells = [
                Text(f"{rounded(row.results.get(metric))} {'*' if row is winner else ' '}", "bold" * (row is winner))
                for metric, winner in best.items()
            ]
            table.add_row(Text(printable(row.name)), *cells)
        return table


def rounded(result: Result | None) -> str:
    """To the second digit of the standard error, or else to five digits."""
    if result is None:
        return "failed"
    if not result.standard_error or abs(result.value) >= 1e9:
        return f"{result.value:.5g}"
    places = min(9, max(0, 1 - math.floor(math.log10(result.standard_error))))
    return f"{result.value:.{places}f} ± {result.standard_error:.{places}f}"


def _as_text(cell: str) -> str:
    """A spreadsheet would run `=1+1.pkl` as a formula, and read a file named `007` or `1e5` as a number."""
    return f"'{cell}" if re.match(r"\s*[-=+@]|[\t\r]|[\d\s.,:/%eE+-]+$", cell) else cell
