"""A run of layers as a chain of ops, each AdaIN deferred to the op after it."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stylegan_fast.models.noise import Noise
from stylegan_fast.models.plan import HALF, SPLIT, Arithmetic, Part
from stylegan_kernels import Deferred, LayerOptions, Weight, grouped_linear, seeded_noise, synthesis_layer, to_rgb
from stylegan_kernels.library import register_tuples


class Step(NamedTuple):
    """One layer as the ops see it."""

    layer: int  # its place in the network
    noise_stream: int  # layers with equal streams draw equal random maps
    channels: int
    resolution: int
    options: LayerOptions
    sensitive: bool  # so many layers amplify its rounding that float16 will not do
    const: Weight | None  # [C, 4, 4]: the first layer's input, or else
    projection: Weight | None  # [C, w_dim, 4, 4]: the dense layer that makes it from w
    weight: Weight | None
    bias: Weight | None
    noise_strength: Weight | None
    noise_const: Weight | None
    style_weight: Weight | None
    style_bias: Weight | None


class Run(NamedTuple):
    """Consecutive layers, then perhaps a toRGB."""

    steps: tuple[Step, ...]
    rgb_weight: Weight | None = None
    rgb_bias: Weight | None = None
    uint8: bool = False

    @property
    def settings(self) -> Hashable:
        return tuple([step[:6] for step in self.steps]), self.uint8

    @property
    def result_shape(self) -> tuple[int, int, int]:
        size = self.steps[-1].resolution
        channels = self.steps[-1].channels if self.rgb_weight is None else self.rgb_weight.view.shape[0]
        return (size, size, channels) if self.uint8 else (channels, size, size)

    def weights(self) -> list[Weight]:
        return [field for part in (*self.steps, self) for field in part if isinstance(field, Weight)]

    def compute(self, inputs: "Inputs", arithmetic: Arithmetic, budget: int | None) -> list[Part]:
        """The images, or with no toRGB the real activation."""
        styles: list[Tensor | None] = [inputs.style] * len(self.steps)
        if self.steps[0].style_weight is not None:
            weights = [step.style_weight for step in self.steps if step.style_weight is not None]
            biases = [step.style_bias for step in self.steps if step.style_bias is not None]
            styles = list(grouped_linear(inputs.ws, weights, biases))
        return _advance(self, 0, _entry(self.steps[0], inputs, arithmetic), styles, inputs.noise, arithmetic, budget)


class Inputs(NamedTuple):
    """What a run takes for each sample."""

    x: Tensor | None  # the real activation before the run, unless it starts the network
    ws: Tensor  # [N, steps, w_dim]
    noise: Noise
    style: Tensor | None = None  # for a run of one layer that computed its own

    @property
    def lead(self) -> Tensor:
        return self.ws

    @property
    def settings(self) -> Hashable:
        return self.noise.stored

    def rows(self, index: slice | Tensor) -> "Inputs":
        x, style = (None if t is None else t[index] for t in (self.x, self.style))
        return Inputs(x, self.ws[index], self.noise.rows(index), style)

    def tensors(self) -> list[Tensor | None]:
        return [self.x, self.ws, self.style, self.noise.seeds, *self.noise.maps]

    def with_tensors(self, tensors: Sequence[Tensor | None]) -> "Inputs":
        x, ws, style, seeds, *maps = tensors
        assert ws is not None
        return Inputs(x, ws, Noise(self.noise.stored, seeds, tuple(maps)), style)


register_tuples(Step, Run, Inputs, Noise)


def _entry(step: Step, inputs: Inputs, arithmetic: Arithmetic) -> Deferred:
    ws = inputs.ws
    if step.const is not None:
        return Deferred(step.const.effective(ws.dtype).reshape(1, -1, 4, 4).expand(ws.shape[0], -1, -1, -1))
    if step.projection is not None:
        matrix = Weight(step.projection.unscaled().permute(2, 3, 0, 1).flatten(0, 2), step.projection.gain)
        return Deferred(grouped_linear(ws[:, :1], [matrix])[0].unflatten(1, (4, 4, -1)).permute(0, 3, 1, 2))
    assert inputs.x is not None
    if arithmetic != HALF or step.sensitive:
        return Deferred(inputs.x)
    # No layer has judged this activation: a hook may have put anything there.
    variance, mean = torch.var_mean(inputs.x.float(), (2, 3), correction=0)
    return Deferred(inputs.x, risks=mean.square().sum(1, keepdim=True) / variance.sum(1, keepdim=True))


def _advance(
    run: Run,
    start: int,
    x: Deferred,
    styles: list[Tensor | None],
    noise: Noise,
    arithmetic: Arithmetic,
    budget: int | None,
) -> list[Part]:
    batch = x.raw.shape[0]
    for at in range(start, len(run.steps)):
        step = run.steps[at]
        most = batch if budget is None else max(1, budget // (step.channels * step.resolution**2))
        if budget is not None and batch > most:
            parts = []
            for first in range(0, batch, most):
                rows = slice(first, first + most)
                some_styles = [None if style is None else style[rows] for style in styles]
                parts += _advance(run, at, x.rows(rows), some_styles, noise.rows(rows), arithmetic, budget)
            return parts
        dtype, split = SPLIT if arithmetic == HALF and step.sensitive else arithmetic
        terms = step.weight, step.bias, styles[at], _noise_map(step, noise), step.noise_strength
        x = synthesis_layer(x, *terms, step.options, dtype=dtype, split=split)
    if run.rgb_weight is None or run.rgb_bias is None:
        return [(x.activation(), x.risk())]
    return [to_rgb(x, run.rgb_weight, run.rgb_bias, uint8=run.uint8)]


def _noise_map(step: Step, noise: Noise) -> Tensor | None:
    if step.noise_strength is None:
        return None
    if noise.maps:
        return noise.maps[step.layer]
    if noise.seeds is not None:
        return seeded_noise(noise.seeds, step.noise_stream, step.resolution, step.resolution)
    if noise.stored and step.noise_const is not None:
        return step.noise_const.stored.reshape(1, 1, step.resolution, step.resolution)
    return None
