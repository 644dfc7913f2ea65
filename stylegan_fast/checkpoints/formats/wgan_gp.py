"""The WGAN-GP baseline of davidbau/ganseeing: blocks of convolution, batch norm and ReLU.

In evaluation mode a batch norm is a scale and a shift for each channel, so it is folded into the convolution before it.
Unlike the other readers, this one therefore makes new tensors, and cannot follow a live model. As in that project's
Progressive GAN, the clamp to [-1, 1] is in its code and not in the weights.
"""

from collections.abc import Mapping

from torch import Tensor
from torch.nn.utils import fuse_conv_bn_weights

from stylegan_fast.checkpoints.formats.assembly import Layer, Scaling, assemble
from stylegan_fast.checkpoints.state import State
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import Blueprint
from stylegan_kernels import Weight

SIGNATURE = r"features\.\d+\.norm\.running_var$"
NORM_EPSILON = 1e-5  # PyTorch's default, which no file stores


def read(tensors: Mapping[str, Tensor]) -> Blueprint:
    state = State(tensors)
    state.ignore(r"features\.\d+\.norm\.num_batches_tracked$")

    def layer(index: int) -> Layer:
        kernel, home = state.take(f"features.{index}.conv.weight", 4).double(), f"features.{index}.norm"
        norm = [state.take(f"{home}.{name}", 1).double() for name in ("weight", "bias", "running_mean", "running_var")]
        scale, shift, mean, variance = norm
        if any(len(values) != len(kernel) for values in norm) or (variance < 0).any():
            raise CheckpointError(f"tensors {home}.* are not a batch norm of {len(kernel)} channels")
        kernel, bias = fuse_conv_bn_weights(kernel, None, mean, variance, NORM_EPSILON, scale, shift)
        return Layer(_equalised(kernel.detach(), Scaling())._replace(flip=index == 0), Weight(bias.detach()))

    return assemble(
        state,
        (state.largest(r"features\.(\d+)\.") + 2) // 2,
        layer,
        lambda level: (
            _equalised(state.take("output.conv.weight", 4), Scaling(gain=1)),
            Weight(state.take("output.conv.bias", 1)),
        ),
        coarse_outputs=False,
        normalize_latents=False,
        slope=0.0,
        const_input=False,
        blur=False,
        instance_norm=False,
    )


def _equalised(effective: Tensor, scaling: Scaling) -> Weight:
    """Stored at the scale of every other generator's weights, so that the same learning rates suit it."""
    weight = scaling.weight(effective)
    return weight._replace(stored=effective.double() / weight.gain)
