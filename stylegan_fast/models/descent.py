"""A run of the discriminator's layers as a chain of ops. Each sample's result depends on that sample alone."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stylegan_fast.models import links as kinds
from stylegan_fast.models.links import Link, apply_links
from stylegan_fast.models.plan import HALF, Arithmetic, Part
from stylegan_kernels import Deferred, LayerOptions, Weight
from stylegan_kernels.library import register_tuples

# What a stage does besides its convolution, bias and leaky ReLU.
FROM_RGB, CONV, DOWN, BLUR_DOWN, POOL_LAST = "from_rgb", "conv", "down", "blur_down", "pool_last"


class Stage(NamedTuple):
    """One layer as the ops see it."""

    kind: str
    slope: float
    resolution: int  # of its input
    weight: Weight
    bias: Weight

    @property
    def output_shape(self) -> tuple[int, int, int]:
        size = self.resolution if self.kind in (FROM_RGB, CONV) else self.resolution // 2
        return self.weight.view.shape[0], size, size

    @property
    def largest_activation(self) -> int:
        """Values of one sample."""
        inputs = self.weight.view.shape[1] * self.resolution**2
        return max(inputs, math.prod(self.output_shape) * (4 if self.kind == POOL_LAST else 1))

    def links(self, dtype: torch.dtype) -> list[Link]:
        kind = {FROM_RGB: kinds.FROM_RGB, DOWN: kinds.DOWN, BLUR_DOWN: kinds.DOWN}.get(self.kind, kinds.LAYER)
        options = LayerOptions(blur=self.kind == BLUR_DOWN, slope=self.slope, instance_norm=False)
        link = Link(kind, Arithmetic(dtype), options, self.weight, self.bias)
        return [link, Link(kinds.POOL, link.arithmetic)] if self.kind == POOL_LAST else [link]


class Descent(NamedTuple):
    """Consecutive layers, from images or a real activation to a real activation."""

    stages: tuple[Stage, ...]

    @property
    def uint8(self) -> bool:
        return False

    @property
    def settings(self) -> Hashable:
        return tuple([stage[:3] for stage in self.stages])

    @property
    def result_shape(self) -> tuple[int, int, int]:
        return self.stages[-1].output_shape

    def weights(self) -> list[Weight]:
        return [weight for stage in self.stages for weight in (stage.weight, stage.bias)]

    def compute(self, inputs: "Maps", arithmetic: Arithmetic, budget: int | None) -> list[Part]:
        """The fine layers take a few samples at a time. The batch comes together again once it fits the budget."""
        stages, dtype = self.stages, arithmetic.dtype
        x = apply_links(self._judge(dtype), Deferred(inputs.x))
        if budget is not None and (batch := len(x.raw)) > 1:
            sizes = [stage.largest_activation for stage in stages]
            if fine := max([at + 1 for at, size in enumerate(sizes) if batch * size > budget], default=0):
                most = max(1, budget // max(sizes))
                links = _links(stages[:fine], dtype)
                parts = [apply_links(links, x.rows(slice(at, at + most))) for at in range(0, batch, most)]
                x = Deferred(torch.cat([y.raw for y in parts]), risks=torch.cat([y.risk() for y in parts])[:, None])
                stages = stages[fine:]
        x = apply_links(_links(stages, dtype), x)
        return [(x.activation(), x.risk())]

    def chain(self, inputs: "Maps", arithmetic: Arithmetic) -> tuple[list[Link], Deferred]:
        return self._judge(arithmetic.dtype) + _links(self.stages, arithmetic.dtype), Deferred(inputs.x)

    def _judge(self, dtype: torch.dtype) -> list[Link]:
        """No layer has judged an activation that enters: a hook may have put anything there."""
        return [Link(kinds.LAYER, HALF)] if dtype == torch.float16 and self.stages[0].kind != FROM_RGB else []


class Maps(NamedTuple):
    """What a descent takes for each sample."""

    x: Tensor

    @property
    def lead(self) -> Tensor:
        return self.x

    @property
    def settings(self) -> Hashable:
        return None

    def rows(self, index: slice | Tensor) -> "Maps":
        return Maps(self.x[index])

    def tensors(self) -> list[Tensor | None]:
        return [self.x]

    def with_tensors(self, tensors: Sequence[Tensor | None]) -> "Maps":
        assert tensors[0] is not None
        return Maps(tensors[0])


register_tuples(Stage, Descent, Maps)


def _links(stages: Sequence[Stage], dtype: torch.dtype) -> list[Link]:
    """With no norm to amplify rounding, only float16's range can fail, and split products would share it."""
    return [link for stage in stages for link in stage.links(dtype)]
