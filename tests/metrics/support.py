import copy
import functools

import torch

import stylegan_fast as sf
from benchmarks.plain_lpips import PlainLpips
from tests.metrics.textbook import textbook_lengths
from tests.perception.support import random_lpips
from tests.support import tiny_generator

small_generator = functools.partial(tiny_generator, widths=(8, 8, 8, 4))  # 32 px, the least that can be cropped


@functools.cache
def narrow_lpips(width=16):
    """Random VGG with only a few channels in each layer, which makes these tests quick."""
    model = random_lpips("float32")
    for kernel in model.kernels:
        kept = kernel.data[:width, :width]
        kernel.data = kept * (kernel.shape[1] / kept.shape[1]) ** 0.5
    for vector in (*model.biases, *model.channel_weights):
        vector.data = vector.data[:width].clone()
    return model


def exact_distance():
    plain = PlainLpips(narrow_lpips()).double()
    return lambda a, b: plain(a.expand(-1, 3, -1, -1), b.expand(-1, 3, -1, -1))


def random_paths(z_dim=8, count=3):
    return *torch.randn(2, count, z_dim, dtype=torch.float64), torch.rand(count, dtype=torch.float64)


def true_lengths(G, start, end, t, *, c=None, noise_mode="random", noise_seeds=None, **protocol):
    """By subtraction in float64, for any of our generators."""
    G = copy.deepcopy(G).double().eval()
    c = torch.zeros(len(t), G.c_dim) if c is None else c
    noise_seeds = range(len(t)) if noise_seeds is None else noise_seeds

    def synthesis(w):
        return G.synthesis(w[:, None].expand(-1, G.num_ws, -1), noise_mode, noise_seeds=noise_seeds)

    with torch.no_grad():
        return textbook_lengths(lambda z: G.mapping(z, c)[:, 0], synthesis, exact_distance(), start, end, t, **protocol)


def our_lengths(G, start, end, t, **options):
    defaults = {"noise_seeds": range(len(start)), "lpips": narrow_lpips()}
    return sf.metrics.path_lengths(G, start, end, t, **defaults | options)


def worst_error(lengths, truth):
    lengths, truth = torch.as_tensor(lengths).cpu(), torch.as_tensor(truth)
    assert lengths.shape == truth.shape
    return (lengths / truth - 1).abs().max().item()
