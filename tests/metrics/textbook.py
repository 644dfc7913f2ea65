"""Path length as the paper defines it, in plain PyTorch: make both images, and subtract their features."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from benchmarks.plain import PlainGenerator, pixel_norm
from benchmarks.plain_lpips import PlainLpips
from stylegan_fast.metrics.pairs import Pairs, seeded_pairs
from stylegan_kernels import seeded_noise


def rotate(a, b, t):
    a, b = F.normalize(a, dim=1), F.normalize(b, dim=1)
    cosine = (a * b).sum(1, keepdim=True)
    return a * torch.cos(t * cosine.acos()) + F.normalize(b - cosine * a, dim=1) * torch.sin(t * cosine.acos())


def textbook_lengths(mapping, synthesis, distance, start, end, t, space="w", epsilon=1e-4, crop=False, factor=None):
    """`mapping` gives [N, w_dim], and `synthesis` must repeat its noise."""

    def image(t):
        x = synthesis(mapping(start).lerp(mapping(end), t) if space == "w" else mapping(rotate(start, end, t)))
        if crop:
            eighth = x.shape[2] // 8
            x = x[:, :, 3 * eighth : 7 * eighth, 2 * eighth : 6 * eighth]
        box = factor or max(1, x.shape[2] // 256)
        return x.unflatten(3, (-1, box)).unflatten(2, (-1, box)).mean((3, 5))

    return distance(image(t[:, None]), image(t[:, None] + epsilon)).flatten() / epsilon**2


class Textbook(nn.Module):
    """Has copies of the weights of an unconditional generator and of an LPIPS. In float64 it is the truth."""

    def __init__(self, G, lpips):
        super().__init__()
        self.generator, self.distance = PlainGenerator(G), PlainLpips(lpips)
        self.streams = [(layer.noise_stream, layer.resolution) for layer in G.synthesis.layers]
        self.to(G.device)

    def forward(self, start, end, t, noise, space="w", crop=True):
        plain = self.generator

        def synthesis(w):
            x = w
            for layer, map_ in zip(plain.layers, noise, strict=True):
                x = layer(x, None if layer.style is None else layer.style(w), map_)
            return F.conv2d(x, plain.rgb_weight, plain.rgb_bias)

        return textbook_lengths(
            lambda z: plain.mapping(pixel_norm(z)), synthesis, self.distance, start, end, t, space, crop=crop
        )

    @torch.no_grad()
    def of_pairs(self, pairs, metric):
        like = self.generator.rgb_bias
        seeds = pairs.noise_seeds.to(like.device)
        noise = [seeded_noise(seeds, stream, size, size, backend="reference").to(like) for stream, size in self.streams]
        return self(pairs.start.to(like), pairs.end.to(like), pairs.t.to(like), noise, metric.space, metric.crop).cpu()


def pairs_of(metric, G, numbers):
    """Those of the pairs that `evaluate` walks."""
    pairs = Pairs(*map(torch.cat, zip(*seeded_pairs(metric.seed, numbers, G.z_dim, G.c_dim), strict=True)))
    return pairs if metric.sampling == "full" else pairs._replace(t=0 * pairs.t)


class HalfOperands(TorchFunctionMode):
    """Rounds what goes into each convolution to float16's 11 bits, as tensor cores do in float16 and in TF32."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (F.conv2d, F.conv_transpose2d):
            args = (*(operand.half().to(operand.dtype) for operand in args[:2]), *args[2:])
        return function(*args, **kwargs or {})
