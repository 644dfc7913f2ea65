"""Helpers that tests and benchmarks share."""

import contextlib
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

from stylegan_fast.models.config import DiscriminatorConfig, GeneratorConfig
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator

ROOT = Path(__file__).parent.parent
GOLDEN = ROOT / "tests" / "data" / "golden"
KERNEL_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # on a CPU, kernels are interpreted or emulated
TINY = {"z_dim": 8, "mapping_widths": (8, 8), "widths": (8, 8, 4)}


class StandInRecorder:
    """Stands in for CUDA graphs: like them, it refills fixed outputs."""

    def __init__(self, device):
        self.turn = contextlib.nullcontext

    @staticmethod
    def supports(device):
        return True

    def record(self, function):
        def replay():
            with torch.inference_mode(False), torch.no_grad():  # as it was recorded
                fresh = tree_leaves(function())
            with torch.inference_mode():  # a real graph writes to any tensor
                for kept, new in zip(tree_leaves(outputs), fresh, strict=True):
                    if isinstance(kept, torch.Tensor):
                        kept.copy_(new)

        outputs = function()
        return replay, outputs


def random_generator(seed=0, **config):
    """A frozen generator on the CPU in which every term matters: the paper's start has no biases and no noise."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        generator = Generator(GeneratorConfig(**config)).eval().requires_grad_(False)
        for name, tensor in generator.state_dict().items():
            if name.endswith(".const"):
                tensor.normal_()
            elif name.endswith(("bias", "noise_strength", "w_avg")):
                tensor.normal_(0, 0.2)
    return generator


def tiny_generator(seed=0, **config):
    """16 px, unless `widths` says otherwise."""
    return random_generator(seed, **TINY | config)


def random_discriminator(seed=0, **config):
    """A frozen discriminator on the CPU, with biases."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        discriminator = Discriminator(DiscriminatorConfig(**config)).eval().requires_grad_(False)
        for name, tensor in discriminator.state_dict().items():
            if name.endswith("bias"):
                tensor.normal_(0, 0.2)
    return discriminator


def relative_error(actual, truth):
    """The worst sample's RMS error, as a share of that sample's RMS."""
    actual, truth = (t.detach().cpu().double().flatten(1) for t in (actual, truth))
    assert actual.shape == truth.shape
    return ((actual - truth).norm(dim=1) / truth.norm(dim=1)).max().item()
