"""The lernapparat notebook. It stores no noise maps, mean w or coarse toRGB layers."""

from collections.abc import Mapping

from torch import Tensor

from stylegan_fast.checkpoints.formats.assembly import MAPPING_RATE, Affine, Layer, Scaling, assemble, is_fused
from stylegan_fast.checkpoints.state import State
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import Blueprint
from stylegan_kernels import Weight


def read(tensors: Mapping[str, Tensor], *, blur: bool = True) -> Blueprint:
    state, kernels = State(tensors), r"g_synthesis\.blocks\.\w+\.conv0_up\.intermediate\.kernel$"
    state.check_blur(kernels)
    if blur and state.matching(r".*\.conv0_up\.") and not state.matching(kernels):
        raise CheckpointError(
            "it has no blur kernels, so it is either a model with no blur or a partial state dict; "
            "load it into the notebook's model and pass that to accelerate"
        )
    noise = bool(state.matching(r".*\.top_epi\.noise\."))

    def affine(home: str, axes: int, scaling: Scaling) -> Affine:
        return scaling.affine(state.take(f"{home}.weight", axes), state.take(f"{home}.bias", 1))

    def layer(index: int) -> Layer:
        size = 4 << index // 2
        block = f"g_synthesis.blocks.{size}x{size}"
        if index == 0:
            weight, bias = Weight(state.take(f"{block}.const", 4)), Weight(state.take(f"{block}.bias", 1))
        else:
            weight, bias = affine(f"{block}.{'conv' if index == 1 else ('conv0_up', 'conv1')[index % 2]}", 4, Scaling())
        epilogue = f"{block}.epi{index % 2 + 1}"
        return Layer(
            weight._replace(flip=is_fused(index, "auto")),
            bias,
            Weight(state.take(f"{epilogue}.top_epi.noise.weight", 1)) if noise else None,
            style=affine(f"{epilogue}.style_mod.lin", 2, Scaling(gain=1)),
        )

    return assemble(
        state,
        state.largest(r"g_synthesis\.blocks\.(\d+)x").bit_length() - 2,
        layer,
        lambda _level: affine("g_synthesis.torgb", 4, Scaling(gain=1)),
        state.largest(r"g_mapping\.dense(\d+)\.") + 1,
        lambda index: affine(f"g_mapping.dense{index}", 2, Scaling(rate=MAPPING_RATE)),
        w_avg=state.take("truncation.avg_latent", 1) if "truncation.avg_latent" in state else None,
        blur=blur,
        norm_epsilon=1e-5,
        coarse_outputs=False,
    )
