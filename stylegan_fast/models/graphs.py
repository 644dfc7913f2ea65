"""Replaying repeated calls as CUDA graphs."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stylegan_kernels import Weight, best_backend

MAX_GRAPHS = 8
MAX_SIGHTINGS = 64

Function = Callable[[Sequence[Tensor | None]], Any]

_capture_lock = threading.Lock()  # PyTorch allows one capture at a time in a process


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
        with _capture_lock:
            with torch.cuda.stream(self.stream):
                function()  # compiles kernels and sets up this stream's library workspaces, which a capture forbids
            with torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local"):
                outputs = function()
        self.newest = graph
        return graph.replay, outputs

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Orders this use of the graphs' memory after the last, which may have been on another stream."""
        with torch.cuda.device(self.device):
            self.last_use.wait()
            try:
                yield
            finally:
                self.last_use.record()


class _Graph(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Tensor | None]
    outputs: Any


class GraphCache:
    """A call is recorded the second time it is seen. Copies and pickles of the cache are empty."""

    recorder_type = CudaRecorder

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recorders: dict[torch.device, CudaRecorder] = {}
        self._graphs: OrderedDict[Hashable, _Graph] = OrderedDict()
        self._sightings: OrderedDict[Hashable, None] = OrderedDict()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def __len__(self) -> int:
        return len(self._graphs)

    @contextlib.contextmanager
    def call(
        self, function: Function, inputs: Sequence[Tensor | None], weights: Sequence[Weight], settings: Hashable
    ) -> Iterator[Any]:
        """Yields `function(inputs)`. Copy what you need inside the block: the next call may overwrite it.

        `inputs` are copied in. `weights` are read where they lie, so a graph follows their values and is
        used only while their addresses hold. `settings` is whatever else decides what `function` launches.
        """
        device = weights[0].stored.device
        if not self.recorder_type.supports(device) or torch.jit.is_tracing():
            yield function(inputs)
            return
        key = (
            settings,
            best_backend(device),
            tuple([None if t is None else (t.shape, t.dtype, t.device) for t in inputs]),
            tuple([(t.data_ptr(), t.shape, t.stride(), t.dtype, *form) for t, *form in weights]),
        )
        with self._lock:
            graph = self._graphs.get(key)
            if graph is not None or self._seen_before(key):
                if device not in self._recorders:
                    self._recorders[device] = self.recorder_type(device)
                with self._recorders[device].turn():
                    yield self._replay(graph or self._record(key, device, function, inputs), key, inputs)
                return
        yield function(inputs)

    def _seen_before(self, key: Hashable) -> bool:
        if key in self._sightings:
            del self._sightings[key]
            return True
        self._sightings[key] = None
        if len(self._sightings) > MAX_SIGHTINGS:
            self._sightings.popitem(last=False)
        return False

    def _record(
        self, key: Hashable, device: torch.device, function: Function, inputs: Sequence[Tensor | None]
    ) -> _Graph:
        # Tensors made in inference mode could not be refilled outside it.
        with torch.inference_mode(False), torch.no_grad():
            kept = [None if t is None else t.clone() for t in inputs]
            replay, outputs = self._recorders[device].record(lambda: function(kept))
        self._graphs[key] = _Graph(replay, kept, outputs)
        if len(self._graphs) > MAX_GRAPHS:
            self._graphs.popitem(last=False)
        return self._graphs[key]

    def _replay(self, graph: _Graph, key: Hashable, inputs: Sequence[Tensor | None]) -> Any:
        self._graphs.move_to_end(key)
        for kept, given in zip(graph.inputs, inputs, strict=True):
            if kept is not None and given is not None:
                kept.copy_(given)
        graph.replay()
        return graph.outputs


def is_capturing(device: torch.device) -> bool:
    """Whether the caller is recording a CUDA graph of their own."""
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()
