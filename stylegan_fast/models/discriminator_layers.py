"""The discriminator's modules. Each `forward` maps a real activation to a real activation."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stylegan_fast.errors import InputError
from stylegan_fast.models.arguments import as_input
from stylegan_fast.models.config import DiscriminatorConfig
from stylegan_fast.models.declared import DeclaredModule, Dense, random_kernel
from stylegan_fast.models.descent import BLUR_DOWN, CONV, DOWN, FROM_RGB, POOL_LAST, Descent, Maps, Stage
from stylegan_fast.models.executor import Executor
from stylegan_fast.models.graphs import GraphCache, GraphOwner
from stylegan_fast.models.hooks import is_plain
from stylegan_fast.models.links import apply_links
from stylegan_kernels import Deferred, Weight

DEVIATION_EPSILON = 1e-8


class ConvLayer(DeclaredModule):
    """A convolution, a bias and a leaky ReLU, perhaps with downsampling. With no executor it never uses float16."""

    weight: Tensor

    def __init__(
        self, kind: str, inputs: int, outputs: int, resolution: int, slope: float, executor: Executor | None
    ) -> None:
        super().__init__()
        self.kind, self.resolution, self.slope, self.executor = kind, resolution, slope, executor
        self.in_channels, self.out_channels = inputs, outputs
        size = 1 if kind == FROM_RGB else 3
        self.declare("weight", Weight(random_kernel(outputs, inputs, size), math.sqrt(2 / inputs) / size))
        self.declare("bias", Weight(torch.zeros(outputs)))

    def forward(self, x: Tensor, force_fp32: bool = False) -> Tensor:
        x = self.accept(x)
        if self.executor is None:
            return apply_links(self.stage().links(x.dtype), Deferred(x)).raw
        return self.executor(Descent((self.stage(),)), Maps(x), force_fp32)

    def accept(self, x: Tensor) -> Tensor:
        return as_input("a layer's input", x, (None, self.in_channels, self.resolution, self.resolution), self.weight)

    def stage(self) -> Stage:
        return Stage(self.kind, self.slope, self.resolution, self.declared("weight"), self.declared("bias"))

    def extra_repr(self) -> str:
        return f"{self.kind}, {self.in_channels} to {self.out_channels} channels, resolution={self.resolution}"


class Block(nn.Module):
    """The network calls `fromrgb` when the images enter at this block's resolution."""

    def __init__(self, config: DiscriminatorConfig, level: int, executor: Executor) -> None:
        super().__init__()
        self.resolution = 4 << level
        shape = config.img_channels, config.widths[level], self.resolution
        has_input, slope = config.coarse_inputs or level == len(config.widths) - 1, config.slope
        self.fromrgb = (
            ConvLayer(FROM_RGB, *shape, slope if config.activate_rgb else 1.0, executor) if has_input else None
        )


class DownBlock(Block):
    """`conv0` keeps the resolution and `conv1` halves it."""

    def __init__(self, config: DiscriminatorConfig, level: int, executor: Executor) -> None:
        super().__init__(config, level, executor)
        inputs, outputs = config.widths[level], config.widths[level - 1]
        middle = outputs if config.widen_first else inputs
        kind = POOL_LAST if config.pool_last else BLUR_DOWN if config.blur else DOWN
        self.conv0 = ConvLayer(CONV, inputs, middle, self.resolution, config.slope, executor)
        self.conv1 = ConvLayer(kind, middle, outputs, self.resolution, config.slope, executor)

    def forward(self, x: Tensor, force_fp32: bool = False) -> Tensor:
        return run_fused([self.conv0, self.conv1], x, force_fp32)


class MinibatchDeviation(nn.Module):
    """Appends `features` maps, each the mean over some channels of the deviation within a sample's group.

    Groups are strided: with G of them in the batch, sample j belongs to group j mod G.
    """

    def __init__(self, group: int | None, features: int) -> None:
        super().__init__()
        self.group, self.features = group, features

    def group_size(self, batch: int) -> int:
        if self.group is None or batch <= self.group:
            return batch
        if batch % self.group:
            raise InputError(
                f"the batch has {batch} images, but this discriminator compares them in groups of {self.group}: "
                f"pass a multiple of {self.group}, or fewer than {self.group}"
            )
        return self.group

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        size = max(1, self.group_size(batch))
        groups = x.reshape(size, batch // size, self.features, channels // self.features * height * width)
        deviation = ((groups - groups.mean(0)).square().mean(0) + DEVIATION_EPSILON).sqrt().mean(2)
        return torch.cat([x, deviation.repeat(size, 1)[:, :, None, None].expand(-1, -1, height, width)], 1)

    def extra_repr(self) -> str:
        return f"group={self.group}, features={self.features}"


class LastBlock(Block, GraphOwner):
    """From 4x4 maps to logits. It couples a batch's samples, so it sees them all at once, and never in float16."""

    def __init__(self, config: DiscriminatorConfig, executor: Executor) -> None:
        super().__init__(config, 0, executor)
        width, self.graphs = config.widths[0], GraphCache()
        self.mbstd = MinibatchDeviation(config.mbstd_group, config.mbstd_features) if config.mbstd_features else None
        self.conv = ConvLayer(CONV, width + config.mbstd_features, width, 4, config.slope, None)
        self.fc = Dense(16 * width, config.dense_width, gain=math.sqrt(2), slope=config.slope)
        self.out = Dense(config.dense_width, config.outputs, gain=1)

    def forward(self, x: Tensor) -> Tensor:
        layers = [(self.conv, ConvLayer), (self.fc, Dense), (self.out, Dense)]
        plain = all(is_plain(*pair) for pair in layers) and (
            self.mbstd is None or is_plain(self.mbstd, MinibatchDeviation)
        )
        if not (plain and x.shape[0]):
            return self._logits([x])
        weights = [layer.declared(name) for layer, _ in layers for name in layer.forms]
        group = None if self.mbstd is None else (self.mbstd.group_size(x.shape[0]), self.mbstd.features)
        return self.graphs.result(self._logits, [x], weights, (group, *[layer.slope for layer, _ in layers]))

    def _logits(self, inputs: Sequence[Tensor | None]) -> Tensor:
        x = inputs[0] if self.mbstd is None else self.mbstd(inputs[0])
        return self.out(self.fc(self.conv(x).flatten(1)))


def run_fused(modules: Sequence[nn.Module], x: Tensor, force_fp32: bool) -> Tensor:
    """Applies layers and blocks in order. It fuses each stretch that nothing watches, and really calls the others."""
    waiting: list[ConvLayer] = []
    for module in modules:
        parts: Sequence[nn.Module] = [module]
        if isinstance(module, DownBlock) and is_plain(module, DownBlock):
            parts = [module.conv0, module.conv1]
        for part in parts:
            if isinstance(part, ConvLayer) and is_plain(part, ConvLayer):
                waiting.append(part)
            else:
                x, waiting = part(_execute(waiting, x, force_fp32), force_fp32=force_fp32), []
    return _execute(waiting, x, force_fp32)


def _execute(layers: list[ConvLayer], x: Tensor, force_fp32: bool) -> Tensor:
    if not layers:
        return x
    assert layers[0].executor is not None
    return layers[0].executor(
        Descent(tuple([layer.stage() for layer in layers])), Maps(layers[0].accept(x)), force_fp32
    )
