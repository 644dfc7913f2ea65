"""What a benchmark hands to the `measure` fixture."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from benchmarks.meters import GPU, Run
from benchmarks.work import Work

# Bounds on the relative RMS error against float64.
TOLERANCE = 3e-3 if GPU else 2e-4  # ours, at the default precision
BASELINE_TOLERANCE = 3e-2 if GPU else 2e-4  # TF32 or plain float16: enough to show that it computes the same thing


class Case(NamedTuple):
    """A job that several routes do: one row of one of the docs' tables."""

    table: str
    name: str
    work: Sequence[Work] = ()  # of one call; without it the row has no share of the limit


class Route(NamedTuple):
    """One way to do a case."""

    run: Run
    error: Callable[[Any], float]  # of what `run` returned; may run again with noise that the truth shares
    tolerance: float = TOLERANCE
    items: int = 1  # images, in a call
    prepare: Run = lambda: None  # before each call, off the clock
