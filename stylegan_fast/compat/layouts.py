"""Keeping large kernels in the layout that a CPU convolves with.

The other projects' layouts cost a tenth to a quarter of a call to transpose. Comparing a kernel with a saved copy is
several times cheaper than that, and unlike a version counter it also sees writes through `.data`. A GPU packs
its weights in each call anyway.
"""

import torch
from torch import Tensor

from stylegan_fast.models.fusion import Step
from stylegan_kernels import Weight
from stylegan_kernels.backends import wants_gradient

MIN_VALUES = 2**16


class Layouts:
    """Copies and pickles are empty."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[Tensor, Step]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def arranged(self, step: Step) -> Step:
        weight = step.weight or step.projection
        if weight is None or not _is_worth_keeping(weight.stored):
            return step
        words, kept = weight.stored.detach().reshape(-1).view(torch.int64), self._kept.get(step.layer)
        if kept is None or not torch.equal(words, kept[0]):
            with torch.inference_mode(False), torch.no_grad():
                kept = self._kept[step.layer] = words.clone(), _arrange(step, weight)
        return kept[1]


def _is_worth_keeping(stored: Tensor) -> bool:
    whole_words = stored.dtype == torch.float32 and not (stored.numel() % 2 or stored.storage_offset() % 2)
    return whole_words and stored.numel() >= MIN_VALUES and not (wants_gradient([stored]) or torch.jit.is_tracing())


def _arrange(step: Step, weight: Weight) -> Step:
    upsample = step.options.upsample
    # Outermost first, in the axes [out, in, y, x]. An upsampling layer runs as a transposed convolution.
    order = (2, 3, 0, 1) if step.weight is None else (1, 2, 3, 0) if upsample else (0, 2, 3, 1)
    view = weight.view.flip(2, 3) if weight.flip != upsample else weight.view
    stored = view.permute(order).clone(memory_format=torch.contiguous_format)
    arranged = Weight(stored, weight.gain, tuple(order.index(axis) for axis in range(4)), upsample)
    return step._replace(projection=arranged) if step.weight is None else step._replace(weight=arranged)
