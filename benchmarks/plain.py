"""The networks in plain PyTorch, as the public ports write them: the baseline, and in float64 the truth."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.models.declared import DeclaredModule, Dense
from stylegan_fast.models.descent import BLUR_DOWN, DOWN, FROM_RGB, POOL_LAST
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.discriminator_layers import ConvLayer
from stylegan_fast.models.generator import Generator
from stylegan_fast.models.layers import SynthesisLayer


def folded(module: DeclaredModule, name: str) -> Tensor:
    """A weight with its gain applied once and for all, which spares the baseline a pass on each call."""
    return module.declared(name).effective(torch.float32).clone(memory_format=torch.contiguous_format)


def plain_linear(dense: Dense) -> nn.Linear:
    outputs, inputs = dense.declared("weight").view.shape
    linear = nn.Linear(inputs, outputs, device="meta")
    linear.weight, linear.bias = (nn.Parameter(folded(dense, name), False) for name in ("weight", "bias"))
    return linear


def pixel_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-8)


def four_shifts(kernel: Tensor) -> Tensor:
    w = F.pad(kernel, (1, 1, 1, 1))
    return (w[..., 1:, 1:] + w[..., :-1, 1:] + w[..., 1:, :-1] + w[..., :-1, :-1]).contiguous()


def blur_kernel(like: Tensor, channels: int) -> Tensor:
    taps = like.new_tensor([0.25, 0.5, 0.25])
    return torch.outer(taps, taps).repeat(channels, 1, 1, 1)


def depthwise(x: Tensor, kernel: Tensor) -> Tensor:
    return F.conv2d(x, kernel, padding=1, groups=len(kernel))


class Blur(torch.autograd.Function):
    """Its own adjoint, as the ports declare. Autograd's second derivative would loop over the channels."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor) -> Tensor:
        ctx.kernel = kernel
        return depthwise(x, kernel)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return Blur.apply(gradient, ctx.kernel), None


class PlainLayer(nn.Module):
    weight: Tensor
    bias: Tensor
    strength: Tensor | None
    blur: Tensor

    def __init__(self, layer: SynthesisLayer) -> None:
        super().__init__()
        self.options, self.resolution = layer.options, layer.resolution
        self.kind = next(name for name in ("const", "projection", "weight") if name in layer.forms)
        weight = folded(layer, self.kind)
        if self.kind == "projection":
            weight = weight.permute(0, 2, 3, 1).flatten(0, 2).contiguous()
        elif self.options.upsample:  # nearest upsampling then 3x3 is one 4x4 transposed convolution
            weight = four_shifts(weight.transpose(0, 1).flip(2, 3))
        self.register_buffer("weight", weight)
        self.register_buffer("blur", blur_kernel(weight, layer.out_channels))
        self.register_buffer("bias", folded(layer, "bias"))
        self.register_buffer("strength", folded(layer, "noise_strength") if "noise_strength" in layer.forms else None)
        self.style = None if layer.affine is None else plain_linear(layer.affine)

    def convolve(self, x: Tensor) -> Tensor:
        """The first layer takes w."""
        if self.kind == "const":
            return self.weight.expand(len(x), -1, -1, -1)
        if self.kind == "projection":
            return F.linear(x, self.weight).unflatten(1, (-1, 4, 4))
        if self.options.upsample:
            return F.conv_transpose2d(x, self.weight, stride=2, padding=1)
        return F.conv2d(x, self.weight, padding=1)

    def forward(self, x: Tensor, style: Tensor | None, noise: Tensor | None = None) -> Tensor:
        """Draws fresh noise unless given some."""
        x = self.convolve(x)
        if self.options.blurs:
            x = depthwise(x, self.blur)
        if self.strength is not None:
            if noise is None:
                noise = torch.randn(len(x), 1, self.resolution, self.resolution, device=x.device, dtype=x.dtype)
            x = x + noise * self.strength[:, None, None]
        x = F.leaky_relu(x + self.bias[:, None, None], self.options.slope)
        if self.options.pixel_norm:
            x = pixel_norm(x)
        if style is None:
            return x
        gain, offset = style[:, :, None, None].chunk(2, 1)
        variance, mean = torch.var_mean(x, (2, 3), correction=0, keepdim=True)
        return torch.addcmul(offset, x - mean, (gain + 1) * torch.rsqrt(variance + self.options.epsilon))


