"""rosinality/style-based-gan-pytorch. Its files hold all nine blocks, however many were trained."""

import math
import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from stylegan_fast.checkpoints.containers import Checkpoint
from stylegan_fast.checkpoints.formats.assembly import (
    HE_GAIN,
    TRANSPOSED,
    Affine,
    DiscriminatorBlueprint,
    Layer,
    Scaling,
    assemble,
    assemble_discriminator,
)
from stylegan_fast.checkpoints.state import State
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import Blueprint
from stylegan_kernels import Weight

GENERATOR = r"generator\.progression\.\d+\.adain"  # names that only its generator has
_WHICH_SIZE = "the file does not show which size was trained; pass resolution=, or convert it with --resolution"


def read(tensors: Mapping[str, Tensor], *, resolution: int) -> Blueprint:
    """The blocks up to `resolution`. The constant has no bias there, so that one tensor is new: zeros."""
    state = State(tensors)
    sizes = _sizes(state)
    blocks = _blocks(resolution, sizes, "generator")
    for level in range(blocks, len(sizes)):
        state.ignore(rf"generator\.(progression|to_rgb)\.{level}\.")
    state.check_blur(r"generator\.progression\.\d+\.conv1\.(2\.weight|[12]\.weight_flip|1\.weight)$")

    def affine(home: str, axes: int) -> Affine:
        return Scaling().affine(state.take(f"{home}.weight_orig", axes), state.take(f"{home}.bias", 1))

    def layer(index: int) -> Layer:
        block, number = f"generator.progression.{index // 2}", index % 2 + 1
        if index == 0:
            const = state.take(f"{block}.conv1.input", 4)
            weight, bias = Weight(const), Weight(const.new_zeros(const.shape[1]))
        elif number == 1 and state.matching(re.escape(f"{block}.conv1.0.")):  # fused: it averages the four shifts
            weight = Scaling(gain=HE_GAIN / 4).weight(state.take(f"{block}.conv1.0.weight", 4), TRANSPOSED, flip=True)
            bias = Weight(state.take(f"{block}.conv1.0.bias", 1))
        else:
            weight, bias = affine(f"{block}.conv1.1.conv" if number == 1 else f"{block}.conv2.conv", 4)
        stored = state.take(f"{block}.noise{number}.weight_orig", 4)
        strength = Weight(stored, HE_GAIN / math.sqrt(stored.numel()))  # the project takes its channels for inputs
        return Layer(weight, bias, strength, style=affine(f"{block}.adain{number}.style.linear", 2))

    return assemble(
        state,
        blocks,
        layer,
        lambda level: affine(f"generator.to_rgb.{level}.conv", 4),
        max(1, (state.largest(r"style\.(\d+)\.") + 1) // 2),
        lambda index: affine(f"style.{2 * index + 1}.linear", 2),
        style_base=0.0,
        noise_per_block=True,
        bias_before_blur=True,
        norm_epsilon=1e-5,
    )


def settings(checkpoint: Checkpoint, part: str, resolution: int | None) -> dict[str, Any]:
    """The resolution: as given, or the finest that was trained.

    Noise strengths start at zero and only a block in use gets gradients. Where all have been in use, the file may be
    a model fine-tuned at a lower size, which the training script's name for it tells.
    """
    if resolution is not None:
        return {"resolution": resolution}
    state = State(checkpoint.part(part))
    sizes = _sizes(state)
    trained = [
        size
        for level, size in enumerate(sizes)
        if any(state.take(f"generator.progression.{level}.noise{number}.weight_orig", 4).any() for number in (1, 2))
    ]
    if not trained or trained != sizes[: len(trained)]:
        raise CheckpointError(_WHICH_SIZE)
    step = re.search(r"train_step-(\d)(?!\d)", f"{checkpoint.path.name}/{checkpoint.path.resolve().name}")
    return {"resolution": 2 << int(step[1]) if step and trained == sizes else trained[-1]}


def read_discriminator(tensors: Mapping[str, Tensor], *, resolution: int) -> DiscriminatorBlueprint:
    """The blocks from `resolution` down. The file numbers them from the finest."""
    state = State(tensors)
    last = state.largest(r"progression\.(\d\d?)\.")
    blocks = _blocks(resolution, [4 << level for level in range(last + 1)], "discriminator")
    for index in range(last + 1 - blocks):
        state.ignore(rf"(progression|from_rgb)\.{index}\.")
    state.check_blur(r"progression\.\d+\.conv2\.0\.weight(_flip)?$")
    activated = bool(state.matching(r"from_rgb\.\d+\.0\."))

    def layer(level: int, name: str) -> Affine:
        block = f"progression.{last - level}"
        if name == "conv1" and f"{block}.conv2.1.weight" in state:  # fused, and the same arithmetic
            return Scaling().affine(state.take(f"{block}.conv2.1.weight", 4), state.take(f"{block}.conv2.1.bias", 1))
        home = {
            "fromrgb": f"from_rgb.{last - level}{'.0' * activated}.conv",
            "conv1": f"{block}.conv2.1.conv",
            "fc": f"{block}.conv2.0.conv",  # a 4x4 convolution of the 4x4 map
            "out": "linear.linear",
        }.get(name, f"{block}.conv1.0.conv")
        stored = state.take(f"{home}.weight_orig", 2 if name == "out" else 4)
        return Scaling().affine(stored.flatten(1) if name == "fc" else stored, state.take(f"{home}.bias", 1))

    return assemble_discriminator(state, blocks, layer, mbstd_group=None, widen_first=True, activate_rgb=activated)


def discriminator_settings(checkpoint: Checkpoint, _part: str, resolution: int | None) -> dict[str, Any]:
    """The resolution: as given, or that of the generator beside it."""
    if resolution is not None:
        return {"resolution": resolution}
    if not (generators := checkpoint.parts(GENERATOR)):
        raise CheckpointError(_WHICH_SIZE)
    return settings(checkpoint, generators[-1], None)


def _blocks(resolution: int, sizes: list[int], kind: str) -> int:
    if resolution not in sizes:
        raise CheckpointError(f"resolution is {resolution!r}; this {kind} has {', '.join(map(str, sizes))}")
    return sizes.index(resolution) + 1


def _sizes(state: State) -> list[int]:
    return [4 << level for level in range(state.largest(r"generator\.progression\.(\d\d?)\.") + 1)]
