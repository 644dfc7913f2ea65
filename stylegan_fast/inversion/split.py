"""A generator cut in two: the early layers, which decide what is in the picture, and the rest, which draw it."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.errors import InputError, require_count
from stylegan_fast.halves import differ, require_nothing_skipped
from stylegan_fast.latents import labels_of_seeds, seeds_to_z
from stylegan_fast.models.fusion import Inputs
from stylegan_fast.models.generator import Generator, require_generator
from stylegan_fast.models.hooks import is_plain
from stylegan_fast.models.layers import Chain, SynthesisBlock
from stylegan_fast.models.noise import Noise
from stylegan_fast.models.synthesis import SynthesisNetwork
from stylegan_fast.scopes import random_state_kept
from stylegan_kernels.deferred import pixel_norm

DEFAULT_CUT = 4  # after the 8x8 layers
FROZEN_NOISE = Noise(stored=True)


class SplitGenerator:
    """`late(early(latent), latent)` is the generator's image with `noise_mode="const"`.

    The latent is what the synthesis network reads: one w for all layers or, with no mapping network, z followed by
    any label's entries. So a conditional generator needs no label here. `cut` counts the early layers.
    Only `draw_latents` and `require_same_images` touch the host, so a CUDA graph can capture the other calls.
    """

    def __init__(self, G: Generator, cut: int | None = None) -> None:
        require_generator(G)
        require_nothing_skipped(G)
        config = G.config
        self.G, self.latent_dim = G, G.w_dim
        self.latent_name = "w" if config.mapping_widths else "z"
        self.styled = config.styles  # every layer reads the latent, not only the first
        self.on_sphere = config.normalize_latents and not config.mapping_widths
        self._layers = G.synthesis.layers[: 2 * (len(config.widths) - math.floor(config.lod))]
        most = len(self._layers) - (2 if config.lod % 1 else 0)  # an image that fades in reads the block before, too
        self.cut = min(DEFAULT_CUT, most) if cut is None else require_count("cut", cut, 1, most)
        self.layer_shapes = [(one.out_channels, one.resolution, one.resolution) for one in self._layers[: self.cut]]
        self.perturbation_shapes = self.layer_shapes[:-1]  # r itself is only ever what a layer gives

    @torch.no_grad()
    def draw_latents(self, seeds: Iterable[int]) -> Tensor:
        """[N, latent_dim], untruncated. A conditional generator gives each seed the class `seed % c_dim`."""
        seeds, G = list(seeds), self.G
        labels = labels_of_seeds(seeds, G.c_dim)
        return G.mapping(seeds_to_z(seeds, G.z_dim), labels, skip_w_avg_update=True)[:, 0].contiguous()

    def normalized(self, latent: Tensor) -> Tensor:
        """The latent as the layers read it: Progressive GAN ignores the length of z."""
        return pixel_norm(latent) if self.on_sphere else latent

    def ws(self, latent: Tensor) -> Tensor:
        """The latent as `G.synthesis` takes it."""
        return self.normalized(latent)[:, None].repeat(1, self.G.num_ws, 1)

    def layer(self, index: int, x: Tensor | None, latent: Tensor) -> Tensor:
        """The output of one layer, after any AdaIN. Layer 0 takes None for `x`."""
        return self._layers[index](x, self.normalized(latent), FROZEN_NOISE)

    def activations(self, latent: Tensor, perturbations: Sequence[Tensor] | None = None) -> list[Tensor]:
        """Each early layer's output. Perturbations [N, *shape], one for each of `perturbation_shapes`, are added."""
        if perturbations is not None and len(perturbations) != self.cut - 1:
            raise InputError(f"there are {len(perturbations)} perturbations; this split takes {self.cut - 1}")
        outputs: list[Tensor] = []
        for index in range(self.cut):
            x = self.layer(index, outputs[-1] if index else None, latent)
            outputs.append(x if perturbations is None or index == self.cut - 1 else x + perturbations[index])
        return outputs

    def early(self, latent: Tensor, perturbations: Sequence[Tensor] | None = None) -> Tensor:
        """r, the output of the last early layer."""
        if perturbations is not None:
            return self.activations(latent, perturbations)[-1]
        chain = self._chain(None, latent)
        chain.add_layers(self._layers[: self.cut])
        return chain.activation()

    def late(self, r: Tensor, latent: Tensor) -> Tensor:
        """Images [N, C, H, W] at the generator's full size, about [-1, 1] and not clamped."""
        return self._draw(self._chain(r, latent), self.cut)

    def __call__(self, latent: Tensor, perturbations: Sequence[Tensor] | None = None) -> Tensor:
        """Both parts."""
        if perturbations is None:
            return self._draw(self._chain(None, latent), 0)
        return self.late(self.early(latent, perturbations), latent)

    @torch.no_grad()
    def require_same_images(self, draw: Callable[[Tensor], Tensor]) -> None:
        """Refuses a way from latents to images that passes over a hook, unless the hook only looks."""
        synthesis = self.G.synthesis
        if is_plain(synthesis, SynthesisNetwork) and all(is_plain(one, SynthesisBlock) for one in synthesis.blocks):
            return
        latent = self.draw_latents([0])
        with random_state_kept(self.G.device):
            true = synthesis(self.ws(latent), noise_mode="const")
        if differ(draw(latent), true):
            raise InputError(
                "a hook or wrapper on G.synthesis or on an early block changes the images, and this method would pass "
                "over it; hook a layer, such as G.synthesis.b8.conv1, instead"
            )

    def _chain(self, x: Tensor | None, latent: Tensor) -> Chain:
        ws = self.normalized(latent)[:, None].expand(-1, len(self._layers), -1)
        return Chain(self.G.synthesis.executor, Inputs(x, ws, FROZEN_NOISE), force_fp32=False)

    def _draw(self, chain: Chain, first: int) -> Tensor:
        images = self.G.synthesis.draw(chain, self.G.config.lod, False, first)
        return images if images.shape[-1] == self.G.img_resolution else F.interpolate(images, self.G.img_resolution)