class PlainGenerator(nn.Module):
    """An unconditional StyleGAN or Progressive GAN with the weights of `generator`, on its device."""

    rgb_weight: Tensor
    rgb_bias: Tensor

    def __init__(self, generator: Generator) -> None:
        super().__init__()
        self.mapping = nn.Sequential()
        for dense in generator.mapping.children():
            assert isinstance(dense, Dense)
            self.mapping.extend([plain_linear(dense), nn.LeakyReLU(dense.slope)])
        self.layers = nn.ModuleList(PlainLayer(layer) for layer in generator.synthesis.layers)
        torgb = generator.synthesis.blocks[-1].torgb
        assert torgb is not None
        self.register_buffer("rgb_weight", folded(torgb, "weight"))
        self.register_buffer("rgb_bias", folded(torgb, "bias"))

    def forward(self, z: Tensor, noise: Sequence[Tensor] | None = None) -> Tensor:
        x = w = self.mapping(pixel_norm(z))
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, PlainLayer)
            x = layer(x, None if layer.style is None else layer.style(w), None if noise is None else noise[index])
        return F.conv2d(x, self.rgb_weight, self.rgb_bias)


def plain_uint8(images: Tensor) -> Tensor:
    return (images.permute(0, 2, 3, 1) * 127.5 + 128).clamp(0, 255).to(torch.uint8)


class PlainConv(nn.Module):
    weight: Tensor
    bias: Tensor
    blur: Tensor | None

    def __init__(self, layer: ConvLayer) -> None:
        super().__init__()
        self.slope, self.pool_last = layer.slope, layer.kind == POOL_LAST
        self.stride, self.padding = 2 if layer.kind in (DOWN, BLUR_DOWN) else 1, int(layer.kind != FROM_RGB)
        weight = folded(layer, "weight")
        if self.stride == 2:  # 3x3 then a 2x2 mean is one strided 4x4 convolution
            weight = four_shifts(weight) / 4
        self.register_buffer("weight", weight)
        self.register_buffer("bias", folded(layer, "bias"))
        self.register_buffer("blur", blur_kernel(weight, layer.in_channels) if layer.kind == BLUR_DOWN else None)

    def forward(self, x: Tensor) -> Tensor:
        if self.blur is not None:
            x = (Blur.apply if x.requires_grad else depthwise)(x, self.blur)
        x = F.leaky_relu_(F.conv2d(x, self.weight, self.bias, self.stride, self.padding), self.slope)
        return F.avg_pool2d(x, 2) if self.pool_last else x


def conv_layers(discriminator: Discriminator) -> list[ConvLayer]:
    """Those that run at the full level of detail, in order."""
    layers = [module for module in discriminator.modules() if isinstance(module, ConvLayer)]
    return [layers[0], *(layer for layer in layers if layer.kind != FROM_RGB)]


class PlainDiscriminator(nn.Module):
    """The logits of a discriminator with one minibatch deviation map, at its full level of detail."""

    def __init__(self, discriminator: Discriminator) -> None:
        super().__init__()
        last, self.group = discriminator.b4, discriminator.config.mbstd_group
        *body, conv = conv_layers(discriminator)
        self.body = nn.Sequential(*map(PlainConv, body))
        self.head = nn.Sequential(
            PlainConv(conv), nn.Flatten(), plain_linear(last.fc), nn.LeakyReLU(last.fc.slope), plain_linear(last.out)
        )

    def forward(self, images: Tensor) -> Tensor:
        x = self.body(images)
        group = min(self.group or len(x), len(x))
        deviation = (x.unflatten(0, (group, -1)).var(0, correction=0) + 1e-8).sqrt().mean((1, 2, 3), keepdim=True)
        return self.head(torch.cat([x, deviation.repeat(group, 1, 4, 4)], 1))
