"""rosinality/style-based-gan-pytorch. A block's two layers share one w and one noise map."""

import bisect
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stylegan_fast.checkpoints.formats import rosinality
from stylegan_fast.compat.projects.common import TakesZ, are_maps, draw_map, live_tensors
from stylegan_fast.compat.twins import Project, Twin
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.noise import Noise

NO_RANGE = (-1, -1)


class Mapping(TakesZ):
    def forward(self, input: Tensor) -> Tensor:
        return self._engine.w(input) if input.ndim == 2 and self._is_fused() else super().forward(input)


class Synthesis(Twin):
    def _example(self) -> tuple[Any, ...]:
        config = self._engine.config
        w, blocks = torch.randn(1, config.w_dim), len(config.widths)  # one style: two would draw from `random`
        return [w], [draw_map(2 * block, w) for block in range(blocks)], blocks - 1, 0.7

    def forward(
        self,
        style: Sequence[Tensor],
        noise: Sequence[Tensor],
        step: int = 0,
        alpha: float = -1,
        mixing_range: tuple[int, int] = NO_RANGE,
    ) -> Tensor:
        blocks, batch = len(self._engine.config.widths), style[0].shape[0]
        usual = 0 <= step < min(blocks, len(noise)) and all(w.shape == style[0].shape for w in style)
        if not (usual and self._is_fused() and are_maps(noise[: step + 1], batch, 1)):
            return super().forward(style, noise, step, alpha, mixing_range)
        sources = _style_sources(len(style), step, mixing_range)
        if any(sources):
            ws = torch.stack([style[source] for source in sources for _ in range(2)], 1)
        else:
            ws = style[0][:, None].expand(-1, 2 * len(sources), -1)
        maps = tuple([noise[layer // 2] for layer in range(2 * step + 2)])
        lod = float(blocks - 1 - step)
        if step and 0 <= alpha < 1:
            lod += 1 - float(alpha)
        images = self._engine.images(ws, Noise(maps=maps), lod, full_size=False)
        if images.shape[2] < 4 << step:  # a fade that has not begun
            return torch.nn.functional.interpolate(images, scale_factor=2)
        return images


def _style_sources(count: int, step: int, mixing_range: tuple[int, int]) -> list[int]:
    """Which style each block takes. Python's generator is asked just as the project asks it, range or no range."""
    crossovers = sorted(random.sample(range(step), count - 1))
    if mixing_range == NO_RANGE:
        return [bisect.bisect_left(crossovers, block) for block in range(step + 1)]
    return [int(mixing_range[0] <= block <= mixing_range[1]) for block in range(step + 1)]


def _read(model: Any) -> Blueprint:
    return rosinality.read(live_tensors(model), resolution=2 << len(model.generator.progression))


STYLEGAN = Project("rosinality StyleGAN", _read, {"style": Mapping, "generator": Synthesis})
