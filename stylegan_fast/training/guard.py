"""Making an update's gradients with one wait for the device, and making them again where float16 did not hold."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator
from stylegan_fast.models.graphs import GraphCache
from stylegan_fast.models.guard import collecting_risks
from stylegan_fast.models.rehearsal import rehearse_once
from stylegan_kernels import RISK_LIMIT, Weight

WARY_STEPS = 16  # after float16 fails in an update, so many more expect it to. This decides speed, and no result.


class Pass(NamedTuple):
    """`function(*inputs)` leaves an update's gradients in the weights, and gives its losses. It draws nothing."""

    network: str  # "G" or "D"
    function: Callable[..., dict[str, Tensor]]
    inputs: Sequence[Tensor | None]
    settings: Hashable  # whatever else decides what it launches


class _Outcome(NamedTuple):
    """A pass's results, still on the device. A graph refills these tensors in each replay."""

    names: list[str]
    numbers: Tensor
    gradients: list[Tensor | None]


class Guard:
    """A rank redoes its share before it talks to the others, so they need not know."""

    def __init__(self, G: Generator, D: Discriminator) -> None:
        self.G, self.graphs = G, GraphCache()
        self._weights = {"G": list(G.parameters()), "D": list(D.parameters())}
        self._all_weights = [Weight(tensor) for weights in self._weights.values() for tensor in weights]
        self.wary_until = dict.fromkeys(self._weights, -1)  # a step's number

    def backward(self, work: Pass, step: int, lod: float, replays: bool) -> dict[str, float]:
        """Leaves the gradients that the networks' own guards would. Returns the losses, and the gradients' "norm"."""
        name = work.network

        def trusting(inputs: Sequence[Tensor | None]) -> _Outcome:
            return self._run(work, inputs, [])

        if step > self.wary_until[name]:
            kind = name, self.G.config, math.floor(lod), math.ceil(lod)
            rehearse_once(kind, self.G.device, lambda: trusting(work.inputs))
            if replays and step > max(self.wary_until.values()):
                with self.graphs.call(trusting, work.inputs, self._all_weights, (name, work.settings)) as outcome:
                    found = self._read(name, outcome)
            else:
                found = self._read(name, trusting(work.inputs))
            if found.pop("risk", 0) <= RISK_LIMIT:  # NaN is not
                return found
            self.wary_until[name] = step + WARY_STEPS
            self.graphs.clear()  # wider passes need the memory
        return self._read(name, self._run(work, work.inputs, None))

    def gradients(self, name: str) -> list[Tensor]:
        return [weight.grad for weight in self._weights[name] if weight.grad is not None]

    @torch.enable_grad()
    def _run(self, work: Pass, inputs: Sequence[Tensor | None], risks: list[Tensor] | None) -> _Outcome:
        """With a list for the `risks`, the networks read no flags themselves."""
        name = work.network
        self._clear(name)  # a flagged pass leaves some, as does a recording that failed
        with collecting_risks(risks):
            numbers = work.function(*inputs)
        numbers |= {"risk": torch.cat(risks).amax()} if risks else {}
        numbers["norm"] = nn.utils.get_total_norm(self.gradients(name))  # an overflow would ruin Adam's squares
        gradients = [weight.grad for weight in self._weights[name]]
        self._clear(name)
        return _Outcome(list(numbers), torch.stack(list(numbers.values())).detach(), gradients)

    def _read(self, name: str, outcome: _Outcome) -> dict[str, float]:
        for weight, gradient in zip(self._weights[name], outcome.gradients, strict=True):
            weight.grad = gradient  # a graph's own, which Adam uses before the next replay
        return dict(zip(outcome.names, outcome.numbers.tolist(), strict=True))

    def _clear(self, name: str) -> None:
        for weight in self._weights[name]:
            weight.grad = None
