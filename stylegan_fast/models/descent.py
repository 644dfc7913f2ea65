"""A run of the discriminator's layers as a chain of ops. Each sample's result depends on that sample alone."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.models.plan import Arithmetic, Part
from stylegan_kernels import Deferred, LayerOptions, Weight, downsample_layer, from_rgb, synthesis_layer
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

    def apply(self, x: Deferred, dtype: torch.dtype) -> Deferred:
        if self.kind == FROM_RGB:
            return from_rgb(x.raw, self.weight, self.bias, slope=self.slope, dtype=dtype)
        if self.kind in (DOWN, BLUR_DOWN):
            blur = self.kind == BLUR_DOWN
            return downsample_layer(x, self.weight, self.bias, blur=blur, slope=self.slope, dtype=dtype)
        options = LayerOptions(slope=self.slope, instance_norm=False)
        y = synthesis_layer(x, self.weight, self.bias, options=options, dtype=dtype)
        return Deferred(F.avg_pool2d(y.raw, 2), risks=y.risks) if self.kind == POOL_LAST else y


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
        # With no norm to amplify rounding, only float16's range can fail, and split products would share it.
        x, stages, dtype = Deferred(inputs.x), self.stages, arithmetic.dtype
        if dtype == torch.float16 and stages[0].kind != FROM_RGB:
            # No layer has judged this activation: a hook may have put anything there.
            x = synthesis_layer(x, None, options=LayerOptions(slope=1.0, instance_norm=False), dtype=dtype)
        if budget is not None and (batch := len(x.raw)) > 1:
            sizes = [stage.largest_activation for stage in stages]
            if fine := max([at + 1 for at, size in enumerate(sizes) if batch * size > budget], default=0):
                most = max(1, budget // max(sizes))
                parts = [_apply(stages[:fine], x.rows(slice(at, at + most)), dtype) for at in range(0, batch, most)]
                x = Deferred(torch.cat([y.raw for y in parts]), risks=torch.cat([y.risk() for y in parts])[:, None])
                stages = stages[fine:]
        x = _apply(stages, x, dtype)
        return [(x.activation(), x.risk())]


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


def _apply(stages: Sequence[Stage], x: Deferred, dtype: torch.dtype) -> Deferred:
    for stage in stages:
        x = stage.apply(x, dtype)
    return x
