"""Letting a caller, rather than each network, read the float16 flags: the host cannot while a graph is recorded."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from stylegan_kernels.backends import requested_backend, use_backend

_scope = threading.local()


@contextlib.contextmanager
def collecting_risks(risks: list[Tensor] | None) -> Iterator[None]:
    """Given a list, networks called here redo nothing and record no graph. Each pass adds its risks [N] to it."""
    previous, _scope.risks = collected_risks(), risks
    try:
        yield
    finally:
        _scope.risks = previous


def collected_risks() -> list[Tensor] | None:
    return getattr(_scope, "risks", None)


def present_scope() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Brings back this thread's backend and list of risks. A GPU's backward pass runs on another thread."""
    if torch.compiler.is_compiling():  # it traces the backward pass, and torch 2.11 allows that no side effect
        return contextlib.nullcontext
    backend, risks = requested_backend(), collected_risks()

    @contextlib.contextmanager
    def scope() -> Iterator[None]:
        with use_backend(backend), collecting_risks(risks):
            yield

    return scope


def left_to_caller(risk: Tensor) -> bool:
    """Whether a caller is collecting risks, and now has this one."""
    if (risks := collected_risks()) is not None:
        risks.append(risk)
    return risks is not None
