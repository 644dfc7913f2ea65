"""genforce/genforce."""

from typing import Any

import torch
from torch import Tensor

from stylegan_fast.checkpoints.formats import genforce
from stylegan_fast.compat.engine import normalized
from stylegan_fast.compat.projects.common import TakesWs, TakesZ, host_noise, live_tensors, with_live_gains
from stylegan_fast.compat.twins import Project
from stylegan_fast.errors import InputError
from stylegan_fast.models.arguments import as_input
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.noise import Noise

STYLE_KEYS = [f"style{layer:02d}" for layer in range(24)]


class Mapping(TakesZ):
    label_weight: Tensor

    def forward(self, z: Tensor, label: Tensor | None = None) -> dict[str, Any]:
        if not self._is_fused():
            return super().forward(z, label)
        w, extra = self._engine.w(z, label), {}
        if self._engine.config.c_dim and label is not None:
            extra["embedding"] = label @ self.label_weight
            z = torch.cat([z, extra["embedding"]], 1)
        return {"z": normalized(z), "label": label, "w": w, **extra}


class Synthesis(TakesWs):
    lod: Tensor
    final_activate: torch.nn.Module

    def forward(self, wp: Tensor, lod: float | None = None, randomize_noise: bool = False) -> dict[str, Tensor]:
        if not self._is_fused():
            return super().forward(wp, lod, randomize_noise)
        engine, lod = self._engine, float(self.lod if lod is None else lod)
        engine.config.check_lod(lod)
        styles = dict(zip(STYLE_KEYS, engine.styles(wp, lod), strict=False))
        noise = host_noise(engine.layers_at(lod), wp) if randomize_noise else Noise(stored=True)
        return {"wp": wp, **styles, "image": self.final_activate(engine.images(wp, noise, lod))}


class ProgressiveGenerator(TakesZ):
    lod: Tensor
    final_activate: torch.nn.Module

    def forward(
        self, z: Tensor, label: Tensor | None = None, lod: float | None = None, **ignored: Any
    ) -> dict[str, Any]:
        if not self._is_fused():
            return super().forward(z, label, lod, **ignored)
        engine, config = self._engine, self._engine.config
        z = normalized(as_input("z", z, (None, config.z_dim), engine.like))
        if config.c_dim:
            if label is None:
                raise InputError(f"this model is conditional: pass a label of shape [N, {config.c_dim}]")
            z = torch.cat([z, as_input("label", label, (len(z), config.c_dim), engine.like)], 1)
        images = engine.images(engine.ws_of_latent(z), Noise(), float(self.lod if lod is None else lod))
        return {"z": z.to(images.dtype), "label": label, "image": self.final_activate(images)}


def _read_stylegan(model: Any) -> Blueprint:
    blueprint = genforce.read_stylegan(live_tensors(model), fused_scale=model.synthesis.fused_scale)
    return with_live_gains(blueprint, model, weight="wscale", bias="bscale")


def _read_pggan(model: Any) -> Blueprint:
    blueprint = genforce.read_pggan(live_tensors(model), label_size=model.label_size, fused_scale=model.fused_scale)
    return with_live_gains(blueprint, model, weight="wscale")


STYLEGAN = Project("genforce StyleGAN", _read_stylegan, {"mapping": Mapping, "synthesis": Synthesis})
PGGAN = Project("genforce PGGAN", _read_pggan, {"": ProgressiveGenerator})
