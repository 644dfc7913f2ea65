"""Replaying repeated calls: as CUDA graphs, or on a CPU from transcripts."""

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

from stylegan_fast.models.cuda_recorder import CudaRecorder, runs_alone
from stylegan_fast.models.guard import collected_risks
from stylegan_fast.models.transcripts import Transcript, can_transcribe, transcribe
from stylegan_kernels import Weight, best_backend
from stylegan_kernels.backends import wants_gradient

MAX_GRAPHS = 8
MAX_TRANSCRIPTS = 32  # they hold no tensor, and a call with gradients takes two or more
IDLE_CALLS = 256  # a full cache gives up a graph only when it has sat out this many calls: recording is dear
MAX_SIGHTINGS = 64

Function = Callable[[Sequence[Tensor | None]], Any]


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
    last_call: int


@dataclasses.dataclass
class _Transcribed:
    transcript: Transcript | None  # an entry that has none saves trying again
    last_call: int


def _key(inputs: Sequence[Tensor | None], weights: Sequence[Weight], settings: Hashable) -> Hashable:
    return (
        settings,
        tuple([None if t is None else (t.shape, t.dtype, t.device) for t in inputs]),
        tuple([(t.data_ptr(), t.shape, t.stride(), t.dtype, gain, order, flip) for t, gain, order, flip in weights]),
    )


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
            self._graphs: dict[Hashable, Any] = {}  # a _Graph or a _Transcribed, as the key's device decides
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
        with self.infer(function, inputs, weights, settings) as result:
            return result.clone()

    def infer(
        self, function: Function, inputs: Sequence[Tensor | None], weights: Sequence[Weight], settings: Hashable
    ) -> contextlib.AbstractContextManager[Any]:
        """`call` in inference mode, which saves a tenth of a small model's time and lets a CPU replay it too."""
        if self._transcribes(weights[0].stored, inputs, weights):
            with torch.inference_mode():
                return contextlib.nullcontext(self._transcribed(function, inputs, weights, settings))

        def untracked(inputs: Sequence[Tensor | None]) -> Any:
            with torch.inference_mode():
                return function(inputs)

        return self.call(untracked, inputs, weights, settings)

    def on_cpu(self, function: Function, inputs: Sequence[Tensor | None], settings: Callable[[], Hashable]) -> Any:
        """`function(inputs)`, which uses no other tensor and needs no gradient. Only a CPU replays it.

        The results are the caller's to keep, and autograd may save them. Named tuples may come back as plain ones.
        """
        if inputs[0] is not None and self._transcribes(inputs[0], inputs, []):
            return self._transcribed(function, inputs, [], settings())
        return function(inputs)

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
        key, alone = _key(inputs, weights, (settings, best_backend(device))), runs_alone()
        with self._lock:
            graph, due = self._look_up(key, MAX_GRAPHS, may_record=alone and not self._failed)
            if graph is not None or due:
                if device not in self._recorders:
                    self._recorders[device] = _Lane(self.recorder_type(device))
                with self._recorders[device].recorder.turn():
                    if graph := graph or self._record(key, device, function, inputs):
                        yield self._replay(graph, inputs)
                        return
        yield function(inputs)

    def _transcribes(self, like: Tensor, inputs: Sequence[Tensor | None], weights: Sequence[Weight]) -> bool:
        if not like.is_cpu or self.recorder_type.supports(like.device):
            return False
        return can_transcribe([*[t for t in inputs if t is not None], *[weight.stored for weight in weights]])

    def _transcribed(
        self, function: Function, inputs: Sequence[Tensor | None], weights: Sequence[Weight], settings: Hashable
    ) -> Any:
        strides = tuple([None if t is None else t.stride() for t in inputs])  # these and the threads decide layouts
        key = _key(inputs, weights, (settings, strides, torch.get_num_threads()))
        stored = [weight.stored for weight in weights]
        with self._lock:
            entry, due = self._look_up(key, MAX_TRANSCRIPTS, may_record=True)
            if due:
                entry = self._graphs[key] = _Transcribed(None, self._calls)
        if entry is not None and entry.transcript is not None:
            return entry.transcript.replay([*inputs, *stored])
        if not due:
            return function(inputs)
        own = [None if t is None else t.detach() for t in inputs]  # two that are one tensor now may not be later
        result, entry.transcript = transcribe(lambda: function(own), [*own, *stored])
        return result

    def _look_up(self, key: Hashable, most: int, may_record: bool) -> tuple[Any, bool]:
        """The key's entry or None, and whether it is time to make one."""
        self._calls += 1
        if (entry := self._graphs.get(key)) is None:
            return None, may_record and self._seen_before(key) and self._make_room(most)
        entry.last_call = self._calls
        return entry, False

    def _make_room(self, most: int) -> bool:
        if len(self._graphs) >= most:
            oldest = min(self._graphs, key=lambda key: self._graphs[key].last_call)
            if self._calls - self._graphs[oldest].last_call > IDLE_CALLS:
                del self._graphs[oldest]
        return len(self._graphs) < most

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
        self._graphs[key] = _Graph(replay, kept, outputs, self._calls)
        return self._graphs[key]

    def _replay(self, graph: _Graph, inputs: Sequence[Tensor | None]) -> Any:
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
