"""Adam for many independent samples at once, with each step one replayed function."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from stylegan_fast.models.replay import ReplayedStep

MOMENTUM, SQUARE_DECAY, EPSILON = 0.9, 0.95, 1e-12
WARM_UP, COOL_DOWN = 0.05, 0.5  # shares of the steps

Loss = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]  # (variables, constants) to a loss for each sample


def schedule(steps: int) -> Tensor:
    """float64 [steps, 2]: each step's share of the full rate, and the weight of its gradient in the mean square.

    Both hold Adam's corrections for the moments' start at zero.
    """
    count = torch.arange(1, steps + 1, dtype=torch.float64)
    time = (count - 0.5) / steps
    share = (time / WARM_UP).clamp(max=1) * (math.pi / 2 * ((1 - time) / COOL_DOWN).clamp(max=1)).sin().square()
    return torch.stack([share / (1 - MOMENTUM**count), (1 - SQUARE_DECAY) / (1 - SQUARE_DECAY**count)], 1)


class Optimiser:
    """Minimises `loss` over variables [N, ...], each with its rate. `networks` hold every other tensor that it reads.

    A variable's entries share one second moment in each sample. With one each, entries that the loss hardly sees
    would move as fast as the rest, and the features would drift from the truth with nothing to show for it.
    """

    def __init__(self, loss: Loss, rates: Sequence[float], networks: Sequence[nn.Module]) -> None:
        self.step = ReplayedStep(adam_step(loss, rates), networks)

    def descend(self, variables: Sequence[Tensor], constants: Sequence[Tensor], steps: int) -> Iterator[list[Tensor]]:
        """Yields the variables after each step."""
        lead = variables[0]
        state = initial_state(variables)
        for row in schedule(steps).to(lead.dtype).to(lead.device):
            state = self.step(row.expand(len(lead), -1), *state, *constants)
            yield state[: len(variables)]


def initial_state(variables: Sequence[Tensor]) -> list[Tensor]:
    """The variables, their mean gradients, and their mean square gradients."""
    return [*variables, *map(torch.zeros_like, variables), *[v.new_zeros(len(v), 1) for v in variables]]


def adam_step(loss: Loss, rates: Sequence[float]) -> Callable[..., list[Tensor]]:
    """A pure function from (each sample's row of the schedule, *state, *constants) to the next state."""
    count = len(rates)

    def step(row: Tensor, *tensors: Tensor) -> list[Tensor]:
        variables = [tensor.detach().requires_grad_() for tensor in tensors[:count]]
        gradients = torch.autograd.grad(loss(variables, tensors[3 * count :]).sum(), variables)
        share, weight = row[:, :1], row[:, 1:]
        moved, means, squares = [], [], []
        for index, (rate, gradient) in enumerate(zip(rates, gradients, strict=True)):
            variable, mean, square = tensors[index : 3 * count : count]
            means.append(mean.lerp(gradient, 1 - MOMENTUM))
            squares.append(square.lerp(gradient.flatten(1).square().mean(1, keepdim=True), weight))
            factor = share / (squares[-1].sqrt() + EPSILON)
            moved.append(variable.addcmul(means[-1], factor.view(-1, *[1] * (variable.ndim - 1)), value=-rate))
        return [*moved, *means, *squares]

    return step
