"""The synthesis network: per-layer w to images."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.errors import InputError
from stylegan_fast.models.arguments import as_input
from stylegan_fast.models.config import GeneratorConfig
from stylegan_fast.models.executor import Executor, require_finite
from stylegan_fast.models.fusion import Inputs
from stylegan_fast.models.graphs import GraphOwner
from stylegan_fast.models.layers import Chain, SynthesisBlock, SynthesisLayer
from stylegan_fast.models.noise import Noise, choose_noise
from stylegan_kernels import to_uint8


class SynthesisNetwork(GraphOwner):
    """Blocks `b4`, `b8`, ... each hold layers `conv0` and `conv1`, and a `torgb`."""

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.config, self.executor = config, Executor()
        self.num_ws, self.w_dim = config.num_ws, config.w_dim
        self.img_resolution, self.img_channels = config.img_resolution, config.img_channels
        self.block_resolutions = [4 << level for level in range(len(config.widths))]
        for level, resolution in enumerate(self.block_resolutions):
            self.add_module(f"b{resolution}", SynthesisBlock(config, level, self.executor))

    @property
    def blocks(self) -> list[SynthesisBlock]:
        return [getattr(self, f"b{resolution}") for resolution in self.block_resolutions]

    @property
    def layers(self) -> list[SynthesisLayer]:
        return [layer for block in self.blocks for layer in (block.conv0, block.conv1)]

    def forward(
        self,
        ws: Tensor,
        noise_mode: str = "random",
        force_fp32: bool = False,
        fused_modconv: bool | None = None,
        *,
        noise_seeds: Tensor | Sequence[int] | None = None,
        noise: Sequence[Tensor | None] | None = None,
        lod: float | None = None,
        uint8: bool = False,
    ) -> Tensor:
        """Images for `ws` [N, num_ws, w_dim]: float32 [N, C, H, W], about [-1, 1] and not clamped.

        Args:
            noise_mode: "random", "const" (each layer's stored map) or "none".
            force_fp32: compute this call in float32, whatever the model's precision.
            fused_modconv: ignored; scripts for StyleGAN2 pass it.
            noise_seeds: an integer for each sample, on which alone its "random" noise then depends.
            noise: instead of a mode, for each layer a map [N or 1, 1, r, r], or None for no noise there.
            lod: the level of detail, if not the model's own. Images keep their full size.
            uint8: return bytes [N, H, W, C] instead, and raise `NonFiniteImageError` rather than hide a NaN.
        """
        inputs = self.inputs(ws, noise_mode, noise_seeds, noise)
        lod = self.config.lod if lod is None else lod
        self.config.check_lod(lod)
        images = self.draw(Chain(self.executor, inputs, force_fp32), lod, uint8 and lod == 0)
        if lod >= 1:
            images = F.interpolate(images, self.img_resolution)
        if uint8 and images.dtype != torch.uint8:
            return require_finite(to_uint8(images), images.flatten(1).abs().amax(1))
        return images

    def draw(self, chain: Chain, lod: float, uint8: bool, first: int = 0) -> Tensor:
        """Images at the size of the finest block that `lod` uses. The chain holds the input of layer `first`."""
        *coarser, finest = self.blocks[: len(self.block_resolutions) - math.floor(lod)]
        chain.add_blocks(coarser, first)
        fading = None
        if fade := lod - math.floor(lod):  # torch.compile gets `lod % 1` wrong once it makes `lod` symbolic
            assert coarser[-1].torgb is not None
            fading = F.interpolate(coarser[-1].torgb(chain.activation()), scale_factor=2)
        chain.add_blocks([finest], first - 2 * len(coarser))
        assert finest.torgb is not None
        images = chain.images(finest.torgb, uint8)
        return images if fading is None else images.lerp(fading, fade)

    def inputs(
        self,
        ws: Tensor,
        noise_mode: str,
        noise_seeds: Tensor | Sequence[int] | None,
        noise: Sequence[Tensor | None] | None,
    ) -> Inputs:
        """The checked arguments of a call, with a w for every layer."""
        like = next(self.parameters())
        ws = as_input("ws", ws, (None, self.num_ws, self.w_dim), like).expand(-1, self.config.num_layers, -1)
        if noise is None:
            return Inputs(None, ws, choose_noise(noise_mode, ws.shape[0], ws.device, noise_seeds))
        return Inputs(None, ws, self._given_noise(noise, ws.shape[0], like))

    def _given_noise(self, maps: Sequence[Tensor | None], batch: int, like: Tensor) -> Noise:
        if len(maps) != self.config.num_layers:
            raise InputError(f"noise has {len(maps)} entries; this model has {self.config.num_layers} layers")
        checked: list[Tensor | None] = []
        for index, given in enumerate(maps):
            if given is not None:
                size, rows = 4 << index // 2, 1 if given.shape[0] == 1 else batch
                given = as_input(f"noise[{index}]", given, (rows, 1, size, size), like)
            checked.append(given)
        return Noise(maps=tuple(checked))
