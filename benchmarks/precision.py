"""Prints the tables of image and gradient errors in docs/precision.md: python -m benchmarks.precision"""

import copy

import torch

import stylegan_fast as sf
from stylegan_fast.models.config import paper_widths
from tests.support import KERNEL_DEVICE, random_generator, relative_error

MODELS = {
    "Demo, 64 px, trained": (lambda: sf.load_generator("demo", "cpu"), 64),
    "Random, 256 px": (lambda: random_generator(widths=paper_widths(256)), 16),
    "Random, 1024 px": (random_generator, 8),
}


def images() -> None:
    print("| Model | Images | float16, mean | float16, worst | Redone | float32, worst |\n|---|---|---|---|---|---|")
    for name, (build, count) in MODELS.items():
        G = build().to(KERNEL_DEVICE)
        exact, half, single = copy.deepcopy(G).double(), [], []
        G.precision = "float16"
        for seed, z in enumerate(torch.randn(count, 1, G.z_dim, generator=torch.Generator().manual_seed(0))):
            truth = exact(z, noise_seeds=[seed])
            half.append(relative_error(G(z, noise_seeds=[seed]), truth))
            single.append(relative_error(G(z, noise_seeds=[seed], force_fp32=True), truth))
        redone = G.synthesis.executor.redone
        print(f"| {name} | {count} | {sum(half) / count:.1e} | {max(half):.1e} | {redone} | {max(single):.1e} |")


def gradients() -> None:
    """At ws, of the squared distance to another of the model's images."""
    print("| Model | Images | float16, mean | float16, worst | float32, worst |\n|---|---|---|---|---|")
    for name, (build, count) in list(MODELS.items())[:2]:
        G = build().to(KERNEL_DEVICE)
        exact, half, single = copy.deepcopy(G).double(), [], []
        G.precision = "float16"
        for z in torch.randn(count // 4, 2, G.z_dim, generator=torch.Generator().manual_seed(0)):
            ws, target = G.mapping(z[:1]), G(z[1:], noise_mode="const")
            truth = gradient(exact, ws.double(), target)
            half.append(relative_error(gradient(G, ws, target), truth))
            single.append(relative_error(gradient(G, ws, target, force_fp32=True), truth))
        print(f"| {name} | {len(half)} | {sum(half) / len(half):.1e} | {max(half):.1e} | {max(single):.1e} |")


def gradient(G: sf.Generator, ws: torch.Tensor, target: torch.Tensor, force_fp32: bool = False) -> torch.Tensor:
    ws = ws.clone().requires_grad_()
    return torch.autograd.grad((G.synthesis(ws, "const", force_fp32) - target).square().mean(), ws)[0]


if __name__ == "__main__":
    images()
    print()
    gradients()
