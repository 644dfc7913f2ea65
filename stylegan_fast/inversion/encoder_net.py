"""The networks that estimate an image's latent. Their shapes follow from the generator's."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.errors import InputError
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_kernels.deferred import pixel_norm

MAX_INPUT_SIZE = 256  # larger images are shrunk first
SLOPE = 0.2

Shape = tuple[int, ...]


class Scale(nn.Module):
    """One representation's mean and spread over generated samples. The networks work in these units.

    They are fixed, since batch statistics would add noise to styles, which are one number a sample.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(shape[0], *[1] * (len(shape) - 1)))

    def fit(self, samples: Tensor) -> None:
        self.mean.copy_(samples.mean(0))
        spread = (samples - self.mean).transpose(0, 1).flatten(1).square().mean(1).sqrt()
        self.spread.copy_(spread.clamp(min=0.01 * spread.mean() + 1e-8).view_as(self.spread))  # channels may be dead

    def standard(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.spread

    def natural(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.mean, x, self.spread)

    def error(self, estimate: Tensor, truth: Tensor) -> Tensor:
        """L1, as a share of the typical spread, so that errors in different representations can be added."""
        return F.l1_loss(estimate, truth) / self.spread.mean()


class Summary(nn.Module):
    """A vector for a whole map: from its coarse layout, and from each channel's moments, which AdaIN sets."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.layout = nn.Conv2d(channels, width // 4, 1)
        self.mix = nn.Linear(2 * channels + 4 * width, 2 * width)

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean((2, 3))
        deviation = (x - mean[:, :, None, None]).abs().mean((2, 3))
        layout = self.layout(F.avg_pool2d(x, x.shape[-1] // 4)).flatten(1)
        return F.leaky_relu(self.mix(torch.cat([mean, deviation, layout], 1)), SLOPE)


class MapInverter(nn.Module):
    """From one map to another of the same size, or of half the size."""

    def __init__(self, source: Shape, target: Shape, width: int) -> None:
        super().__init__()
        stride = source[1] // target[1]
        self.summary, self.steer = Summary(source[0], width), nn.Linear(2 * width, width + target[0])
        self.enter = nn.Conv2d(source[0], width, stride, stride)
        self.conv, self.leave = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, target[0], 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.enter(x)
        inner, outer = self.steer(self.summary(x))[:, :, None, None].tensor_split([y.shape[1]], 1)
        return self.leave(y + self.conv(F.leaky_relu(y + inner, SLOPE))) + outer


class Encoder(nn.Module):
    """Images [N, C, H, W] in [-1, 1] to latents [N, latent_dim]. `scales` has the latent's, then each early layer's."""

    def __init__(self, split: SplitGenerator) -> None:
        super().__init__()
        self.on_sphere, self.credit = split.on_sphere, ""
        self.image_shape = (split.G.img_channels, split.G.img_resolution, split.G.img_resolution)
        self.width = 8 * max(1, min(512, max(shape[0] for shape in split.layer_shapes)) * 3 // 32)
        self.scales = nn.ModuleList(Scale(shape) for shape in [(split.latent_dim,), *split.layer_shapes])

    def scale(self, index: int) -> Scale:
        scale = self.scales[index]
        assert isinstance(scale, Scale)
        return scale

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1:] != self.image_shape:
            wanted = ", ".join(map(str, self.image_shape))
            raise InputError(f"images have shape {list(images.shape)}; this encoder takes [N, {wanted}]")
        return self.latent_from(self.features(images))

    def features(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def latent_from(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def _pixels(self, images: Tensor) -> Tensor:
        return images.to(self.scale(0).mean.dtype).clamp(-1, 1).contiguous(memory_format=torch.channels_last)

    def _latent(self, standard: Tensor) -> Tensor:
        latent = self.scale(0).natural(standard)
        return pixel_norm(latent) if self.on_sphere else latent

    def _stem(self, size: int) -> nn.Sequential:
        """Convolutions from the image to `width` channels at `size` px."""
        channels, resolution, _ = self.image_shape
        start = max(size, min(resolution, MAX_INPUT_SIZE))
        widths = [max(8, self.width >> min(level, 3)) for level in reversed(range((start // size).bit_length() - 1))]
        layers: list[nn.Module] = [nn.AvgPool2d(resolution // start) if start < resolution else nn.Identity()]
        for inputs, outputs in itertools.pairwise([channels, *widths]):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.LeakyReLU(SLOPE, inplace=True)]
        last = nn.Conv2d([channels, *widths][-1], self.width, 3, padding=1)
        layers += [last, nn.LeakyReLU(SLOPE, inplace=True)]
        for layer in layers:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, SLOPE)
        return nn.Sequential(*layers)

    def _head(self, channels: int, latent_dim: int) -> nn.Sequential:
        return nn.Sequential(Summary(channels, self.width), nn.Linear(2 * self.width, latent_dim))


class LayerwiseEncoder(Encoder):
    """`trunk` undoes all the late layers, and `inverters[i]` undoes early layer i."""

    kind = "layerwise"

    def __init__(self, split: SplitGenerator) -> None:
        super().__init__(split)
        shapes = split.layer_shapes
        size = shapes[-1][1]
        self.trunk = nn.Sequential(self._stem(size), MapInverter((self.width, size, size), shapes[-1], self.width))
        maps = [MapInverter(source, target, self.width) for target, source in itertools.pairwise(shapes)]
        self.inverters = nn.ModuleList([self._head(shapes[0][0], split.latent_dim), *maps])

    def features(self, images: Tensor) -> Tensor:
        """An estimate of r."""
        return self.scale(-1).natural(self.trunk(self._pixels(images)))

    def undo(self, index: int, output: Tensor) -> Tensor:
        """An estimate of what went into layer `index`: the latent, for layer 0."""
        estimate = self.inverters[index](self.scale(index + 1).standard(output))
        return self.scale(index).natural(estimate) if index else self._latent(estimate)

    def latent_from(self, features: Tensor) -> Tensor:
        for index in reversed(range(len(self.inverters))):
            features = self.undo(index, features)
        return features


class DirectEncoder(Encoder):
    """An ordinary convolutional network, with no stage tied to a layer of the generator."""

    kind = "direct"

    def __init__(self, split: SplitGenerator) -> None:
        super().__init__(split)
        size = min(8, split.G.img_resolution)
        shape, coarse = (self.width, size, size), (2 * self.width, 4, 4)
        self.trunk = nn.Sequential(self._stem(size), MapInverter(shape, coarse, self.width))
        self.head = self._head(coarse[0], split.latent_dim)

    def features(self, images: Tensor) -> Tensor:
        return self.trunk(self._pixels(images))

    def latent_from(self, features: Tensor) -> Tensor:
        return self._latent(self.head(features))


KINDS: dict[str, type[Encoder]] = {"layerwise": LayerwiseEncoder, "direct": DirectEncoder}
