"""genforce/genforce. Keyword arguments are those of its generators' constructors."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from stylegan_fast.checkpoints.containers import Checkpoint
from stylegan_fast.checkpoints.formats.assembly import (
    MAPPING_RATE,
    PROGRESSIVE_GAN,
    TRANSPOSED,
    Affine,
    Layer,
    Scaling,
    assemble,
    is_fused,
)
from stylegan_fast.checkpoints.state import State
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import Blueprint
from stylegan_kernels import Weight


def read_stylegan(
    tensors: Mapping[str, Tensor],
    *,
    fused_scale: bool | str = "auto",
    use_wscale: bool = True,
    mapping_lr_mul: float = MAPPING_RATE,
) -> Blueprint:
    state = State(tensors)
    state.check_blur(r"synthesis\.layer\d+\.blur\.kernel$")
    const_input = "synthesis.layer0.weight" not in state
    hidden, linear = Scaling(use_wscale=use_wscale), Scaling(gain=1, use_wscale=use_wscale)
    w_avg = state.take("truncation.w_avg", 1)
    if state.take("synthesis.layer0.apply_noise.noise", 4).shape[2:] == (1, 1):
        raise CheckpointError("genforce's noise_type='channel' is not supported")
    if len(w_avg) == state.take("synthesis.layer0.style.weight", 2).shape[1] * 2 * _blocks(state, r"synthesis\."):
        raise CheckpointError("genforce's repeat_w=False is not supported")

    def layer(index: int) -> Layer:
        home = f"synthesis.layer{index}"
        if index == 0 and const_input:
            weight = Weight(state.take(f"{home}.const", 4))
        else:  # a 4x4 convolution padded by 3 is the dense input layer, flipped
            weight = hidden.weight(state.take(f"{home}.weight", 4), flip=index == 0 or is_fused(index, fused_scale))
        return Layer(
            weight,
            Weight(state.take(f"{home}.bias", 1)),
            Weight(state.take(f"{home}.apply_noise.weight", 1)),
            Weight(state.take(f"{home}.apply_noise.noise", 4)),
            _affine(state, f"{home}.style", 2, linear),
        )

    return assemble(
        state,
        _blocks(state, r"synthesis\."),
        layer,
        lambda level: _affine(state, f"synthesis.output{level}", 4, linear),
        state.largest(r"mapping\.dense(\d+)\.") + 1,
        lambda index: _affine(state, f"mapping.dense{index}", 2, hidden._replace(rate=mapping_lr_mul)),
        w_avg=w_avg,
        label_embedding=state.take("mapping.label_weight", 2) if "mapping.label_weight" in state else None,
        const_input=const_input,
        lod=state.number("synthesis.lod"),
    )


def read_pggan(
    tensors: Mapping[str, Tensor], *, label_size: int = 0, fused_scale: bool | None = None, use_wscale: bool = True
) -> Blueprint:
    """With no `fused_scale`, it is read from the layers that change width, whose kernels it transposes."""
    state = State(tensors)
    blocks = _blocks(state)
    if fused_scale is None:
        fused_scale = any(
            len(state.take(f"layer{index}.weight", 4)) != len(state.take(f"layer{index}.bias", 1))
            for index in range(2, 2 * blocks, 2)
        )

    def layer(index: int) -> Layer:
        fused, stored = is_fused(index, fused_scale), state.take(f"layer{index}.weight", 4)
        weight = Scaling(use_wscale=use_wscale).weight(stored, TRANSPOSED if fused else None, fused or index == 0)
        return Layer(weight, Weight(state.take(f"layer{index}.bias", 1)))

    return assemble(
        state,
        blocks,
        layer,
        lambda level: _affine(state, f"output{level}", 4, Scaling(gain=1, use_wscale=use_wscale)),
        c_dim=label_size,
        label_mode="normalize_then_concat",
        lod=state.number("lod"),
        **PROGRESSIVE_GAN,
    )


def pggan_settings(checkpoint: Checkpoint, _part: str, _resolution: int | None) -> dict[str, Any]:
    """Only the discriminator shows how many inputs are labels: it emits a score, then a logit for each."""
    state = State(checkpoint.tensors)
    biases = state.matching(r"(?:models\.)?discriminator\.layer(\d+)\.bias$")
    return {"label_size": len(state.take(max(biases, key=lambda m: int(m[1])).string, 1)) - 1} if biases else {}


def _blocks(state: State, prefix: str = "") -> int:
    return max(state.largest(prefix + r"layer(\d+)\.") // 2, state.largest(prefix + r"output(\d+)\.")) + 1


def _affine(state: State, home: str, axes: int, scaling: Scaling) -> Affine:
    return scaling.affine(state.take(f"{home}.weight", axes), state.take(f"{home}.bias", 1))
