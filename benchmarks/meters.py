"""Measuring time, memory and the machine's ceilings, on the GPU if there is one."""

import functools
import gc
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F

from benchmarks.work import Work
from stylegan_kernels.host_memory import spare_blocks

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
STORAGE = torch.float16 if GPU else torch.float32  # of activations, at the default precision
TURNS = 9

Run = Callable[[], object]
Timer = Callable[[], float]  # does one round, and returns its seconds


def wall_timer(run: Run) -> Timer:
    """As a caller sees it: from an idle device to the finished result."""

    def timer() -> float:
        _wait()
        start = time.perf_counter()
        run()
        _wait()
        return time.perf_counter() - start

    return timer


def kernel_timer(run: Run) -> Timer:
    """On a GPU, the device's time for a graph of `run`, from a cold L2 cache. Python would outweigh small kernels."""
    if not GPU:
        return wall_timer(run)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    _wait()
    with torch.cuda.stream(stream):
        run()  # sets up this stream's library workspaces, which a capture forbids
    with torch.cuda.graph(graph, stream=stream):
        run()
    filler = torch.empty(2**28, dtype=torch.uint8, device=DEVICE)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def timer() -> float:
        filler.zero_()  # also keeps the device busy while the host launches the graph
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000

    return timer


class Rival(NamedTuple):
    timer: Timer
    rounds: int
    seconds: list[float]


def take_turns(rivals: Sequence[Rival]) -> None:
    """Refills their `seconds`. A shared CPU's speed drifts, which would skew routes timed one after another."""
    for rival in rivals:
        rival.seconds.clear()
    for _ in range(TURNS):
        for rival in rivals:
            rival.seconds.extend([rival.timer() for _ in range(math.ceil(rival.rounds / TURNS))])


def held_bytes() -> int:
    """GPU memory that cannot be given back: live tensors, and the pools of CUDA graphs."""
    if not GPU:
        return 0
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


def peak_bytes(run: Run) -> int:
    """The most that the tensors made by one call add up to."""
    if GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    spare_blocks.clear()  # so that they are counted
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    assert profile.kineto_results is not None
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


@functools.cache
def copy_bandwidth() -> float:
    """Bytes a second, read plus written, on buffers too large for any cache."""
    source = torch.rand(2**28 if GPU else 2**26, device=DEVICE)
    target = torch.empty_like(source)
    # A graph may give a plain copy to a slow engine.
    ways = lambda: target.copy_(source), lambda: torch.neg(source, out=target)
    return 2 * source.nbytes / min(map(_best_seconds, ways))


@functools.cache
def product_rate(dtype: torch.dtype) -> float:
    """FLOPs a second. On some CPUs the convolution library is much faster than the matrix one, so it is tried too."""
    size = 8192 if GPU else 1536
    matrix = torch.randn(size, size, device=DEVICE, dtype=dtype)
    rate = 2 * size**3 / _best_seconds(lambda: matrix @ matrix)
    if GPU:
        return rate
    x, kernel = (
        torch.randn(shape, dtype=dtype).contiguous(memory_format=torch.channels_last)
        for shape in ((4, 256, 64, 64), (256, 256, 3, 3))
    )
    return max(rate, 2 * 4 * 62**2 * kernel.numel() / _best_seconds(lambda: F.conv2d(x, kernel)))


def limit_seconds(work: Sequence[Work]) -> float:
    return sum(max(part.traffic / copy_bandwidth(), part.flops / product_rate(part.dtype)) for part in work)


def _best_seconds(run: Run) -> float:
    timer = kernel_timer(run)
    return min(timer() for _ in range(8 if GPU else 64))  # a shared CPU can be slow for a second at a time


def _wait() -> None:
    if GPU:
        torch.cuda.synchronize()
