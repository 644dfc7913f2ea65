"""davidbau/ganseeing and GAN Dissection. Their models clamp images to [-1, 1]; the weights do not."""

from collections.abc import Mapping

from torch import Tensor

from stylegan_fast.checkpoints.formats.assembly import PROGRESSIVE_GAN, Affine, Layer, Scaling, assemble
from stylegan_fast.checkpoints.state import State
from stylegan_fast.models.blueprint import Blueprint


def read(tensors: Mapping[str, Tensor]) -> Blueprint:
    state = State(tensors)
    old_layers = state.largest(r"features\.(\d+)\.") + 1
    layers = old_layers or state.largest(r"layer(\d+)\.")

    def affine(home: str, scaling: Scaling) -> Affine:
        return scaling.affine(state.take(f"{home}.conv.weight", 4), state.take(f"{home}.wscale.b", 1))

    def layer(index: int) -> Layer:
        weight, bias = affine(f"features.{index}" if old_layers else f"layer{index + 1}", Scaling())
        return Layer(weight._replace(flip=index == 0), bias)

    return assemble(
        state,
        (layers + 1) // 2,
        layer,
        lambda level: affine("output" if old_layers else f"output_{4 << level}x{4 << level}", Scaling(gain=1)),
        coarse_outputs=False,
        **PROGRESSIVE_GAN,
    )
