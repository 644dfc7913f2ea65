"""Giving every pixel a class, with a transformers model or the user's own function."""

import copy
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.devices import resolve_device
from stylegan_fast.errors import InputError, require_count
from stylegan_fast.fingerprints import fingerprint
from stylegan_fast.perception.classes import Classes, class_names, is_named
from stylegan_fast.perception.functions import definition, function_fingerprint, probe_images
from stylegan_fast.perception.transformers_segmenter import TransformersSegmenter
from stylegan_fast.scopes import evaluating
from stylegan_fast.strict import strict_float32

DEFAULT_SEGMENTER = "openmmlab/upernet-convnext-tiny"
PAPER_SIZE = 256
_GPU_BATCH, _CPU_BATCH = 16, 2  # UPerNet's logits alone take 157 MB an image

SegmenterSource = str | os.PathLike[str] | Callable[[Tensor], Any]


class Segmenter:
    """Turns uint8 images [N, H, W, C] into class numbers [N, size, size], on its device. It loads on first use.

    Args:
        source: a model's name on the Hugging Face hub, a folder that `save_pretrained` wrote, or a function. That takes
            float32 RGB [N, 3, size, size] from -1 to 1, and returns class numbers [N, h, w] or logits [N, K, h, w].
        classes: their number, their names or a file of names. A function that returns class numbers needs it.
        size: every image is brought to this side first, so that generators of any resolution are treated alike.
    """

    def __init__(
        self,
        source: SegmenterSource | None = None,
        classes: Classes | None = None,
        *,
        size: int = PAPER_SIZE,
        device: torch.device | str | None = None,
    ) -> None:
        self.source = DEFAULT_SEGMENTER if source is None else source
        if not (callable(self.source) or isinstance(self.source, str | os.PathLike)):
            raise InputError(f"{source!r:.60} is not a segmenter; expected a model's name, a folder or a function")
        weight = next(source.parameters(), None) if isinstance(source, nn.Module) else None
        self.size = require_count("the segmenter's size", size, 4, 2048)
        self.device = resolve_device(device) if weight is None else weight.device
        self.batch_size = _CPU_BATCH if self.device.type == "cpu" and not callable(source) else _GPU_BATCH
        self._given_names = None if classes is None else class_names(classes)

    @functools.cached_property
    def function(self) -> Any:
        return self.source if callable(self.source) else TransformersSegmenter(self.source, self.device)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        if isinstance(self.function, TransformersSegmenter):
            own = class_names(self.function.names)
        elif self._probed.ndim == 4:
            own = class_names(self._probed.shape[1])
        elif self._given_names is None:
            raise InputError("the segmenter returns class numbers, so say how many there are: Segmenter(f, classes)")
        else:
            return self._given_names
        if len(self._given_names or own) != len(own):
            raise InputError(f"the segmenter has {len(own)} classes, but {len(self._given_names or ())} were given")
        return (self._given_names or own) if is_named(self._given_names) else own

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """What decides the masks, as JSON's types. A function that has no weights is also known by a probe."""
        function, config = self.function, {}
        if isinstance(function, TransformersSegmenter):
            name, digest = function.name, fingerprint(function.model.state_dict().values(), function.settings)[:32]
            config = {"config": function.config_files}
        else:
            name = definition(function).__qualname__
            digest = function_fingerprint(function, lambda: self._masks(self._probed))
        return {"name": name, "fingerprint": digest, "size": self.size, "classes": len(self.names), **config}

    def __call__(self, images: Tensor | np.ndarray) -> Tensor:
        pixels = images if isinstance(images, Tensor) else torch.tensor(np.ascontiguousarray(images))
        if pixels.dtype != torch.uint8 or pixels.ndim != 4 or pixels.shape[3] not in (1, 3) or not pixels.numel():
            raise InputError(f"the images are {pixels.dtype} {list(pixels.shape)}; expected uint8 [N, H, W, 1 or 3]")
        return torch.cat([self._masks(self._run(self._fitted(some))) for some in pixels.split(self.batch_size)])

    def _fitted(self, pixels: Tensor) -> Tensor:
        """The middle square, resized as the paper does it: bilinear, in eight bits."""
        side = min(height := pixels.shape[1], width := pixels.shape[2])
        top, left = (height - side) // 2, (width - side) // 2
        pixels = pixels[:, top : top + side, left : left + side].to(self.device).permute(0, 3, 1, 2)
        if side != self.size:
            pixels = F.interpolate(pixels.float(), self.size, mode="bilinear", antialias=True).round_().byte()
        return pixels.expand(-1, 3, -1, -1)

    @torch.no_grad()
    def _run(self, pixels: Tensor) -> Tensor:
        function = self.function
        with strict_float32(self.device), evaluating(function):
            if isinstance(function, TransformersSegmenter):
                return function(pixels)
            found = function((pixels.float() / 127.5 - 1).contiguous())
        found = found.get("out", found.get("logits")) if isinstance(found, dict) else found  # torchvision's is "out"
        found = torch.tensor(np.ascontiguousarray(found)) if isinstance(found, np.ndarray) else found
        if isinstance(found, Tensor) and found.ndim == 4 and not found.is_floating_point():
            found = found.squeeze(1)
        usable = isinstance(found, Tensor) and found.shape[:1] == pixels.shape[:1] and found.numel()
        if not (usable and (found.ndim == 3 or (found.ndim == 4 and found.is_floating_point() and found.shape[1] > 1))):
            got = f"{found.dtype} {list(found.shape)}" if isinstance(found, Tensor) else type(found).__name__
            raise InputError(
                f"for {len(pixels)} images the segmenter returns {got}; expected class numbers [N, H, W], or logits "
                "[N, classes, H, W] of two classes or more"
            )
        return found.to(self.device)

    def _masks(self, found: Tensor) -> Tensor:
        if found.ndim == 4:
            if found.isnan().any():
                raise InputError("the segmenter's logits hold NaN")
            return F.interpolate(found.float(), self.size, mode="bilinear").argmax(1)
        if found.is_floating_point() and not torch.equal(found, found.round()):
            raise InputError("the segmenter's masks hold fractions or NaN; expected class numbers")
        if found.shape[1:] != (self.size, self.size):
            found = F.interpolate(found[:, None].float(), self.size, mode="nearest-exact")[:, 0]
        return found.long()

    @functools.cached_property
    def _probed(self) -> Tensor:
        return self._run(self._fitted(probe_images(self.size)))


def as_segmenter(segmenter: Segmenter | SegmenterSource | None, device: torch.device | str | None = None) -> Segmenter:
    """For one run. A function is looked at afresh, since what it refers to may have changed since the last."""
    if not isinstance(segmenter, Segmenter):
        return Segmenter(segmenter, device=device)
    if callable(segmenter.source):
        segmenter = copy.copy(segmenter)
        for cached in ("identity", "names", "_probed"):
            vars(segmenter).pop(cached, None)
    return segmenter
