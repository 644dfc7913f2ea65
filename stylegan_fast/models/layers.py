"""The synthesis network's modules. Each `forward` maps a real activation to a real activation."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stylegan_fast.models.config import GeneratorConfig
from stylegan_fast.models.declared import DeclaredModule, Dense, random_kernel, random_normal
from stylegan_fast.models.executor import Executor
from stylegan_fast.models.fusion import Inputs, Run, Step
from stylegan_fast.models.hooks import is_plain
from stylegan_fast.models.noise import Noise, choose_noise
from stylegan_kernels import LayerOptions, Weight, to_rgb

# Each layer amplifies the rounding of those before it, and more float16 layers than this would pass 3e-3.
MAX_HALF_LAYERS = 10


class SynthesisLayer(DeclaredModule):
    """Layer 0 makes the 4x4 input, other even layers upsample and convolve, and odd layers convolve.

    All then add noise and a bias, apply the leaky ReLU, normalise, and apply the style.
    """

    noise_const: Tensor

    def __init__(self, config: GeneratorConfig, index: int, executor: Executor) -> None:
        super().__init__()
        self.index, self.executor = index, executor
        self.noise_stream = index - index % 2 if config.noise_per_block else index
        self.out_channels, self.resolution = config.widths[index // 2], 4 << index // 2
        self.options = LayerOptions(
            upsample=index > 0 and index % 2 == 0,
            blur=config.blur,
            bias_before_blur=config.bias_before_blur,
            slope=config.slope,
            pixel_norm=config.pixel_norm,
            instance_norm=config.instance_norm,
            epsilon=config.norm_epsilon,
            style_base=config.style_base,
        )
        self.sensitive = self.resolution <= 8 or index < config.num_layers - MAX_HALF_LAYERS
        channels = self.out_channels
        if index == 0 and config.const_input:
            self.declare("const", Weight(torch.ones(channels, 4, 4)))
        elif index == 0:
            matrix = random_normal(4, 4, channels, config.w_dim)  # laid out as the product reads it
            self.declare("projection", Weight(matrix.permute(2, 3, 0, 1), math.sqrt(2 / config.w_dim) / 4))
        else:
            inputs = config.widths[(index - 1) // 2]
            gain = math.sqrt(2 / (9 * inputs))
            if self.options.upsample:  # stored as the transposed convolution that computes it
                self.declare("weight", Weight(random_kernel(inputs, channels, 3), gain, (1, 0, 2, 3), flip=True))
            else:
                self.declare("weight", Weight(random_kernel(channels, inputs, 3), gain))
        self.declare("bias", Weight(torch.zeros(channels)))
        if config.noise:
            self.declare("noise_strength", Weight(torch.zeros(channels)))
            self.declare("noise_const", Weight(random_normal(self.resolution, self.resolution)), trainable=False)
        self.affine = Dense(config.w_dim, 2 * channels, gain=1) if config.styles else None

    def forward(self, x: Tensor | None, w: Tensor, noise: Noise | str = "random", force_fp32: bool = False) -> Tensor:
        """`x` is [N, C, H, W], or None for layer 0; `w` is [N, w_dim]; `noise` may be a noise mode."""
        if isinstance(noise, str):
            noise = choose_noise(noise, w.shape[0], w.device)
        style = None if self.affine is None else self.affine(w)
        return self.executor(Run((self.step(None),)), Inputs(x, w[:, None], noise, style), force_fp32)

    def step(self, affine: Dense | None) -> Step:
        find = self.declared_or_none
        return Step(
            self.index, self.noise_stream, self.out_channels, self.resolution, self.options, self.sensitive,
            find("const"), find("projection"), find("weight"), find("bias"),
            find("noise_strength"), find("noise_const"),
            None if affine is None else affine.declared("weight"), None if affine is None else affine.declared("bias"),
        )  # fmt: skip

    def extra_repr(self) -> str:
        return f"index={self.index}, out_channels={self.out_channels}, resolution={self.resolution}"


class ToRGB(DeclaredModule):
    def __init__(self, channels: int, colours: int) -> None:
        super().__init__()
        self.declare("weight", Weight(random_normal(colours, channels, 1, 1), channels**-0.5))
        self.declare("bias", Weight(torch.zeros(colours)))

    def forward(self, x: Tensor) -> Tensor:
        return to_rgb(x, self.declared("weight"), self.declared("bias"))[0]


class SynthesisBlock(nn.Module):
    """The two layers of one resolution. The network calls `torgb` when this block's output is the image."""

    def __init__(self, config: GeneratorConfig, level: int, executor: Executor) -> None:
        super().__init__()
        self.resolution, self.executor = 4 << level, executor
        self.conv0 = SynthesisLayer(config, 2 * level, executor)
        self.conv1 = SynthesisLayer(config, 2 * level + 1, executor)
        has_output = config.coarse_outputs or level == len(config.widths) - 1
        self.torgb = ToRGB(config.widths[level], config.img_channels) if has_output else None

    def forward(self, x: Tensor | None, ws: Tensor, noise: Noise | str = "random", force_fp32: bool = False) -> Tensor:
        """`ws` is [N, 2, w_dim]."""
        if isinstance(noise, str):
            noise = choose_noise(noise, ws.shape[0], ws.device)
        chain = Chain(self.executor, Inputs(x, ws, noise), force_fp32)
        chain.add_layers([self.conv0, self.conv1])
        return chain.activation()


class Chain:
    """Takes modules in order. It fuses each stretch that nothing watches, and really calls the others."""

    def __init__(self, executor: Executor, inputs: Inputs, force_fp32: bool) -> None:
        self.executor, self.inputs, self.force_fp32 = executor, inputs, force_fp32
        self.x, self.done = inputs.x, 0
        self.waiting: list[Step] = []

    def add_blocks(self, blocks: Sequence[SynthesisBlock], skip: int = 0) -> None:
        """Without their first `skip` layers."""
        for at, block in enumerate(blocks):
            if (done := max(0, skip - 2 * at)) or is_plain(block, SynthesisBlock):
                self.add_layers([block.conv0, block.conv1][done:])
            else:
                self._flush()
                self.x = block(self.x, self._take_ws(2), self.inputs.noise, self.force_fp32)

    def add_layers(self, layers: Sequence[SynthesisLayer]) -> None:
        for layer in layers:
            if is_plain(layer, SynthesisLayer) and ((affine := layer.affine) is None or is_plain(affine, Dense)):
                self.waiting.append(layer.step(affine))
            else:
                self._flush()
                self.x = layer(self.x, self._take_ws(1)[:, 0], self.inputs.noise, self.force_fp32)

    def activation(self) -> Tensor:
        self._flush()
        assert self.x is not None
        return self.x

    def images(self, torgb: ToRGB, uint8: bool) -> Tensor:
        """Ends the chain. The images are bytes only if `uint8` and the last stretch could be fused."""
        if not (self.waiting and is_plain(torgb, ToRGB)):
            return torgb(self.activation())
        return self._execute(Run(tuple(self.waiting), torgb.declared("weight"), torgb.declared("bias"), uint8))

    def _flush(self) -> None:
        if self.waiting:
            self.x, self.waiting = self._execute(Run(tuple(self.waiting))), []

    def _execute(self, run: Run) -> Tensor:
        return self.executor(run, Inputs(self.x, self._take_ws(len(run.steps)), self.inputs.noise), self.force_fp32)

    def _take_ws(self, count: int) -> Tensor:
        self.done += count
        return self.inputs.ws[:, self.done - count : self.done]
