"""Launching Triton kernels, and compiling a whole network's at once rather than each as it is reached."""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

MAX_COMPILERS = 16

_scope = threading.local()


def launch(kernel: Any, *grid: int) -> Callable[..., Any]:
    """`kernel[grid]`, except in a rehearsal."""
    return functools.partial(kernel.run, grid=grid, warmup=getattr(_scope, "rehearsing", False))


def rehearse(function: Callable[[], Any]) -> None:
    """Calls `function` with every Triton launch left out, and compiles those kernels in parallel.

    Whatever they would have written stays unset, so `function` must neither read values on the host nor index by them.
    """
    import triton

    with _Compilers(min(MAX_COMPILERS, os.cpu_count() or 1)) as pool:
        _scope.rehearsing = True
        try:
            with triton.AsyncCompileMode(pool, ignore_errors=True):  # the real launch meets an error again
                function()
        finally:
            _scope.rehearsing = False


class _Compilers(ThreadPoolExecutor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def patiently() -> Any:
            try:
                return function(*args, **kwargs)
            except Exception:  # before Python 3.11.8, `ast.parse` can fail beside another thread (gh-106905)
                return function(*args, **kwargs)

        return super().submit(patiently)
