"""FID's network: TensorFlow's Inception of 2015-12-05 up to its last pooling, from torch-fidelity's weights."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.checkpoints.download import cache_folder, download
from stylegan_fast.checkpoints.sources import Source, blaming
from stylegan_fast.errors import CheckpointError
from stylegan_fast.fingerprints import file_fingerprint, fingerprint
from stylegan_fast.perception.weight_files import named_file, pick_tensors

INCEPTION_VARIABLE = "STYLEGAN_FAST_INCEPTION"
FILE = "weights-inception-2015-12-05-6726825d.pth"
URL = f"https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/{FILE}"
SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"
CREDIT = "Inception by the TensorFlow authors, converted for torch-fidelity by Anton Obukhov. Licence: Apache 2.0"
SIZE, CLASSES, NORM_EPSILON = 299, 1008, 1e-3


class Conv(NamedTuple):
    """A convolution, a batch norm and a ReLU, by its name in the file."""

    name: str
    width: int
    kernel: tuple[int, int] = (1, 1)
    stride: int = 1
    padded: bool = True
    averaged: bool = False  # its input is first averaged over 3x3


class MaxPool(NamedTuple):
    stride: int = 2


# A step is one of those, or a list of branches, whose results are concatenated. A branch is a list of steps.
Step = Conv | MaxPool | list[list["Step"]]


def _architecture() -> Iterator[Step]:
    three, row, column = (3, 3), (1, 7), (7, 1)

    def chain(name: str, *layers: tuple[int, tuple[int, int]], first: int, stride: int = 1) -> list[Step]:
        """A 1x1 convolution to `first` channels, then `layers`, of which the last has the stride."""
        convs = [Conv(f"{name}_{at}", *layer) for at, layer in enumerate([(first, (1, 1)), *layers], 1)]
        return [*convs[:-1], convs[-1]._replace(stride=stride, padded=stride == 1)]

    def fork(name: str) -> Step:
        return [[Conv(f"{name}a", 384, (1, 3))], [Conv(f"{name}b", 384, (3, 1))]]

    yield Conv("Conv2d_1a_3x3", 32, three, 2, padded=False)
    yield from (Conv("Conv2d_2a_3x3", 32, three, padded=False), Conv("Conv2d_2b_3x3", 64, three), MaxPool())
    yield from (Conv("Conv2d_3b_1x1", 80), Conv("Conv2d_4a_3x3", 192, three, padded=False), MaxPool())
    for at, pooled in (("Mixed_5b.branch", 32), ("Mixed_5c.branch", 64), ("Mixed_5d.branch", 64)):
        yield [
            [Conv(f"{at}1x1", 64)],
            chain(f"{at}5x5", (64, (5, 5)), first=48),
            chain(f"{at}3x3dbl", (96, three), (96, three), first=64),
            [Conv(f"{at}_pool", pooled, averaged=True)],
        ]
    yield [
        [Conv("Mixed_6a.branch3x3", 384, three, 2, padded=False)],
        chain("Mixed_6a.branch3x3dbl", (96, three), (96, three), first=64, stride=2),
        [MaxPool()],
    ]
    for letter, inner in zip("bcde", (128, 160, 160, 192), strict=True):
        at = f"Mixed_6{letter}.branch"
        yield [
            [Conv(f"{at}1x1", 192)],
            chain(f"{at}7x7", (inner, row), (192, column), first=inner),
            chain(f"{at}7x7dbl", (inner, column), (inner, row), (inner, column), (192, row), first=inner),
            [Conv(f"{at}_pool", 192, averaged=True)],
        ]
    yield [
        chain("Mixed_7a.branch3x3", (320, three), first=192, stride=2),
        chain("Mixed_7a.branch7x7x3", (192, row), (192, column), (192, three), first=192, stride=2),
        [MaxPool()],
    ]
    for at, averaged in (("Mixed_7b.branch", True), ("Mixed_7c.branch", False)):  # the last really takes a maximum
        pooling: list[Step] = [] if averaged else [MaxPool(1)]
        yield [
            [Conv(f"{at}1x1", 320)],
            [Conv(f"{at}3x3_1", 384), fork(f"{at}3x3_2")],
            [*chain(f"{at}3x3dbl", (384, three), first=448), fork(f"{at}3x3dbl_3")],
            [*pooling, Conv(f"{at}_pool", 192, averaged=averaged)],
        ]


class _FoldedConv(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, conv: Conv, stored: Mapping[str, Tensor]) -> None:
        super().__init__()
        gain, shift, mean, variance = (stored[f"{conv.name}.bn.{name}"].double() for name in _NORM)
        weight = stored[f"{conv.name}.conv.weight"].double()
        weight, bias = fuse_conv_bn_weights(weight, None, mean, variance, NORM_EPSILON, gain, shift)
        self.register_buffer("weight", weight.detach().float().contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", bias.detach().float())
        self.conv, self.padding = conv, [side // 2 * conv.padded for side in conv.kernel]

    def forward(self, x: Tensor) -> Tensor:
        x = F.conv2d(
            x, self.weight.contiguous() if x.is_contiguous() else self.weight, self.bias, self.conv.stride, self.padding
        )
        if self.conv.averaged:  # a mean commutes with a 1x1 convolution, which leaves far fewer channels to average
            x = F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
        return x.relu_()


class _Branches(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


_NORM = ("weight", "bias", "running_mean", "running_var")


def _add_shapes(steps: Sequence[Step], inputs: int, shapes: dict[str, tuple[int, ...]]) -> int:
    """Returns the number of channels that come out."""
    for step in steps:
        if isinstance(step, Conv):
            shapes[f"{step.name}.conv.weight"] = (step.width, inputs, *step.kernel)
            shapes |= {f"{step.name}.bn.{name}": (step.width,) for name in _NORM}
            inputs = step.width
        elif isinstance(step, list):
            inputs = sum(_add_shapes(branch, inputs, shapes) for branch in step)
    return inputs


def _build(step: Step, stored: Mapping[str, Tensor]) -> nn.Module:
    if isinstance(step, Conv):
        return _FoldedConv(step, stored)
    if isinstance(step, MaxPool):
        return nn.MaxPool2d(3, step.stride, int(step.stride == 1))
    return _Branches(nn.Sequential(*(_build(inner, stored) for inner in branch)) for branch in step)


class Inception(nn.Module):
    """`source` is a local file; by default the one that STYLEGAN_FAST_INCEPTION names, or else a download."""

    features, activation, replayable = 2048, 64 * 147**2, True

    def __init__(self, source: Source | None = None) -> None:
        super().__init__()
        steps, shapes = list(_architecture()), dict[str, tuple[int, ...]]()
        _add_shapes(steps, 3, shapes)
        # torchvision's Inception has the same names, but other weights, and 1000 classes.
        shapes["fc.weight"] = (CLASSES, self.features)
        named = named_file(source, "inception", INCEPTION_VARIABLE)
        path = named or download(URL, cache_folder() / FILE, _check_download, CREDIT)
        with blaming(path):
            if named is None:
                _check_download(path)
            tensors = pick_tensors(open_checkpoint(path), shapes, f"FID's Inception as in {FILE}, not torchvision's")
        if named is not None and file_fingerprint(path) != SHA256:
            warnings.warn(
                f"stylegan-fast: {path} is not {FILE}; unless its values are, FID will not match published figures",
                stacklevel=2,
            )
        stored = dict(zip(shapes, tensors, strict=True))
        self.layers = nn.Sequential(*(_build(step, stored) for step in steps))
        self.identity = {"weights": fingerprint(tensors)[:16], "input_size": SIZE, "resize": "tensorflow 1 bilinear"}

    def prepare(self, pixels: Tensor) -> Tensor:
        """uint8 [N, H, W, 1 or 3] to the network's input.

        TensorFlow 1 resized with no antialiasing and no half-pixel offset. Only the pixels that it reads are widened.
        """
        (top, bottom, down), (left, right, across) = (_taps(pixels.shape[axis], pixels.device) for axis in (1, 2))
        upper, lower = (
            pixels[:, rows[:, None], left].float().lerp_(pixels[:, rows[:, None], right].float(), across[:, None])
            for rows in (top, bottom)
        )
        resized = upper.lerp_(lower, down[:, None, None]).sub_(128).div_(128)
        return resized.expand(-1, -1, -1, 3).contiguous().permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda and not torch.is_autocast_enabled("cuda"):  # cuDNN would transpose around each float32 layer
            x = x.contiguous()
        return self.layers(x).mean((2, 3), dtype=torch.float32)


def _taps(side: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """For each output pixel along an axis: its two neighbours, and the second's weight."""
    places = torch.arange(SIZE, dtype=torch.float32, device=device) * (side / SIZE)
    before = places.long()
    return before, (before + 1).clamp_(max=side - 1), places - before


def _check_download(path: Path) -> None:
    if file_fingerprint(path) != SHA256:
        raise CheckpointError(f"its SHA-256 is not that of {FILE} ({SHA256[:8]}...), so it is damaged or another file")
