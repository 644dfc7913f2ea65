"""Launching Triton kernels, and compiling a whole network's at once rather than each as it is reached."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

MAX_COMPILERS = 16

_scope = threading.local()


def launch(kernel: Any, *grid: int) -> Callable[..., Any]:
    """`kernel[grid]`, except in a rehearsal."""

    def run(*arguments: Any, **options: Any) -> Any:
        # Triton's compiler, unlike its interpreter, refuses NumPy's numbers and the results of comparing them.
        plain = [value.item() if isinstance(value, np.generic) else value for value in arguments]
        return kernel.run(*plain, grid=grid, warmup=getattr(_scope, "rehearsing", False), **options)

    return run


@functools.cache
def is_hopper(device: torch.device) -> bool:
    return device.type != "cpu" and torch.cuda.get_device_capability(device)[0] == 9


@functools.cache
def multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 2


def current_stream(device: torch.device) -> int:
    return torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0


def aligned(x: Tensor) -> Tensor:
    """The kernels of csrc/ read their input 16 bytes at a time."""
    return x.clone() if x.data_ptr() % 16 else x


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def rehearse(function: Callable[[], Any]) -> None:
    """Calls `function` with every Triton launch left out, and compiles those kernels in parallel.

    Whatever they would have written stays unset, so `function` must neither read values on the host nor index by them.
    """
    import triton

    if getattr(_scope, "rehearsing", False):  # this call is part of a larger one
        return
    # A backward pass would otherwise run on a thread that knows of no rehearsal.
    with _Compilers(min(MAX_COMPILERS, os.cpu_count() or 1)) as pool, torch.autograd.set_multithreading_enabled(False):
        _scope.rehearsing = True
        try:
            with triton.AsyncCompileMode(pool, ignore_errors=True):  # the real launch meets an error again
                function()
        finally:
            _scope.rehearsing = False


class _Compilers(ThreadPoolExecutor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def patiently() -> Any:
            import triton

            try:
                kernel = function(*args, **kwargs)
            except Exception:  # before Python 3.11.8, `ast.parse` can fail beside another thread (gh-106905)
                kernel = function(*args, **kwargs)
            with contextlib.suppress(Exception):  # Triton 3.6 also compiles C for each signature, and caches it
                triton.runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)
            return kernel

        return super().submit(patiently)
