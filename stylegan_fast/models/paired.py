"""The difference between the images of two nearby latents, carried through the network instead of subtracted."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.models.declared import Dense
from stylegan_fast.models.fusion import Inputs, Run, State, advance, entry, with_small_maps
from stylegan_fast.models.hooks import is_plain
from stylegan_fast.models.layers import SynthesisBlock, SynthesisLayer, ToRGB
from stylegan_fast.models.plan import Arithmetic, Part
from stylegan_fast.models.synthesis import SynthesisNetwork
from stylegan_kernels import Deferred, Secant, Weight, to_rgb
from stylegan_kernels.deferred import UNDERFLOW_FLOOR
from stylegan_kernels.library import register_tuples

Window = tuple[int, int, int, int]  # top, bottom, left, right

# Slopes start at this share of the values' size, which leaves float16 room for them to grow or shrink.
SLOPE_SHARE = 0.25
_PARTS = (SynthesisNetwork, SynthesisBlock, SynthesisLayer, ToRGB, Dense)


class PairedRun(NamedTuple):
    """A run from the first layer to a toRGB. Its result has the window's colours, then their differences."""

    run: Run
    window: Window

    @property
    def uint8(self) -> bool:
        return False

    @property
    def settings(self) -> Hashable:
        return self.run.settings, self.window

    @property
    def result_shape(self) -> tuple[int, int, int]:
        top, bottom, left, right = self.window
        return 2 * self.run.result_shape[0], bottom - top, right - left

    def weights(self) -> list[Weight]:
        return self.run.weights()

    def compute(self, inputs: Inputs, arithmetic: Arithmetic, budget: int | None) -> list[Part]:
        assert inputs.ws_difference is not None
        run, first = self.run, self.run.steps[0]
        x, styles = entry(first, inputs, arithmetic), run.styles(inputs.ws)
        style_changes = run.styles(inputs.ws_difference, biased=False)
        change = torch.zeros_like(x.raw)
        if first.projection is not None:
            change = entry(first, inputs._replace(ws=inputs.ws_difference), arithmetic).raw
        step = _relative_size(change, x.raw, 0)
        if styles:
            whole = [torch.cat([part for part in parts if part is not None], 1) for parts in (style_changes, styles)]
            step = torch.maximum(step, _relative_size(whole[0], whole[1], first.options.style_base))
        step = (step / SLOPE_SHARE).clamp_min(1e-20)
        absent: list[Tensor | None] = [None] * len(run.steps)
        slopes = [None if part is None else part / step[:, None] for part in style_changes]
        x = x._replace(secant=Secant(step, change / step[:, None, None, None]))
        state = State(x, styles or absent, slopes or absent, with_small_maps(inputs.noise, run.steps))
        return advance(run.steps, state, arithmetic, budget and budget // 2, lambda x: self._end(x, arithmetic))

    def _end(self, x: Deferred, arithmetic: Arithmetic) -> Part:
        assert x.secant is not None
        assert self.run.rgb_weight is not None
        assert self.run.rgb_bias is not None
        top, bottom, left, right = self.window
        both, risk = to_rgb(x.window(slice(top, bottom), slice(left, right)), self.run.rgb_weight, self.run.rgb_bias)
        images, slopes = both.chunk(2, 1)
        if arithmetic.guarded:  # slopes that shrank this far were rounded coarsely on the way
            risk = risk.masked_fill(_relative_size(slopes, images, 0) < UNDERFLOW_FLOOR, torch.inf)
        return torch.cat([images, slopes * x.secant.step[:, None, None, None]], 1), risk


register_tuples(PairedRun)


def carries_differences(synthesis: nn.Module) -> bool:
    """False for another project's network, and for ours if a hook would miss the second image."""
    return all(type(module) in _PARTS and is_plain(module, type(module)) for module in synthesis.modules())


def image_difference(
    synthesis: SynthesisNetwork,
    ws: Tensor,
    ws_difference: Tensor,
    noise_mode: str = "random",
    *,
    noise_seeds: Tensor | Sequence[int] | None = None,
    window: Window | None = None,
) -> tuple[Tensor, Tensor]:
    """The images of `ws`, and how those of `ws + ws_difference` differ from them, both cut to `window`.

    The two images of a pair get the same noise. The difference is as precise, relative to its own size, however
    small it is. The network must be one that `carries_differences`.
    """
    inputs = synthesis.inputs(ws, noise_mode, noise_seeds, None)
    difference = synthesis.inputs(ws_difference, "none", None, None).ws
    size, lod = synthesis.img_resolution, synthesis.config.lod
    top, bottom, left, right = window = window or (0, size, 0, size)

    def draw(blocks: int, window: Window | None) -> Tensor:
        layers, torgb = synthesis.layers[: 2 * blocks], synthesis.blocks[blocks - 1].torgb
        assert torgb is not None
        steps = tuple([layer.step(layer.affine) for layer in layers])
        whole = (0, steps[-1].resolution) * 2
        plan = PairedRun(Run(steps, torgb.declared("weight"), torgb.declared("bias")), window or whole)
        own = inputs._replace(ws=inputs.ws[:, : len(steps)], ws_difference=difference[:, : len(steps)])
        return synthesis.executor(plan, own)

    blocks = len(synthesis.block_resolutions) - math.floor(lod)
    if lod == 0:
        both = draw(blocks, window)
    else:  # enlarging and fading are linear, so they act alike on images and on differences
        both = F.interpolate(draw(blocks, None), size)
        if fade := lod - math.floor(lod):
            both = both.lerp(F.interpolate(draw(blocks - 1, None), size), fade)
        both = both[:, :, top:bottom, left:right]
    return both[:, : synthesis.img_channels], both[:, synthesis.img_channels :]


def _relative_size(change: Tensor, values: Tensor, base: float) -> Tensor:
    """For each sample, the RMS of `change` over that of `values` and `base` together."""
    change, values = (t.flatten(1).square().mean(1) for t in (change, values))
    return (change / (values + base**2 + 1e-30)).sqrt()
