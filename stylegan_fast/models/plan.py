"""What the executor runs: a chain of ops that it may repeat, slice by sample, and redo more precisely."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from stylegan_kernels import Weight

Part = tuple[Tensor, Tensor]  # the results of consecutive samples, and their float16 risks

# The most values in one activation before the batch is divided. The coarse layers still see it whole, which
# keeps a GPU busy. On a CPU, glibc reuses blocks under 32 MB but maps larger ones afresh, page by page.
ACTIVATION_BUDGET = {"cpu": 2**22}
DEFAULT_ACTIVATION_BUDGET = 2**27


class Arithmetic(NamedTuple):
    """The `dtype` and `split` that a plan gives its ops."""

    dtype: torch.dtype
    split: bool = False

    @property
    def guarded(self) -> bool:
        return self.split or self.dtype == torch.float16


HALF, SPLIT = Arithmetic(torch.float16), Arithmetic(torch.float32, split=True)


class Batch(Protocol):
    """A named tuple of what a plan takes for each sample."""

    @property
    def lead(self) -> Tensor:
        """The tensor that sets the batch size, the device and the widest type."""

    @property
    def settings(self) -> Hashable:
        """Whatever is not a tensor."""

    def rows(self, index: slice | Tensor) -> Self: ...

    def tensors(self) -> list[Tensor | None]: ...

    def with_tensors(self, tensors: Sequence[Tensor | None]) -> Self: ...


class Plan(Protocol):
    """A named tuple of weights and options.

    One with a method `chain(inputs, arithmetic)`, which gives its links and their input, gets fused gradients.
    """

    @property
    def uint8(self) -> bool:
        """Whether the result is bytes."""

    @property
    def settings(self) -> Hashable:
        """Whatever decides the launches, apart from the weights."""

    @property
    def result_shape(self) -> tuple[int, ...]:
        """Of one sample."""

    def weights(self) -> list[Weight]: ...

    def compute(self, inputs: Any, arithmetic: Arithmetic, budget: int | None) -> list[Part]:
        """Divides the batch wherever an activation would have more than `budget` values."""


def activation_budget(device: torch.device) -> int:
    return ACTIVATION_BUDGET.get(device.type, DEFAULT_ACTIVATION_BUDGET)
