"""What every metric takes and gives."""

import abc
import dataclasses
import numbers
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from stylegan_fast.errors import InputError, require_count
from stylegan_fast.latents import check_seed
from stylegan_fast.models.noise import check_noise_mode
from stylegan_fast.progress import Progress
from stylegan_fast.ranks import Ranks

if TYPE_CHECKING:
    from stylegan_fast.metrics.bench import Bench
    from stylegan_fast.metrics.samples import Samples, Subject

MAX_SAMPLES = 10**8
LABELS = ("zero", "uniform", "data")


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
    details: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)  # what else was found, as JSON

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        error = "" if self.standard_error is None else f" +/- {significant(self.standard_error, 2)}"
        return f"{self.metric} {self.value:.6g}{error}"

    def to_dict(self) -> dict[str, Any]:
        """All but `values`, ready for JSON. `Result(**it)` is an equal result."""
        return {name: value for name, value in vars(self).items() if name != "values"}


class Failure(NamedTuple):
    """Stands for the result of a metric that could not be measured."""

    metric: str
    error: Exception


class Metric(Protocol):
    """A frozen dataclass, whose fields are the settings that `evaluate` lets a caller change."""

    @property
    def name(self) -> str: ...

    def measure(self, G: Any, job: Job) -> Result:
        """Every rank of the job calls this, and gets the same result. It may take keywords of its own."""


class Tally(abc.ABC):
    """What a `PassMetric` keeps of one generator's samples, on one rank."""

    wants_floats = False  # whether `Samples.images` must be filled in
    activation = 0  # values in an image's largest activation in the metric's network, which bounds the batch size

    @abc.abstractmethod
    def add(self, samples: "Samples") -> None:
        """Called without gradients or autocast, for this rank's samples in order. A rank may get none."""

    @abc.abstractmethod
    def finish(self, metric: Any, ranks: Ranks) -> Result:
        """Every rank calls this for each metric that shares the tally, and joins the others with `ranks.add_up`.

        The result's settings need only hold what is in neither `PassMetric.settings` nor `Subject.settings`.
        """


@dataclasses.dataclass(frozen=True)
class PassMetric(abc.ABC):
    """A metric of samples 0 to `samples` - 1. Those that agree on seed, labels and noise share one pass of them."""

    name: str
    samples: int = 50_000
    seed: int = 0
    labels: str | int = "data"  # for a conditional model: the real set's mix of classes, "uniform", "zero" or a class
    noise_mode: str = "random"

    options: ClassVar[tuple[str, ...]] = ()  # the keywords of `Evaluator` that it reads from `Bench.options`

    def __post_init__(self) -> None:
        if isinstance(self.labels, numbers.Integral):
            vars(self).update(labels=int(self.labels))
        elif self.labels not in LABELS:
            raise InputError(f"labels is {self.labels!r}; choose a class, or {' or '.join(map(repr, LABELS))}")
        check_noise_mode(self.noise_mode)
        vars(self).update(samples=require_samples("samples", self.samples), seed=check_seed(self.seed))

    @property
    def label(self) -> int | None:
        """The one class that is asked for. Real images that have classes are then limited to it."""
        return self.labels if isinstance(self.labels, int) else None

    @property
    def tally_key(self) -> Hashable:
        """Metrics of one pass with equal keys and sample counts share a tally."""
        return self

    def settings(self, bench: "Bench") -> dict[str, Any]:
        """All but the generator that decides the value, as JSON. Subclasses add their networks' and data's identity."""
        return own_settings(self)

    @abc.abstractmethod
    def start(self, bench: "Bench", subject: "Subject") -> Tally:
        """An empty tally. It must exchange nothing with other ranks."""


def significant(value: float, digits: int) -> str:
    """Rounded to so many digits. Unlike the format `.2g`, it writes 190 and not 1.9e+02."""
    return f"{float(f'{value:.{digits}g}'):g}"


def own_settings(metric: Metric | PassMetric) -> dict[str, Any]:
    return {name: value for name, value in vars(metric).items() if name != "name"}


def require_samples(name: str, count: Any, most: int = MAX_SAMPLES) -> int:
    """One sample has no spread."""
    return require_count(name, count, 2, most)
