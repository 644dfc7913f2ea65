"""The discriminator of StyleGAN and Progressive GAN: images to scores."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.errors import InputError
from stylegan_fast.models.arguments import as_input, as_tensor
from stylegan_fast.models.config import DiscriminatorConfig
from stylegan_fast.models.declared import set_gains
from stylegan_fast.models.discriminator_layers import Block, DownBlock, LastBlock, run_fused
from stylegan_fast.models.executor import ExecutedModule, Executor


class Discriminator(ExecutedModule):
    """Starts with the paper's random initial weights; `load_discriminator` gives a trained one.

    Blocks ..., `b16`, `b8` each hold `fromrgb`, `conv0` and `conv1`.
    The last, `b4`, holds `fromrgb`, `mbstd`, `conv`, `fc`, `out`.
    """

    def __init__(self, config: DiscriminatorConfig, precision: str = "auto") -> None:
        super().__init__()
        self.config, self.executor = config, Executor(precision)
        self.c_dim, self.img_resolution, self.img_channels = config.c_dim, config.img_resolution, config.img_channels
        self.block_resolutions = [4 << level for level in reversed(range(len(config.widths)))]
        for level in reversed(range(1, len(config.widths))):
            self.add_module(f"b{4 << level}", DownBlock(config, level, self.executor))
        self.b4 = LastBlock(config, self.executor)
        self.credit = ""  # who made the weights, and their licence
        set_gains(self, dict(config.gains))

    @property
    def device(self) -> torch.device:
        return self.b4.conv.weight.device

    @property
    def blocks(self) -> list[Block]:
        """The finest first."""
        return [getattr(self, f"b{resolution}") for resolution in self.block_resolutions]

    def forward(
        self, images: Tensor, c: Tensor | None = None, *, lod: float | None = None, force_fp32: bool = False
    ) -> Tensor:
        """Scores [N, 1], higher for what looks real.

        Args:
            images: float [N, C, H, W] in about [-1, 1], of the full size at any level of detail.
            c: labels [N, c_dim], if the model is conditional.
            lod: the level of detail, if not the model's own.
            force_fp32: compute this call in float32, whatever the model's precision.
        """
        if not self.c_dim:
            return self.logits(images, lod=lod, force_fp32=force_fp32)[:, :1]
        if c is None:
            raise InputError(f"this model is conditional: pass labels c of shape [N, {self.c_dim}]")
        images = self._accept(images)
        c = as_input("c", c, (images.shape[0], self.c_dim), self.b4.conv.weight)
        return (self.logits(images, lod=lod, force_fp32=force_fp32) * c).sum(1, keepdim=True)

    def scores_and_penalty(
        self, images: Tensor, c: Tensor | None = None, *, lod: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """The scores [N, 1], and for R1 the squared length [N] of their sum's gradient at each image."""
        with torch.enable_grad():
            images = self._accept(images).detach().requires_grad_()
            scores = self(images, c, lod=lod)
            with torch.autocast(images.device.type, enabled=False):  # it would reach into the backward pass
                (gradient,) = torch.autograd.grad(scores.sum(), images, create_graph=True)
            return scores, gradient.square().sum((1, 2, 3))

    def logits(self, images: Tensor, *, lod: float | None = None, force_fp32: bool = False) -> Tensor:
        """All outputs of the last layer: a score for each label, or the score and then any class logits."""
        x, lod = self._accept(images), self.config.lod if lod is None else lod
        self.config.check_lod(lod)
        if self.b4.mbstd is not None:
            self.b4.mbstd.group_size(x.shape[0])  # refuses a batch before the work, not after it
        dropped = math.floor(lod)
        fade = lod - dropped  # torch.compile gets `lod % 1` wrong once it makes `lod` symbolic
        if dropped:
            x = F.avg_pool2d(x, 2**dropped)
        blocks = self.blocks[dropped:]
        modules = [_entrance(blocks[0]), *blocks[:-1]]
        if fade:
            coarse = _entrance(blocks[1])(F.avg_pool2d(x, 2), force_fp32=force_fp32)
            x, modules = run_fused(modules[:2], x, force_fp32).lerp(coarse, fade), modules[2:]
        return self.b4(run_fused(modules, x, force_fp32))

    def _accept(self, images: Tensor) -> Tensor:
        images = as_tensor(images)
        if not images.is_floating_point():
            raise InputError(f"images are {images.dtype}; expected floats in about [-1, 1], such as bytes / 127.5 - 1")
        shape = None, self.img_channels, self.img_resolution, self.img_resolution
        return as_input("images", images, shape, self.b4.conv.weight)


def _entrance(block: Block) -> nn.Module:
    assert block.fromrgb is not None
    return block.fromrgb
