"""Gaussian noise that is a function of (seed, layer, pixel)."""

from collections.abc import Sequence
from operator import index

import torch
from torch import Tensor

from stylegan_kernels.checks import size_problem
from stylegan_kernels.noise import reference
from stylegan_kernels.noise.reference import Map
from stylegan_kernels.op import Op


def seeded_noise(seeds: Tensor, layer: int, height: int, width: int, *, backend: str | None = None) -> Tensor:
    """One standard normal map for each seed: the same, to rounding, on any device and in any batch.

    Pixels 4i to 4i + 3 are the Box-Muller transform of Philox4x32-10 at counter (i, layer, 0, 0), keyed by the seed.

    Args:
        seeds: [N] int64.
        layer: a non-negative number that tells a model's maps apart.
        backend: "triton" or "reference" to insist on one.

    Returns:
        [N, 1, height, width] float32, on the device of `seeds`.
    """
    return seeded_noises(seeds, [(layer, height, width)], backend=backend)[0]


def seeded_noises(seeds: Tensor, maps: Sequence[Map], *, backend: str | None = None) -> list[Tensor]:
    """`seeded_noise` for each (layer, height, width). On a CPU, many small maps cost little more than one."""
    if not isinstance(seeds, Tensor):
        raise TypeError(f"seeds is a {type(seeds).__name__}; expected a tensor")
    if seeds.dtype != torch.int64 or seeds.ndim != 1:
        raise TypeError(f"seeds is {seeds.dtype} of shape {list(seeds.shape)}; expected a vector of int64")
    maps = [(index(layer), index(height), index(width)) for layer, height, width in maps]  # NumPy's would overflow
    for layer, height, width in maps:
        if not 0 <= layer < 2**31 or height < 1 or width < 1:
            raise ValueError(f"no noise for layer {layer} at {height} x {width}")
    return _OP(seeds, maps, backend=backend) if maps else []


def _refusals(seeds: Tensor, maps: Sequence[Map]) -> dict[str, str | None]:
    return {"triton": size_problem(seeds.shape[0], max(height * width for _, height, width in maps))}


# The reference's results are views of one tensor, which a registered op may not return.
_OP = Op("seeded_noise", reference.run, _refusals, lambda maps: [m.clone() for m in maps], lambda maps, *_: list(maps))
