"""A whole step of an optimisation as one CUDA graph, under the float16 guard."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from stylegan_fast.models.graphs import GraphCache
from stylegan_fast.models.guard import collecting_risks
from stylegan_fast.models.rehearsal import rehearse_once
from stylegan_kernels import RISK_LIMIT, Weight


class ReplayedStep:
    """Calls `function(*tensors)` with gradients enabled, and returns its results detached.

    `function` must be pure: it changes no argument, reads nothing on the host, and uses no tensors but its arguments
    and those of `networks`, which stay where they are. Every argument, every result and every batch that it gives a
    network has one row for each sample, and no row depends on another. That is what lets a sample that float16
    cannot hold be redone alone.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], networks: Sequence[nn.Module]) -> None:
        self.function, self.graphs = function, GraphCache()
        self.weights = [Weight(t) for network in networks for t in (*network.parameters(), *network.buffers())]

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        rehearse_once(tuple([t.shape for t in tensors]), tensors[0].device, lambda: self._unguarded(tensors))
        with self.graphs.call(self._unguarded, tensors, self.weights, None) as (kept, risk):
            results = [result.clone() for result in kept]
            rows = None if risk is None else (~(risk <= RISK_LIMIT)).nonzero()[:, 0]
        if rows is not None and len(rows):
            for result, redone in zip(results, self._call([tensor[rows] for tensor in tensors]), strict=True):
                result[rows] = redone
        return results

    def _unguarded(self, tensors: Sequence[Tensor | None]) -> tuple[list[Tensor], Tensor | None]:
        risks: list[Tensor] = []
        with collecting_risks(risks):
            return self._call(tensors), torch.stack(risks).amax(0) if risks else None

    def _call(self, tensors: Sequence[Tensor | None]) -> list[Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            return [result.detach() for result in self.function(*tensors)]
