"""Letting a caller, rather than each network, read the float16 flags: the host cannot while a graph is recorded."""

import contextlib
import threading
from collections.abc import Iterator

from torch import Tensor

_scope = threading.local()


@contextlib.contextmanager
def collecting_risks() -> Iterator[list[Tensor]]:
    """Networks called here redo nothing and record no graph. Each pass, forward or back, adds its risks [N]."""
    previous, _scope.risks = collected_risks(), []
    try:
        yield _scope.risks
    finally:
        _scope.risks = previous


def collected_risks() -> list[Tensor] | None:
    return getattr(_scope, "risks", None)
