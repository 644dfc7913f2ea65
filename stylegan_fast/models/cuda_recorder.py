"""Capturing a function as a CUDA graph."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from stylegan_kernels.backends import is_capturing

_callers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_callers_lock = threading.Lock()


def runs_alone() -> bool:
    """In PyTorch 2.11, a capture makes every other thread's random draws on the GPU fail."""
    if torch._C._current_graph_task_id() != -1:  # autograd's threads never end, and only work while a caller waits
        return False
    this = threading.current_thread()
    with _callers_lock:
        _callers.add(this)
        return this is threading.main_thread() and all(other is this or not other.is_alive() for other in _callers)


class CudaRecorder:
    """Records graphs on one device. They share their memory, so only one may be in use at a time."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.last_use = torch.cuda.Event()
        self.newest: torch.cuda.CUDAGraph | None = None  # keeps the shared pool alive

    @staticmethod
    def supports(device: torch.device) -> bool:
        return device.type == "cuda" and not is_capturing(device)

    def record(self, function: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """A function that replays `function`, and the outputs that each replay refills."""
        graph, pool = torch.cuda.CUDAGraph(), None if self.newest is None else self.newest.pool()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):  # also restores the caller's stream if the capture cannot end
            function()  # compiles kernels and sets up the libraries, which a capture forbids
            self._drop_workspace()
            with torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local"):
                outputs = function()
        self.newest = graph
        return graph.replay, outputs

    def _drop_workspace(self) -> None:
        """Makes the next capture allocate cuBLAS's workspace in its own memory.

        In PyTorch 2.14, destroying a graph frees its stream's workspace, even if another graph has that address
        (pytorch/pytorch#193402). So one is destroyed here. Clearing all workspaces would harm the caller's graphs.
        """
        graph, scratch = torch.cuda.CUDAGraph(), torch.empty(1, device=self.device)
        graph.capture_begin(capture_error_mode="thread_local")
        scratch.zero_()
        graph.capture_end()
        graph.reset()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Orders this use of the graphs' memory after the last, which may have been on another stream."""
        with torch.cuda.device(self.device):
            self.last_use.wait()
            try:
                yield
            finally:
                self.last_use.record()
