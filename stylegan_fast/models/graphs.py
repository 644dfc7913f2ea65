"""Replaying repeated calls as CUDA graphs."""

import contextlib
import dataclasses
import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from stylegan_fast.models.guard import collected_risks
from stylegan_kernels import Weight, best_backend
from stylegan_kernels.backends import is_capturing, wants_gradient

MAX_GRAPHS = 8
IDLE_CALLS = 256  # a full cache gives up a graph only when it has sat out this many calls: recording is dear
MAX_SIGHTINGS = 64

Function = Callable[[Sequence[Tensor | None]], Any]

_callers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_callers_lock = threading.Lock()


def untracked(function: Function) -> Function:
    """In inference mode, which saves a tenth of a small model's time. Its results must be copied for the caller."""

    def call(inputs: Sequence[Tensor | None]) -> Any:
        with torch.inference_mode():
            return function(inputs)

    return call


def _runs_alone() -> bool:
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


class _Lane:
    """A recorder's graphs run one at a time, so they also share the tensors that inputs are copied to."""

    def __init__(self, recorder: CudaRecorder) -> None:
        self.recorder = recorder
        self._inputs: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()

    def keep(self, place: int, given: Tensor) -> Tensor:
        key = place, given.shape, given.stride(), given.dtype, given.device
        kept = self._inputs.get(key)
        return self._inputs.setdefault(key, given.clone()) if kept is None else kept.copy_(given)


@dataclasses.dataclass
class _Graph:
    replay: Callable[[], None]
    inputs: list[Tensor | None]
    outputs: Any
    last_call: int = 0


class GraphCache:
    """A call is recorded the second time it is seen. Copies and pickles of the cache are empty.

    Caches made `beside` one another share their graphs' memory, and their calls take turns.
    """

    recorder_type = CudaRecorder

    def __init__(self, beside: "GraphCache | None" = None) -> None:
        self._lock: threading.Lock = threading.Lock()
        self._recorders: dict[torch.device, _Lane] = {}
        self.clear()
        if beside is not None:
            self._lock, self._recorders = beside._lock, beside._recorders

    def clear(self) -> None:
        """Frees the graphs' memory."""
        with self._lock:
            self._recorders.clear()
            self._graphs: dict[Hashable, _Graph] = {}
            self._sightings: OrderedDict[Hashable, None] = OrderedDict()
            self._calls, self._failed = 0, False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def __len__(self) -> int:
        return len(self._graphs)

    def result(
        self, function: Function, inputs: Sequence[Tensor | None], weights: Sequence[Weight], settings: Hashable
    ) -> Tensor:
        """`call` for a function of one tensor result, which is the caller's to keep. Compilers and autograd see it."""
        tensors = [*inputs, *[weight.stored for weight in weights]]
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or wants_gradient(tensors):
            return function(inputs)
        with self.call(untracked(function), inputs, weights, settings) as result:
            return result.clone()

    @contextlib.contextmanager
    def call(
        self, function: Function, inputs: Sequence[Tensor | None], weights: Sequence[Weight], settings: Hashable
    ) -> Iterator[Any]:
        """Yields `function(inputs)`. Copy what you need inside the block: the next call may overwrite it.

        `inputs` are copied in. `weights` are read where they lie, so a graph follows their values and is
        used only while their addresses hold. `settings` is whatever else decides what `function` launches.
        """
        device = weights[0].stored.device
        if not self.recorder_type.supports(device) or torch.jit.is_tracing() or collected_risks() is not None:
            yield function(inputs)
            return
        key = (
            settings,
            best_backend(device),
            tuple([None if t is None else (t.shape, t.dtype, t.device) for t in inputs]),
            tuple([(t.data_ptr(), t.shape, t.stride(), t.dtype, *form) for t, *form in weights]),
        )
        alone = _runs_alone()
        with self._lock:
            self._calls += 1
            graph = self._graphs.get(key)
            if graph is not None or (alone and not self._failed and self._seen_before(key) and self._make_room()):
                if device not in self._recorders:
                    self._recorders[device] = _Lane(self.recorder_type(device))
                with self._recorders[device].recorder.turn():
                    if graph := graph or self._record(key, device, function, inputs):
                        yield self._replay(graph, inputs)
                        return
        yield function(inputs)

    def _make_room(self) -> bool:
        if len(self._graphs) >= MAX_GRAPHS:
            oldest = min(self._graphs, key=lambda key: self._graphs[key].last_call)
            if self._calls - self._graphs[oldest].last_call > IDLE_CALLS:
                del self._graphs[oldest]
        return len(self._graphs) < MAX_GRAPHS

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
    ) -> _Graph | None:
        try:
            # Tensors made in inference mode could not be refilled outside it.
            with torch.inference_mode(False), torch.no_grad():
                lane = self._recorders[device]
                kept = [None if t is None else lane.keep(place, t) for place, t in enumerate(inputs)]
                replay, outputs = lane.recorder.record(lambda: function(kept))
        except RuntimeError as error:  # usually memory: the same call has already run without a graph
            self._failed = True
            warnings.warn(f"stylegan-fast: not using further CUDA graphs for this model: {error}", stacklevel=2)
            return None
        self._graphs[key] = _Graph(replay, kept, outputs)
        return self._graphs[key]

    def _replay(self, graph: _Graph, inputs: Sequence[Tensor | None]) -> Any:
        graph.last_call = self._calls
        for kept, given in zip(graph.inputs, inputs, strict=True):
            if kept is not None and given is not None:
                kept.copy_(given)
        graph.replay()
        return graph.outputs


class GraphOwner(nn.Module):
    """A module with `graphs`, or an `executor` that has them. It frees them when its weights move."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self._places()
        super()._apply(fn, recurse)
        if self._places() != before:
            owner: Any = getattr(self, "executor", self)
            owner.graphs.clear()
        return self

    def _places(self) -> set[tuple[torch.device, torch.dtype]]:
        return {(tensor.device, tensor.dtype) for tensor in (*self.parameters(), *self.buffers())}
