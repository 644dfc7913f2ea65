"""Taking tensors from a state dict so that a missing, misshapen or unread one is named."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from stylegan_fast.errors import CheckpointError


class State:
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors, self.unread = tensors, dict(tensors)

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def take(self, name: str, axes: int) -> Tensor:
        if name not in self.tensors:
            raise CheckpointError(f"tensor {name} is missing")
        tensor = self.tensors[name]
        if tensor.ndim != axes or tensor.numel() == 0:
            raise CheckpointError(f"tensor {name} has shape {list(tensor.shape)}; expected {axes} axes, none empty")
        if not tensor.is_floating_point():
            raise CheckpointError(f"tensor {name} is {tensor.dtype}, not floating point")
        self.unread.pop(name, None)
        return tensor.float() if tensor.itemsize == 1 else tensor  # few operations take 8-bit floats

    def number(self, name: str) -> float:
        return float(self.take(name, 0).detach())

    def matching(self, pattern: str) -> list[re.Match[str]]:
        return [match for name in self.tensors if (match := re.match(pattern, name))]

    def largest(self, pattern: str, default: int = -1) -> int:
        """The largest number that `pattern` captures. Any tensor of a layer shows that the layer should be there."""
        return max((int(match[1]) for match in self.matching(pattern)), default=default)

    def ignore(self, pattern: str) -> None:
        for match in self.matching(pattern):
            self.unread.pop(match.string, None)

    def check_blur(self, pattern: str) -> None:
        """The kernels have the [1, 2, 1] filter built in."""
        for match in self.matching(pattern):
            kernel = self.take(match.string, 4)
            taps = torch.tensor([0.25, 0.5, 0.25], dtype=torch.float32, device="cpu")
            if kernel.shape[2:] != (3, 3) or not torch.allclose(kernel.float().cpu(), torch.outer(taps, taps)):
                raise CheckpointError(f"tensor {match.string} is not the [1, 2, 1] blur, the only one supported")

    def check_all_read(self) -> None:
        """A tensor that nothing reads means a modified architecture, whose images would come out wrong."""
        if self.unread:
            raise CheckpointError(f"tensor {next(iter(self.unread)):.200} has no place in this architecture")
