"""The lernapparat notebook's `g_all`: a sequence of `g_mapping`, perhaps `truncation`, and `g_synthesis`."""

import dataclasses
from typing import Any

from torch import Tensor

from stylegan_fast.checkpoints.formats import lernapparat
from stylegan_fast.compat.projects.common import TakesWs, TakesZ, are_maps, draw_map, live_tensors, with_live_gains
from stylegan_fast.compat.twins import Project
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.noise import Noise

NUM_WS = 18  # at any resolution


class Mapping(TakesZ):
    def forward(self, x: Tensor) -> Tensor:
        return self._engine.w(x)[:, None].expand(-1, NUM_WS, -1) if self._is_fused() else super().forward(x)


class Synthesis(TakesWs):
    def forward(self, dlatents_in: Tensor) -> Tensor:
        fixed = [source.noise for source in self._watch.noise_sources]
        if not (self._is_fused() and are_maps(fixed, dlatents_in.shape[0], 2)):
            return super().forward(dlatents_in)
        dtype = self._engine.like.dtype
        maps = [draw_map(layer, dlatents_in, dtype) if given is None else given for layer, given in enumerate(fixed)]
        return self._engine.images(dlatents_in, Noise(maps=tuple(maps)))


def _read(model: Any) -> Blueprint:
    tensors = {name: t for name, t in live_tensors(model).items() if name.startswith(("g_mapping.", "g_synthesis."))}
    children = {name.rpartition(".")[2] for name, _ in model.g_synthesis.named_modules()}
    blueprint = lernapparat.read(tensors, blur="intermediate" in children)
    config, weights = with_live_gains(blueprint, model, weight="w_mul", bias="b_mul")
    return Blueprint(dataclasses.replace(config, instance_norm="instance_norm" in children), weights)


STYLEGAN = Project("lernapparat StyleGAN", _read, {"g_mapping": Mapping, "g_synthesis": Synthesis})
