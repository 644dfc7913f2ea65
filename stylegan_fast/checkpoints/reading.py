"""What reading either network involves: picking it out of a file, and checking it before anything is built."""

import re
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from stylegan_fast.checkpoints.containers import Checkpoint
from stylegan_fast.checkpoints.tensorflow import build_function
from stylegan_fast.errors import CheckpointError

MAX_WIDTH = 2**15

_AVERAGED = re.compile(r"(?i)(^|[._])(?<!no_)(?<!non_)(?<!not_)(gs|ema|smooth|running|avg|average)($|[._])")


class AbsentError(CheckpointError):
    """The file has no network of the kind that was asked for."""


def choose(checkpoint: Checkpoint, places: list[str], wanted: str | None, kind: str) -> str:
    """`wanted`, or the only one of `places`, or else the averaged one."""
    if wanted is not None:
        places = [place for place in places if place == wanted]
    if not places:
        names = [f"{place} ({build_function(net)})".strip() for place, net in checkpoint.networks.items()]
        held = ", ".join([*names, *(name or "a lone tensor" for name in checkpoint.tensors)][:4])
        contents = f"its contents start with {held:.300}" if held else "it has no tensors"
        raise AbsentError(f"the file holds no StyleGAN or Progressive GAN {kind} of a known format: {contents}")
    best = [place for place in places if _AVERAGED.search(place)] or places
    if len(best) > 1:
        raise CheckpointError(f"the file holds several {kind}s ({', '.join(best):.300}); save one of them alone")
    return best[0]


def check_storage(checkpoint: Checkpoint) -> None:
    """Strides let a few bytes stand for a tensor of any size, and a sparse or meta tensor has no plain values."""
    for name, tensor in checkpoint.tensors.items():
        is_quantised = tensor.is_quantized or tensor.dtype == torch.float4_e2m1fn_x2
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested or is_quantised:
            raise CheckpointError(f"tensor {name:.200} is sparse, quantised or has no data")
    # Tied weights share their bytes, and a zip may have been compressed; hence the margin.
    if (values := sum(tensor.numel() for tensor in checkpoint.tensors.values())) > 2 * checkpoint.size + 2**20:
        raise CheckpointError(f"its tensors claim {values:,} values, too many for a file of {checkpoint.size:,} bytes")


def check_network(
    kind: str, tensors: Mapping[str, Tensor], widths: Iterable[int], size: int, asked: int | None
) -> None:
    """`size` is the network's resolution, and `asked` the caller's."""
    if asked not in (None, size):
        raise CheckpointError(f"resolution is {asked!r}, but the file's {kind} is {size} px")
    if (widest := max(widths)) > MAX_WIDTH:
        raise CheckpointError(f"a layer is {widest:,} wide; the limit is {MAX_WIDTH:,}")
    for name, tensor in tensors.items():  # building checks this too, but under our names instead of the file's
        if tensor.is_floating_point() and not tensor.float().isfinite().all():
            raise CheckpointError(f"tensor {name:.200} has non-finite values (NaN or infinity)")
