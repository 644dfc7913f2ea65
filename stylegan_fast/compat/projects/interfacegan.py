"""genforce/interfacegan. A fractional level of detail shows the finer block alone."""

from typing import Any

from torch import Tensor

from stylegan_fast.checkpoints.formats import interfacegan
from stylegan_fast.compat.projects.common import TakesWs, TakesZ, draw_map, host_noise, live_tensors
from stylegan_fast.compat.twins import Project
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.noise import Noise


class Mapping(TakesZ):
    def forward(self, x: Tensor) -> Tensor:
        return self._engine.w(x) if self._is_fused() else super().forward(x)


class Synthesis(TakesWs):
    lod: Tensor

    def forward(self, w: Tensor) -> Tensor:
        if not self._is_fused():
            return super().forward(w)
        lod = self.lod.item() // 1
        return self._engine.images(w, self._noise(self._engine.layers_at(lod), w), lod)

    def _noise(self, layers: int, w: Tensor) -> Noise:
        sources = self._watch.noise_sources[:layers]
        random = [source.randomize_noise for source in sources]
        if not any(random):
            return Noise(stored=True)
        if random[0] and w.device.type == "cpu":
            draw_map(0, w)  # the project runs its first layer twice
        if all(random):
            return host_noise(layers, w)
        return Noise(maps=tuple([draw_map(at, w) if random[at] else source.noise for at, source in enumerate(sources)]))


class ProgressiveGenerator(TakesZ):
    lod: Tensor

    def forward(self, x: Tensor) -> Tensor:
        if not self._is_fused():
            return super().forward(x)
        return self._engine.images(self._engine.ws_of_latent(x), Noise(), self.lod.item() // 1)


def _read_stylegan(model: Any) -> Blueprint:
    return interfacegan.read_stylegan(live_tensors(model))


def _read_pggan(model: Any) -> Blueprint:
    return interfacegan.read_pggan(live_tensors(model))


STYLEGAN = Project("InterFaceGAN StyleGAN", _read_stylegan, {"mapping": Mapping, "synthesis": Synthesis})
PGGAN = Project("InterFaceGAN PGGAN", _read_pggan, {"": ProgressiveGenerator})
