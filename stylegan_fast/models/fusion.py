"""A run of layers as a chain of ops, each AdaIN deferred to the op after it."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stylegan_fast.models.links import CENTRE, LAYER, TO_RGB, Link
from stylegan_fast.models.noise import Noise
from stylegan_fast.models.plan import HALF, SPLIT, Arithmetic, Part
from stylegan_kernels import Deferred, LayerOptions, Weight, grouped_linear, seeded_noise, seeded_noises, to_rgb
from stylegan_kernels.library import register_tuples

MAX_SMALL_MAP = 64  # pixels a side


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

    def links(self, style: Tensor | None, noise: Noise, arithmetic: Arithmetic) -> list[Link]:
        arithmetic, options = SPLIT if arithmetic == HALF and self.sensitive else arithmetic, self.options
        terms = self.weight, self.bias, self.noise_strength, style, _noise_map(self, noise)
        link = Link(LAYER, arithmetic, options, *terms)
        if self.weight is not None or not options.instance_norm:
            return [link]
        # The first map is constant before training. Its scale is then 1e4, and a deferred shift would cancel even in
        # float32, so the map is centred before its instance norm.
        return [
            link._replace(options=options._replace(instance_norm=False), style=None),
            Link(CENTRE, arithmetic),
            Link(LAYER, arithmetic, options._replace(slope=1.0, pixel_norm=False), style=style),
        ]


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
        styles = self.styles(inputs.ws) or [inputs.style] * len(self.steps)
        noise = with_small_maps(inputs.noise, self.steps)
        state = State(entry(self.steps[0], inputs, arithmetic), styles, [None] * len(styles), noise)
        return advance(self.steps, state, arithmetic, budget, self._end)

    def chain(self, inputs: "Inputs", arithmetic: Arithmetic) -> tuple[list[Link], Deferred]:
        styles = self.styles(inputs.ws) or [inputs.style] * len(self.steps)
        pairs, noise = zip(self.steps, styles, strict=True), with_small_maps(inputs.noise, self.steps)
        links = [link for step, style in pairs for link in step.links(style, noise, arithmetic)]
        if self.rgb_weight is not None:
            links.append(Link(TO_RGB, arithmetic, weight=self.rgb_weight, bias=self.rgb_bias))
        return links, entry(self.steps[0], inputs, arithmetic)

    def styles(self, ws: Tensor, *, biased: bool = True) -> list[Tensor | None]:
        """Empty if the run computes none."""
        weights = [step.style_weight for step in self.steps if step.style_weight is not None]
        biases = [step.style_bias for step in self.steps if step.style_bias is not None]
        return list(grouped_linear(ws, weights, biases if biased else None)) if weights else []

    def _end(self, x: Deferred) -> Part:
        if self.rgb_weight is None or self.rgb_bias is None:
            return x.activation(), x.risk()
        return to_rgb(x, self.rgb_weight, self.rgb_bias, uint8=self.uint8)


class Inputs(NamedTuple):
    """What a run takes for each sample."""

    x: Tensor | None  # the real activation before the run, unless it starts the network
    ws: Tensor  # [N, steps, w_dim]
    noise: Noise
    style: Tensor | None = None  # for a run of one layer that computed its own
    ws_difference: Tensor | None = None  # for a paired run

    @property
    def lead(self) -> Tensor:
        return self.ws

    @property
    def settings(self) -> Hashable:
        return self.noise.stored

    def rows(self, index: slice | Tensor) -> "Inputs":
        x, style, difference = _rows([self.x, self.style, self.ws_difference], index)
        return Inputs(x, self.ws[index], self.noise.rows(index), style, difference)

    def tensors(self) -> list[Tensor | None]:
        return [self.x, self.ws, self.style, self.ws_difference, self.noise.seeds, *self.noise.maps]

    def with_tensors(self, tensors: Sequence[Tensor | None]) -> "Inputs":
        x, ws, style, difference, seeds, *maps = tensors
        assert ws is not None
        return Inputs(x, ws, Noise(self.noise.stored, seeds, tuple(maps)), style, difference)


class State(NamedTuple):
    """Some samples on their way through a run. The lists have an entry for each step."""

    x: Deferred
    styles: list[Tensor | None]
    style_slopes: list[Tensor | None]
    noise: Noise

    def rows(self, index: slice) -> "State":
        styles, slopes = _rows(self.styles, index), _rows(self.style_slopes, index)
        return State(self.x.rows(index), styles, slopes, self.noise.rows(index))


register_tuples(Step, Run, Inputs, Noise)


def _rows(tensors: Sequence[Tensor | None], index: slice | Tensor) -> list[Tensor | None]:
    return [None if tensor is None else tensor[index] for tensor in tensors]


def entry(step: Step, inputs: Inputs, arithmetic: Arithmetic) -> Deferred:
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
    variance, mean = torch.var_mean(inputs.x.detach().float(), (2, 3), correction=0)
    return Deferred(inputs.x, risks=mean.square().sum(1, keepdim=True) / variance.sum(1, keepdim=True))


def advance(
    steps: Sequence[Step],
    state: State,
    arithmetic: Arithmetic,
    budget: int | None,
    end: Callable[[Deferred], Part],
    start: int = 0,
) -> list[Part]:
    """Runs the steps from `start` on, and then `end` on each part that the batch was divided into."""
    batch = state.x.raw.shape[0]
    for at in range(start, len(steps)):
        step = steps[at]
        if budget is not None and batch > (most := max(1, budget // (step.channels * step.resolution**2))):
            groups = [state.rows(slice(first, first + most)) for first in range(0, batch, most)]
            return [part for group in groups for part in advance(steps, group, arithmetic, budget, end, at)]
        x = state.x
        for link in step.links(state.styles[at], state.noise, arithmetic):
            x = link.apply(x, None if link.style is None else state.style_slopes[at])
        state = state._replace(x=x)
    return [end(state.x)]


def with_small_maps(noise: Noise, steps: Sequence[Step]) -> Noise:
    """Draws the coarse layers' seeded maps in one call."""
    if noise.seeds is None:
        return noise
    small = [step for step in steps if step.noise_strength is not None and step.resolution <= MAX_SMALL_MAP]
    drawn = seeded_noises(noise.seeds, [(step.noise_stream, step.resolution, step.resolution) for step in small])
    maps = {step.layer: one for step, one in zip(small, drawn, strict=True)}
    return noise._replace(maps=tuple([maps.get(layer) for layer in range(steps[-1].layer + 1)]))


def _noise_map(step: Step, noise: Noise) -> Tensor | None:
    if step.noise_strength is None:
        return None
    if noise.maps and (noise.seeds is None or noise.maps[step.layer] is not None):
        return noise.maps[step.layer]
    if noise.seeds is not None:
        return seeded_noise(noise.seeds, step.noise_stream, step.resolution, step.resolution)
    if noise.stored and step.noise_const is not None:
        return step.noise_const.stored.reshape(1, 1, step.resolution, step.resolution)
    return None
