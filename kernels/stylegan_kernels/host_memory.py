"""Reuses the memory of large maps on a CPU.

The C library returns a large block to the system when it is freed, and touching new pages costs as much as the
convolution that fills them.
"""

import math
import threading
import weakref
from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

MAX_BLOCK_BYTES = 2**26  # a float32 map of the paper's at 1024 px

spare_blocks: deque[Tensor] = deque(maxlen=4)  # enough for a layer's input and output, each with a secant
_lock = threading.Lock()  # among takers; a finaliser, which may run at any time, only appends


# Smaller maps are left to glibc, which keeps free memory up to twice the largest block under 32 MB that it has freed
# (mallopt(3)). A batch's few maps would just pass that, so the largest such block is freed here. It is never touched.
torch.empty(2**25 - 2**16, dtype=torch.uint8, device="cpu")


def reused_empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Like `torch.empty`. The block becomes spare when the last view of the result is gone."""
    size = math.prod(shape) * dtype.itemsize
    if not 0 < size <= MAX_BLOCK_BYTES:
        return torch.empty(shape, dtype=dtype, device="cpu")
    with _lock:
        blocks = sorted([spare_blocks.pop() for _ in range(len(spare_blocks))], key=len)
        chosen = next((block for block in blocks if len(block) >= size), None)
        spare_blocks.extend([block for block in blocks if block is not chosen])
    if chosen is None:
        chosen = torch.empty(size, dtype=torch.uint8, device="cpu")
    loan = chosen.numpy()[:size]
    weakref.finalize(loan, spare_blocks.append, chosen)
    return torch.from_numpy(loan).view(dtype).view(shape)


def reused_map(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """[N, C, H, W], channels-last."""
    batch, channels, height, width = shape
    return reused_empty((batch, height, width, channels), dtype).permute(0, 3, 1, 2)
