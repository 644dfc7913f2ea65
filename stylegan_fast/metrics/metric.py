"""What every metric takes and gives."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import numpy as np

from stylegan_fast.progress import Progress
from stylegan_fast.ranks import Ranks


class Job(NamedTuple):
    """How to do the work. Nothing here changes a result, beyond rounding."""

    batch_size: int | None = None
    ranks: Ranks = Ranks()
    progress: Progress = lambda done, total: None


@dataclasses.dataclass(frozen=True)
class Result:
    metric: str
    value: float
    standard_error: float | None  # how much `value` varies from seed to seed; None if the metric cannot tell
    settings: dict[str, Any]  # what decides `value`, apart from the weights, as JSON's types
    seconds: float = dataclasses.field(default=0.0, compare=False)
    values: np.ndarray | None = dataclasses.field(default=None, compare=False, repr=False)  # each sample's, in order

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        error = "" if self.standard_error is None else f" +/- {float(f'{self.standard_error:.2g}'):g}"
        return f"{self.metric} {self.value:.6g}{error}"

    def to_dict(self) -> dict[str, Any]:
        """All but `values`, ready for JSON. `Result(**it)` is an equal result."""
        return {name: value for name, value in vars(self).items() if name != "values"}


class Metric(Protocol):
    """A frozen dataclass, whose fields are the settings that `evaluate` lets a caller change."""

    @property
    def name(self) -> str: ...

    def measure(self, G: Any, job: Job) -> Result:
        """Every rank of the job calls this, and gets the same result. It may take keywords of its own."""
