"""Compiles Triton kernels for a GPU that need not be here, and prints a line of JSON about each.

python -m tests.kernels.compile_triton 86 [--everything]

It needs a process of its own, because Triton chooses between compiling and interpreting when it is imported.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

import stylegan_kernels as ops
from stylegan_fast import Discriminator, DiscriminatorConfig, Generator, GeneratorConfig
from stylegan_fast.models.backward import Tape, walk_back
from stylegan_fast.models.descent import Descent, Maps
from stylegan_fast.models.fusion import Inputs, Run
from stylegan_fast.models.noise import choose_noise
from stylegan_fast.models.paired import PairedRun
from stylegan_fast.models.plan import HALF, SPLIT, Arithmetic
from stylegan_fast.perception.comparison import Comparison, ImagePairs, VggStage
from stylegan_fast.perception.vgg_weights import STAGES, vgg_shapes

# Of one multiprocessor, from the CUDA programming guide: KB of shared memory, warps and blocks.
LIMITS = {80: (164, 64, 32), 86: (100, 48, 16), 90: (228, 64, 32)}


def resident_blocks(metadata, registers):
    """Each quarter of a multiprocessor deals out 16,384 registers, 256 at a time. A block reserves one more KB."""
    shared, warps, blocks = LIMITS[metadata.target.arch]
    warps = min(warps, 4 * (64 // triton.cdiv(registers, 8)))
    return min(blocks, warps // metadata.num_warps, shared * 1024 // (metadata.shared + 1024))


def describe(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    ptx, registers = kernel.asm["ptx"], int(re.search(r"REG:(\d+)", usage)[1])
    return {
        "name": kernel.name,
        "constants": [value for value in kernel.src.constants.values() if value is not None],
        "shared": kernel.metadata.shared,
        "registers": registers,
        "warps": kernel.metadata.num_warps,
        "resident_blocks": resident_blocks(kernel.metadata, registers),
        "shuffles": ptx.count("shfl.sync"),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "wgmma_reads_registers": bool(re.search(r"wgmma\.mma_async[^;]*\},\s*\{", ptx)),
        "features": [word for word in ("tf32", "wgmma", "mma.sync", "cp.async", "atom.") if word in ptx],
    }


def compile_instead_of_launching(capability, report=True):
    target, seen, run = GPUTarget("cuda", capability, 32), set(), triton.JITFunction.run
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target)
    )

    def warm_up(function, *args, **options):
        kernel = run(function, *args, **options | {"warmup": True})
        if report and kernel.hash not in seen:
            seen.add(kernel.hash)
            print(json.dumps(describe(kernel)), flush=True)

    triton.JITFunction.run = warm_up
    torch.cuda.get_device_capability = lambda device: divmod(capability, 10)
    torch.cuda.get_device_properties = lambda device: SimpleNamespace(multi_processor_count=132)
    ops.backends._problem = lambda backend, device: None
    ops.backends.extension = lambda: mock.Mock(tiles=lambda shape: 600)


def generator(batch, arithmetic, uint8=False, paired=False, **config):
    synthesis = Generator(GeneratorConfig(**config)).synthesis
    torgb, steps = synthesis.blocks[-1].torgb, tuple(layer.step(layer.affine) for layer in synthesis.layers)
    inputs = Inputs(None, torch.empty(batch, len(steps), 512), choose_noise("random", batch, "meta"))
    run = Run(steps, torgb.declared("weight"), torgb.declared("bias"), uint8)
    plan = PairedRun(run, (0, 512, 0, 512)) if paired else run
    plan.compute(inputs._replace(ws_difference=inputs.ws), arithmetic, None)
    for for_weights in () if paired or uint8 else (False, True):
        backward(run, inputs, arithmetic, for_weights)


def discriminator(batch, arithmetic, **config):
    D = Discriminator(DiscriminatorConfig(**config))
    layers = [D.blocks[0].fromrgb, *(layer for block in D.blocks[:-1] for layer in (block.conv0, block.conv1))]
    images = torch.empty(batch, D.img_channels, D.img_resolution, D.img_resolution)
    plan = Descent(tuple(layer.stage() for layer in layers))
    D.b4(plan.compute(Maps(images), arithmetic, None)[0][0])
    backward(plan, Maps(images), arithmetic, True)


def layer(batch, inputs, outputs, size, dtype=torch.float16, split=False, normed=False, paired=False, **options):
    x = ops.Deferred(torch.empty(batch, inputs, size, size, dtype=dtype), torch.empty(batch, 2, inputs), normed)
    if paired:
        x = x._replace(secant=ops.Secant(torch.empty(batch), x.raw, x.affine))
    options, vector = ops.LayerOptions(**options), torch.empty(outputs)
    noise = ops.seeded_noise(torch.empty(batch, dtype=torch.int64), 0, *[size * (1 + options.upsample)] * 2)
    style = torch.empty(batch, 2 * outputs)
    weight = torch.empty(outputs, inputs, 3, 3)
    return ops.synthesis_layer(x, weight, vector, style, noise, vector, options, split=split)


def features(channels, size, dtype=torch.float16, pool=True, far=True):
    raw, weight = torch.empty(2, channels, size, size, dtype=dtype), torch.empty(channels)
    x = ops.Deferred(raw, secant=ops.Secant(torch.empty(2), raw))
    distances, pooled = ops.feature_distance(x, weight, pool=pool)
    ops.feature_gradient(x, pooled and pooled.raw, weight, distances, far=far)
    ops.feature_gradient(x, raw, far=far)


def lpips(batch, size, arithmetic):
    shapes = iter(vgg_shapes().values())
    stages = [
        VggStage([(torch.empty(next(shapes)), torch.empty(next(shapes))) for _ in places], torch.empty(width))
        for width, places in STAGES
    ]
    plan = Comparison(stages, torch.empty(3, 1, 1), torch.empty(3, 1, 1), size, size, gradients=(False, True))
    plan.compute(ImagePairs(*torch.empty(2, batch, 3, size, size)), arithmetic, None)


def gradients(channels, size, dtype=torch.float16, **options):
    raw, options = torch.empty(2, channels, size, size, dtype=dtype), ops.LayerOptions(**options)
    y, onward = ops.Deferred(raw, norm=torch.empty(2, 2, channels)), ops.Scaled(raw, torch.empty(2))
    terms = torch.empty(2, 2 * channels), torch.empty(2, 1, size, size), torch.empty(channels)
    ops.layer_gradient(y, onward, *terms, options, dtype=torch.float16, for_weights=True)


def backward(plan, inputs, arithmetic, for_weights):
    links, x = plan.chain(inputs, arithmetic)
    activations = list(itertools.accumulate(links, lambda x, link: link.keeping_norm().apply(x), initial=x))
    wanted = [[t is not None and (for_weights or t is link.style) for t in link.tensors()] for link in links]
    walk_back(Tape(links, activations, arithmetic.dtype), activations[-1].activation(), wanted, True)


def one_of_each():
    layer(32, 512, 512, 64)
    layer(32, 128, 64, 128, upsample=True)
    layer(1, 512, 512, 32)
    layer(1, 512, 512, 4, torch.float32, split=True)
    layer(32, 512, 512, 16, torch.float32, split=True, upsample=True)
    layer(2, 64, 64, 256)
    layer(2, 1, 7, 20, normed=True, upsample=True, blur=False, instance_norm=False)
    layer(2, 128, 128, 64, torch.float32)
    ops.to_rgb(layer(2, 32, 16, 512, upsample=True), torch.empty(3, 16, 1, 1), torch.empty(3), uint8=True)
    layer(32, 256, 256, 64, paired=True)
    layer(1, 512, 512, 8, paired=True, normed=True, instance_norm=False, guard=False)
    ops.to_rgb(layer(2, 32, 16, 512, paired=True, upsample=True), torch.empty(3, 16, 1, 1), torch.empty(3))
    x = ops.from_rgb(torch.empty(2, 3, 1024, 1024), torch.empty(16, 3, 1, 1), torch.empty(16), dtype=torch.float16)
    ops.downsample_layer(x, torch.empty(32, 16, 3, 3), torch.empty(32))
    ops.downsample_layer(torch.empty(2, 21, 8, 8), torch.empty(50, 21, 3, 3), blur=False)
    features(64, 256)
    features(512, 17, torch.float32, pool=False, far=False)
    layer(8, 75, 50, 64)
    layer(8, 200, 150, 8)
    layer(32, 200, 150, 32, upsample=True, instance_norm=False, slope=np.float64(0.2))
    gradients(16, 1024, upsample=True, bias_before_blur=True)
    gradients(512, 8, torch.float32, pixel_norm=True, instance_norm=False)
    ops.grouped_linear(torch.empty(1, 2, 512), [torch.empty(width, 512) for width in (1, 64)])
    ops.grouped_linear(torch.empty(256, 18, 512), [torch.empty(1024, 512)] * 18, [torch.empty(1024)] * 18)


def around_cuda():
    """The passes that serve the kernels of csrc/."""
    layer(8, 32, 16, 512, upsample=True)
    layer(8, 64, 32, 256, upsample=True, paired=True)
    layer(32, 512, 512, 32, torch.float32, split=True)
    ops.downsample_layer(torch.empty(8, 32, 512, 512).half(), torch.empty(64, 32, 3, 3), torch.empty(64))


if __name__ == "__main__":
    compile_instead_of_launching(int(sys.argv[1]))
    with torch.device("meta"), torch.no_grad(), ops.use_backend("cuda"):
        with ops.use_backend("triton"):
            one_of_each()
        around_cuda()
        if "--everything" in sys.argv:
            lpips(32, 256, HALF)
            lpips(1, 75, HALF)
            lpips(2, 256, Arithmetic(torch.float32))
            generator(32, HALF)
            generator(1, HALF, uint8=True)
            generator(4, SPLIT)
            generator(16, HALF, paired=True)
            generator(2, Arithmetic(torch.float32), paired=True)
            generator(4, Arithmetic(torch.float32))
            progressive = {"styles": False, "noise": False, "blur": False, "const_input": False}
            generator(8, HALF, pixel_norm=True, instance_norm=False, **progressive)
            for batch, arithmetic in ((32, HALF), (1, HALF), (4, Arithmetic(torch.float32))):
                discriminator(batch, arithmetic)
            discriminator(8, HALF, blur=False, widths=(200, 150, 100, 75, 50, 21), img_channels=1)
            discriminator(8, HALF, blur=False, pool_last=True, widen_first=True, widths=(512, 512, 256, 128, 64))
