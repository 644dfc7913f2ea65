"""The encoders that Bau et al. published for their 256 px Progressive GANs: a ResNet-18, then four inverters."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from stylegan_fast.checkpoints.containers import Checkpoint
from stylegan_fast.checkpoints.reading import check_storage
from stylegan_fast.checkpoints.state import State
from stylegan_fast.errors import CheckpointError, InputError
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_kernels.deferred import pixel_norm

SIGNATURE = r"resnet\.layer5\.conv5\.weight"
IMAGE_SHAPE = (3, 256, 256)
SLOPE, NORM_EPSILON = 0.2, 1e-5

# These files do not say which generator they invert, so one has to show it. Chance gives 0, give or take 0.02.
TRIAL_SAMPLES, LEAST_CORRELATION = 8, 0.2


class _Block(nn.Module):
    """Convolutions by the names `conv<suffix>`, each with any batch norm `bn<suffix>` folded in."""

    def __init__(self, state: State, home: str, strides: dict[str, int], padded: bool = True) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            _convolution(state, f"{home}.conv{suffix}", f"{home}.bn{suffix}", stride, padded)
            for suffix, stride in strides.items()
        )


class _Residual(_Block):
    def __init__(self, state: State, home: str, stride: int) -> None:
        super().__init__(state, home, {"1": stride, "2": 1})
        shortcut = f"{home}.downsample"
        self.shortcut = _convolution(state, f"{shortcut}.0", f"{shortcut}.1", 2) if stride == 2 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.convs[1](F.relu(self.convs[0](x))) + self.shortcut(x))


class _Inverter(_Block):
    """A leaky ReLU follows each convolution, except a closing 1x1."""

    def forward(self, x: Tensor) -> Tensor:
        x = pixel_norm(x)
        for conv in self.convs:
            x = conv(x) if conv.kernel_size == (1, 1) else F.leaky_relu(conv(x), SLOPE)
        return x


class PublishedEncoder(nn.Module):
    """Images [N, 3, 256, 256] in [-1, 1] to z."""

    kind = "layerwise"

    def __init__(self, state: State) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _convolution(state, "resnet.conv1", "resnet.bn1", 2),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
            *(
                _Residual(state, f"resnet.layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1)
                for stage in (1, 2, 3, 4)
                for block in (0, 1)
            ),
            _convolution(state, "resnet.layer5.conv5", "resnet.layer5.bn5", 1),
            nn.LeakyReLU(SLOPE),
            _Inverter(state, "inv4", {"1": 1, "2": 1, "3": 1}),
            _Inverter(state, "inv3", {"1": 1, "2": 1, "3": 2}),
            _Inverter(state, "inv2", {"1": 1, "2": 1}),
            _Inverter(state, "inv1", {"1": 1, "2": 1}, padded=False),
        )
        state.ignore(r".*\.num_batches_tracked$")
        state.check_all_read()

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1:] != IMAGE_SHAPE:
            raise InputError(f"images have shape {list(images.shape)}; this encoder takes [N, 3, 256, 256]")
        return pixel_norm(self.layers(images.to(next(self.parameters()).dtype).clamp(-1, 1)).flatten(1))


def _convolution(state: State, name: str, norm: str, stride: int, padded: bool = True) -> nn.Conv2d:
    weight = state.take(f"{name}.weight", 4).float()
    outputs, inputs, size, _ = weight.shape
    bias = state.take(f"{name}.bias", 1).float() if f"{name}.bias" in state else weight.new_zeros(outputs)
    if state.matching(rf"{norm}\."):
        keys = "weight", "bias", "running_mean", "running_var"
        gain, shift, mean, variance = (state.take(f"{norm}.{key}", 1).float() for key in keys)
        weight, bias = fuse_conv_bn_weights(weight, bias, mean, variance, NORM_EPSILON, gain, shift)
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2 if padded else 0, device="meta")
    conv.weight, conv.bias = nn.Parameter(weight.detach()), nn.Parameter(bias.detach())
    return conv


def read_published(checkpoint: Checkpoint, split: SplitGenerator) -> PublishedEncoder:
    """Errors give the cause; callers add which file it is."""
    check_storage(checkpoint)
    G = split.G
    if (G.img_channels, G.img_resolution) != IMAGE_SHAPE[:2] or split.latent_name != "z":
        raise CheckpointError("this encoder is for a 256 px Progressive GAN, and the generator is not one")
    latents = split.draw_latents(range(TRIAL_SAMPLES))
    with torch.no_grad():
        images = split(latents)
        try:
            encoder = PublishedEncoder(State(checkpoint.part(checkpoint.parts(SIGNATURE)[0])))
            estimates = encoder.to(latents)(images)
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise CheckpointError(f"its tensors do not fit together ({error!s:.200})") from None
    if estimates.shape != latents.shape:
        raise CheckpointError(f"it gives latents of {estimates.shape[1]} values, not {split.latent_dim}")
    if not (correlation := F.cosine_similarity(estimates, latents).mean().item()) >= LEAST_CORRELATION:
        raise CheckpointError(
            f"this encoder was trained for another generator: on this one's images, its latents have a "
            f"correlation of {correlation:.2f} with the true ones"
        )
    return encoder
