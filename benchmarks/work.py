"""The arithmetic and the memory traffic that each op cannot avoid: every input read once, every output written once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from benchmarks.plain import conv_layers
from stylegan_fast.models.config import GeneratorConfig
from stylegan_fast.models.descent import FROM_RGB, POOL_LAST, Stage
from stylegan_fast.models.discriminator import Discriminator

WEIGHT_BYTES = 4  # parameters, styles and noise maps are float32


class Work(NamedTuple):
    flops: int
    traffic: int  # bytes
    dtype: torch.dtype = torch.float32  # of the products' operands


def layer_work(batch: int, inputs: int, outputs: int, resolution: int, upsample: bool, dtype: torch.dtype) -> Work:
    """Upsampling adds no products: conv(up(x)) is nine for each input pixel, then a box sum."""
    pixels = batch * resolution**2
    input_pixels = pixels // 4 if upsample else pixels
    activations = (input_pixels * inputs + pixels * outputs) * dtype.itemsize
    return Work(2 * 9 * inputs * outputs * input_pixels, activations + 9 * inputs * outputs * WEIGHT_BYTES, dtype)


def noise_work(batch: int, resolution: int) -> Work:
    return Work(0, batch * resolution**2 * WEIGHT_BYTES)


def rgb_work(batch: int, channels: int, colours: int, resolution: int, uint8: bool, dtype: torch.dtype) -> Work:
    pixels = batch * resolution**2
    return Work(2 * pixels * channels * colours, pixels * (channels * dtype.itemsize + colours * (1 if uint8 else 4)))


def linear_work(batch: int, inputs: int, widths: Sequence[int]) -> Work:
    values = sum(inputs * outputs + batch * (inputs + outputs) for outputs in widths)
    return Work(2 * batch * inputs * sum(widths), values * WEIGHT_BYTES)


def generator_work(config: GeneratorConfig, batch: int, dtype: torch.dtype) -> list[Work]:
    """Noise counts for nothing, since a layer could make its own."""
    widths = [width for width in config.widths for _ in range(2)]
    mapping = zip((config.z_dim, *config.mapping_widths), config.mapping_widths, strict=False)
    work = [linear_work(batch, inputs, [outputs]) for inputs, outputs in mapping]
    if config.styles:
        work.append(linear_work(batch, config.w_dim, [2 * width for width in widths]))
    if not config.const_input:
        work.append(linear_work(batch, config.w_dim, [16 * widths[0]]))
    for index in range(1, len(widths)):
        work.append(layer_work(batch, widths[index - 1], widths[index], 4 << index // 2, index % 2 == 0, dtype))
    return [*work, rgb_work(batch, widths[-1], config.img_channels, config.img_resolution, False, dtype)]


def stage_work(stage: Stage, batch: int, dtype: torch.dtype) -> Work:
    """Downsampling before the leaky ReLU leaves nine products for each output; after it, thirty-six."""
    weights, inputs = stage.weight.stored.numel(), stage.weight.view.shape[1] * stage.resolution**2
    pixels = (stage.resolution if stage.kind == POOL_LAST else stage.output_shape[1]) ** 2
    operands = torch.float32 if stage.kind == FROM_RGB else dtype
    activations = inputs * operands.itemsize + math.prod(stage.output_shape) * dtype.itemsize
    return Work(2 * weights * pixels * batch, batch * activations + weights * WEIGHT_BYTES, operands)


def discriminator_work(discriminator: Discriminator, batch: int, dtype: torch.dtype) -> list[Work]:
    config, (*body, conv) = discriminator.config, conv_layers(discriminator)
    return [
        *(stage_work(layer.stage(), batch, dtype) for layer in body),
        stage_work(conv.stage(), batch, torch.float32),
        linear_work(batch, 16 * config.widths[0], [config.dense_width]),
        linear_work(batch, config.dense_width, [config.outputs]),
    ]
