"""A weight as it is stored, with the declaration of how an op is to read it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Weight(NamedTuple):
    """Stands for `gain * stored.permute(permutation)`, with its last two axes reversed if `flip`.

    Ops apply the declaration as they read, so the stored tensor can be a live parameter in any layout.
    """

    stored: Tensor
    gain: float = 1.0
    permutation: tuple[int, ...] | None = None
    flip: bool = False

    @property
    def view(self) -> Tensor:
        """The stored tensor with its axes in the op's order; not yet flipped or scaled."""
        return self.stored if self.permutation is None else self.stored.permute(self.permutation)

    def unscaled(self) -> Tensor:
        return self.view.flip(-2, -1) if self.flip else self.view

    def effective(self, dtype: torch.dtype) -> Tensor:
        """May be the stored tensor itself."""
        unscaled = self.unscaled().to(dtype)
        return unscaled if self.gain == 1 else unscaled * self.gain

    def adjoint(self, gain: float = 1.0) -> "Weight":
        """The convolution's weight that takes a gradient back, times `gain`."""
        return Weight(self.view, self.gain * gain, (1, 0, 2, 3), not self.flip)

    def at_stored(self, gradient: Tensor) -> Tensor:
        """The gradient at the stored tensor, from that at the effective one.

        It is laid out as the stored tensor is. PyTorch's fused optimisers assume so, and on a CPU do not check.
        """
        gradient = (gradient * self.gain).reshape(self.view.shape)
        gradient = gradient.flip(-2, -1) if self.flip else gradient
        if self.permutation is not None:
            gradient = gradient.movedim(tuple(range(gradient.ndim)), self.permutation)
        if gradient.stride() == self.stored.stride():
            return gradient
        return torch.empty_like(self.stored, dtype=gradient.dtype).copy_(gradient)

    def dense(self) -> Tensor:
        """Unscaled, contiguous and float32, as kernels read vectors and matrices. Usually no copy."""
        return self.unscaled().float().contiguous()


def as_weight(weight: Weight | Tensor) -> Weight:
    if isinstance(weight, Weight):
        return weight._replace(gain=float(weight.gain)) if isinstance(weight.gain, np.generic) else weight
    if not isinstance(weight, Tensor):
        raise TypeError(f"a weight or bias is {weight!r:.40}; expected a tensor or a Weight")
    return Weight(weight)
