"""davidbau/ganseeing and GAN Dissection."""

from typing import Any

from torch import Tensor

from stylegan_fast.checkpoints.formats import ganseeing
from stylegan_fast.compat.projects.common import TakesZ, live_tensors
from stylegan_fast.compat.twins import Project
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.noise import Noise


class ProgressiveGenerator(TakesZ):
    def forward(self, x: Tensor) -> Tensor:
        if not self._is_fused():
            return super().forward(x)
        engine, size = self._engine, self._engine.config.img_resolution
        output: Any = self._modules[f"output_{size}x{size}"]
        return output.clamp(engine.images(engine.ws_of_latent(x.flatten(1)), Noise()))


def _read(model: Any) -> Blueprint:
    return ganseeing.read(live_tensors(model))


PGGAN = Project("ganseeing PGGAN", _read, {"": ProgressiveGenerator})
