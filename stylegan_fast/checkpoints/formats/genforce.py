"""genforce/genforce. Keyword arguments are those of its networks' constructors."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from stylegan_fast.checkpoints.containers import Checkpoint
from stylegan_fast.checkpoints.formats.assembly import (
    MAPPING_RATE,
    PROGRESSIVE_GAN,
    TRANSPOSED,
    Affine,
    DiscriminatorBlueprint,
    Layer,
    Scaling,
    assemble,
    assemble_discriminator,
    is_fused,
)
from stylegan_fast.checkpoints.formats.genforce_config import config_beside, read_options
from stylegan_fast.checkpoints.state import State
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import Blueprint
from stylegan_kernels import Weight

PGGAN = r"(?<!synthesis\.)output\d+\.(weight|bias)"  # names that only its PGGAN generator has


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


def stylegan_settings(checkpoint: Checkpoint, part: str, _resolution: int | None) -> dict[str, Any]:
    return _run_options(checkpoint, part, "generator", "final_tanh", "mapping_lr_mul") or {}


def read_pggan(
    tensors: Mapping[str, Tensor], *, label_size: int = 0, fused_scale: bool | None = None, use_wscale: bool = True
) -> Blueprint:
    """With no `fused_scale`, it is read from the layers that change width, whose kernels it transposes."""
    state = State(tensors)
    blocks = _blocks(state)
    if fused_scale is None:
        fused_scale = _is_fused_pggan(state)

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


def pggan_settings(checkpoint: Checkpoint, part: str, _resolution: int | None) -> dict[str, Any]:
    stated = _run_options(checkpoint, part, "generator", "final_tanh", "label_size")
    return _pggan_labels(checkpoint) if stated is None else stated


def _pggan_labels(checkpoint: Checkpoint) -> dict[str, Any]:
    """Only the discriminator shows how many inputs are labels: it emits a score, then a logit for each."""
    state = State(checkpoint.tensors)
    biases = state.matching(r"(?:models\.)?discriminator\.layer(\d+)\.bias$")
    return {"label_size": len(state.take(max(biases, key=lambda m: int(m[1])).string, 1)) - 1} if biases else {}


def read_discriminator(
    tensors: Mapping[str, Tensor],
    *,
    label_size: int | None = None,
    fused_scale: bool = False,
    use_wscale: bool = True,
    minibatch_std_group_size: int = 0,
) -> DiscriminatorBlueprint:
    """StyleGAN's if it has blur kernels, else PGGAN's. Only the former needs `label_size`, the latter `fused_scale`."""
    state, blur = State(tensors), r"layer\d+\.blur\.kernel$"
    blocks, stylegan = state.largest(r"input(\d+)\.") + 1, bool(state.matching(blur))
    state.check_blur(blur)
    usual_group = 4 if stylegan else 16  # also for a size of 1, with which the tensors have no such layer

    def layer(level: int, name: str) -> Affine:
        block, scaling = blocks - 1 - level, Scaling(use_wscale=use_wscale)
        if name == "fromrgb":
            return _affine(state, f"input{block}", 4, scaling)
        home = f"layer{2 * block + {'conv1': 1, 'fc': 1, 'out': 2}.get(name, 0)}"
        if stylegan and name == "conv1":
            state.take(f"{home}.blur.kernel", 4)
        return _affine(
            state, home, 2 if name in ("fc", "out") else 4, scaling._replace(gain=1) if name == "out" else scaling
        )

    return assemble_discriminator(
        state,
        blocks,
        layer,
        projects=stylegan and (True if label_size else None),
        lod=state.number("lod"),
        mbstd_group=minibatch_std_group_size if minibatch_std_group_size > 1 else usual_group,
        blur=stylegan,
        pool_last=not (stylegan or fused_scale),
    )


def discriminator_settings(checkpoint: Checkpoint, part: str, _resolution: int | None) -> dict[str, Any]:
    stated = _run_options(checkpoint, part, "discriminator", "label_size", "minibatch_std_group_size")
    if stated is not None:
        return stated
    shown = _generator_arguments(checkpoint)  # its own tensors show neither a single label nor a PGGAN's fusing
    return {name: shown[name] for name in ("label_size", "fused_scale") if name in shown}


def _run_options(checkpoint: Checkpoint, part: str, network: str, *own: str) -> dict[str, Any] | None:
    """The options that all its networks have and this one's `own`, if a run of genforce's lies around the file."""
    state = State(checkpoint.part(part))
    gan_type = "stylegan" if state.matching(r"synthesis\.|layer\d+\.blur\.") else "pggan"
    blocks = state.largest(r"(?:synthesis\.)?(?:in|out)put(\d\d?)\.") + 1
    names = ("fused_scale", "use_wscale", *own)
    shown = _generator_arguments(checkpoint)
    is_from_run = part.startswith("models.")
    return read_options(config_beside(checkpoint.path), network, gan_type, 2 << blocks, names, shown, is_from_run)


def _generator_arguments(checkpoint: Checkpoint) -> dict[str, Any]:
    """Some that the file's tensors show for certain."""
    if places := checkpoint.parts(r"truncation\.w_avg"):
        state = State(checkpoint.part(places[0]))
        return {
            "w_space_dim": len(state.take("truncation.w_avg", 1)),
            "mapping_layers": state.largest(r"mapping\.dense(\d+)\.") + 1,
            "label_size": len(state.take("mapping.label_weight", 2)) if "mapping.label_weight" in state else 0,
        }
    if places := checkpoint.parts(PGGAN):
        state = State(checkpoint.part(places[0]))
        narrows = len({state.tensors[match.string].shape for match in state.matching(r"layer\d+\.bias$")}) > 1
        return _pggan_labels(checkpoint) | ({"fused_scale": _is_fused_pggan(state)} if narrows else {})
    return {}


def _is_fused_pggan(state: State) -> bool:
    return any(
        len(state.take(f"layer{index}.weight", 4)) != len(state.take(f"layer{index}.bias", 1))
        for index in range(2, 2 * _blocks(state), 2)
    )


def _blocks(state: State, prefix: str = "") -> int:
    return max(state.largest(prefix + r"layer(\d+)\.") // 2, state.largest(prefix + r"output(\d+)\.")) + 1


def _affine(state: State, home: str, axes: int, scaling: Scaling) -> Affine:
    return scaling.affine(state.take(f"{home}.weight", axes), state.take(f"{home}.bias", 1))
