"""genforce/interfacegan. It blends no levels of detail: a fractional one shows the finer block alone."""

from collections.abc import Mapping

from torch import Tensor

from stylegan_fast.checkpoints.formats.assembly import (
    MAPPING_RATE,
    PROGRESSIVE_GAN,
    TENSORFLOW,
    Affine,
    Layer,
    Scaling,
    assemble,
    upsamples,
)
from stylegan_fast.checkpoints.state import State
from stylegan_fast.models.blueprint import Blueprint
from stylegan_kernels import Weight


def read_stylegan(tensors: Mapping[str, Tensor]) -> Blueprint:
    state = State(tensors)
    state.check_blur(r"synthesis\.layer\d+\.blur\.kernel$")
    state.ignore(r"truncation\.truncation$")  # the caller's psi for each layer

    def dense(home: str, scaling: Scaling) -> Affine:
        return scaling.affine(state.take(f"{home}.linear.weight", 2), state.take(f"{home}.wscale.bias", 1))

    def layer(index: int) -> Layer:
        home = f"synthesis.layer{index}"
        return Layer(
            _kernel(state, home, index) if index else Weight(state.take(f"{home}.first_layer", 4)),
            Weight(state.take(f"{home}.epilogue.bias", 1)),
            Weight(state.take(f"{home}.epilogue.apply_noise.weight", 1)),
            Weight(state.take(f"{home}.epilogue.apply_noise.noise", 4)),
            dense(f"{home}.epilogue.style_mod.dense", Scaling(gain=1)),
        )

    return assemble(
        state,
        state.largest(r"synthesis\.layer(\d+)\.") // 2 + 1,
        layer,
        lambda level: _output(state, f"synthesis.output{level}", "bias"),
        state.largest(r"mapping\.dense(\d+)\.") + 1,
        lambda index: dense(f"mapping.dense{index}", Scaling(rate=MAPPING_RATE)),
        w_avg=state.take("truncation.w_avg", 1),
        lod=state.number("synthesis.lod") // 1,
    )


def read_pggan(tensors: Mapping[str, Tensor]) -> Blueprint:
    state = State(tensors)
    return assemble(
        state,
        state.largest(r"layer(\d+)\.") // 2 + 1,
        lambda index: Layer(_kernel(state, f"layer{index}", index), Weight(state.take(f"layer{index}.wscale.bias", 1))),
        lambda level: _output(state, f"output{level}", "wscale.bias"),
        lod=state.number("lod") // 1,
        **PROGRESSIVE_GAN,
    )


def _kernel(state: State, home: str, index: int) -> Weight:
    if upsamples(index) and f"{home}.weight" in state:  # fused, and left in TensorFlow's layout
        return Scaling().weight(state.take(f"{home}.weight", 4), TENSORFLOW, flip=True)
    return Scaling().weight(state.take(f"{home}.conv.weight", 4), flip=index == 0)


def _output(state: State, home: str, bias: str) -> Affine:
    return Scaling(gain=1).affine(state.take(f"{home}.conv.weight", 4), state.take(f"{home}.{bias}", 1))
