"""fromRGB in Triton. Images are read where they lie."""

import triton
import triton.language as tl

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.deferred_triton import TILE_VALUES, empty
from stylegan_kernels.launching import launch
from stylegan_kernels.layer.adain import defer_adain, empty_moments, store_moments
from stylegan_kernels.layer.epilogue import epilogue_of, leaky_relu, load_vector, store_tile
from stylegan_kernels.layer.options import LayerCall


def run(call: LayerCall) -> Deferred:
    assert call.weight is not None
    batch, channels, height, width = call.output_shape
    images, epilogue = call.x.raw.flatten(2), epilogue_of(call)
    block_channels = min(triton.next_power_of_2(channels), 64)
    block_pixels = min(TILE_VALUES // block_channels, 512)
    tiles = triton.cdiv(height * width, block_pixels)
    y, moments = empty(images, batch, height, width, channels, dtype=call.dtype), empty_moments(call, tiles)
    launch(from_rgb_kernel, tiles * triton.cdiv(channels, block_channels), batch)(
        images, *images.stride(), call.weight.dense(), float(call.weight.gain), epilogue.bias, epilogue.bias_gain,
        epilogue.slope, y, moments, height * width, channels, images.shape[1], block_pixels, block_channels,
    )  # fmt: skip
    return defer_adain([y], moments, call)


@triton.jit
def from_rgb_kernel(
    images: tl.tensor,
    sample_stride: tl.tensor,
    colour_stride: tl.tensor,
    pixel_stride: tl.tensor,
    weight: tl.tensor,
    weight_gain: tl.tensor,
    bias: tl.tensor,
    bias_gain: tl.tensor,
    slope: tl.tensor,
    y: tl.tensor,
    moments: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    COLOURS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    channel_blocks = tl.cdiv(channels, BLOCK_CHANNELS)
    sample, tile = tl.program_id(1).to(tl.int64), tl.program_id(0) // channel_blocks
    channel = tl.program_id(0) % channel_blocks * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    pixel = tile * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    inside = pixel < pixels
    images += sample * sample_stride + pixel.to(tl.int64) * pixel_stride
    total = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32) + load_vector(bias, bias_gain, channel, channels)
    for colour in range(COLOURS):
        column = tl.load(weight + channel * COLOURS + colour, channel < channels, 0.0) * weight_gain
        total += tl.load(images, inside, 0.0).to(tl.float32)[:, None] * column[None, :]
        images += colour_stride
    y += sample * pixels * channels
    total = store_tile(leaky_relu(total, slope), y, pixel, inside, channel, channels)
    if moments is not None:
        tiles = tl.num_programs(0) // channel_blocks
        store_moments(moments, sample * tiles + tile, total, 0.0, 1, inside, channel, channels)
