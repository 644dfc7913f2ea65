"""The thin layers in CUDA C++ (csrc/). Triton packs the weight before and merges the statistics after."""

import torch

from stylegan_kernels import backends
from stylegan_kernels.deferred import PIXEL_NORM_EPSILON, Deferred
from stylegan_kernels.deferred_triton import empty, kernel_inputs
from stylegan_kernels.launching import address, aligned, current_stream
from stylegan_kernels.layer.adain import defer_adain
from stylegan_kernels.layer.epilogue import epilogue_of
from stylegan_kernels.layer.operands import packed_weight
from stylegan_kernels.layer.options import LayerCall


def run(call: LayerCall) -> Deferred:
    extension, options = backends.extension(), call.options
    assert extension is not None
    assert call.weight is not None
    batch, outputs, height, width = call.output_shape
    x, affine = kernel_inputs(call.x)
    x = aligned(x)
    weight, epilogue = packed_weight(call.weight, x, fragments=True), epilogue_of(call)
    shape = extension.Shape(options.upsample, x.shape[3], outputs, batch, x.shape[1], x.shape[2])
    y = empty(x, batch, height, width, outputs, dtype=torch.float16)
    moments = empty(x, batch, extension.tiles(shape), 3, outputs)
    extension.layer(
        shape, *map(address, (x, affine, weight, epilogue.noise, epilogue.strength, epilogue.bias, y, moments)),
        epilogue.noise_stride, epilogue.strength_gain, epilogue.bias_gain, epilogue.slope,
        call.x.pixel_norm, PIXEL_NORM_EPSILON, options.blurs, options.weakens_bias,
        current_stream(x.device),
    )  # fmt: skip
    return defer_adain([y], moments, call)
