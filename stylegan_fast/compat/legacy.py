"""Stands in for the `legacy` module of NVIDIA's stylegan2-ada-pytorch."""

from typing import Any, BinaryIO

from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.compat.snapshots import read_snapshot


def load_network_pkl(
    f: Source | BinaryIO, force_fp16: bool = False, *, resolution: int | None = None
) -> dict[str, Any]:
    """`G`, `D` and `G_ema` on the CPU, from an open binary file or anything that `load_generator` takes.

    `D` is None if the file has no discriminator. `force_fp16` asks for float16 where it is not already the default.
    """
    snapshot = read_snapshot(f, resolution)
    if force_fp16:
        snapshot.G.precision = snapshot.G_ema.precision = "float16"
    return {
        "G": snapshot.G,
        "D": snapshot.D,
        "G_ema": snapshot.G_ema,
        "training_set_kwargs": None,
        "augment_pipe": None,
    }
