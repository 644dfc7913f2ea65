"""LPIPS, the perceptual distance of Zhang, Isola, Efros, Shechtman and Wang (2018), on VGG16."""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.errors import InputError
from stylegan_fast.models.executor import ExecutedModule, Executor
from stylegan_fast.perception import unpaired
from stylegan_fast.perception.comparison import Comparison, VggStage
from stylegan_fast.perception.gradient import distances
from stylegan_fast.perception.vgg_weights import STAGES, load_linear, load_vgg
from stylegan_kernels.deferred import wide_dtype

MIN_SIZE = 16  # VGG halves an image four times


class LPIPS(ExecutedModule):
    """Stands in for `lpips.LPIPS(net="vgg")`. It starts frozen, on the CPU, and never applies dropout.

    Args:
        lpips: False weights all channels alike.
        spatial: give a map of distances at the images' size, not its mean.
        model_path: linear layers that the `lpips` package saved, in place of the published ones.
        vgg_path: torchvision's VGG16 as a .pth or safetensors file. By default, the file that STYLEGAN_FAST_VGG16
            names, or else a download.
        precision: "auto" is float16 where the kernels run and float32 elsewhere; or "float16", or "float32".

    The other arguments are the package's. Values that ask for another network, or for training, are refused.
    """

    shift: Tensor
    scale: Tensor

    def __init__(
        self,
        pretrained: bool = True,
        net: str = "vgg",
        version: str = "0.1",
        lpips: bool = True,
        spatial: bool = False,
        pnet_rand: bool = False,
        pnet_tune: bool = False,
        use_dropout: bool = True,
        model_path: Source | None = None,
        eval_mode: bool = True,
        verbose: bool = True,
        *,
        vgg_path: Source | None = None,
        precision: str = "auto",
    ) -> None:
        super().__init__()
        refused = {
            f"pretrained={pretrained!r} (the first argument; name the network as net=)": isinstance(pretrained, str),
            f"net={net!r}": net not in ("vgg", "vgg16"),
            f"version={version!r}": str(version) != "0.1",
            "pretrained=False": lpips and not pretrained,
            "pnet_rand=True": pnet_rand,
            "pnet_tune=True": pnet_tune,
            "eval_mode=False with dropout": lpips and use_dropout and not eval_mode,
        }
        if option := next((option for option, asked in refused.items() if asked), None):
            raise InputError(
                f"LPIPS cannot honour {option}: it is the trained, frozen version 0.1 with net='vgg'. "
                "The lpips package has the others"
            )
        self.spatial, self.executor = spatial, Executor(precision)
        linear = load_linear(model_path) if lpips else [torch.ones(width) for width, _ in STAGES]
        vgg = load_vgg(vgg_path)
        self.kernels = nn.ParameterList([kernel.contiguous(memory_format=torch.channels_last) for kernel in vgg[::2]])
        self.biases, self.channel_weights = nn.ParameterList(vgg[1::2]), nn.ParameterList(linear)
        self.register_buffer("shift", torch.tensor([-0.030, -0.088, -0.188], dtype=torch.float32)[:, None, None])
        self.register_buffer("scale", torch.tensor([0.458, 0.448, 0.450], dtype=torch.float32)[:, None, None])
        self.requires_grad_(False).eval()

    @property
    def device(self) -> torch.device:
        return self.shift.device

    def forward(
        self, in0: Tensor, in1: Tensor, retPerLayer: bool = False, normalize: bool = False
    ) -> Tensor | tuple[Tensor, list[Tensor]]:
        """Distances [N, 1, 1, 1], or [N, 1, H, W] if `spatial`.

        Args:
            in0, in1: float [N, 3 or 1, H, W] in [-1, 1], at least 16 px a side. A batch of one is compared with
                every image of the other.
            retPerLayer: also return the five terms of the sum.
            normalize: the images are in [0, 1].
        """
        first, second = self._accept(in0=in0, in1=in1)
        difference = second - first  # before anything rounds the images
        if normalize:
            first, second, difference = 2 * first - 1, 2 * second - 1, 2 * difference
        plan = self._plan(first, self.spatial)
        if not self.spatial and not retPerLayer:
            return self._distances(plan, first, second, difference, True)[..., None, None]
        flat = self._distances(plan, first, second, difference, False).split(plan.distance_sizes, 1)
        terms = [term.unflatten(1, (1, *shape)) for term, shape in zip(flat, plan.distance_shapes, strict=True)]
        if self.spatial:
            terms = [F.interpolate(term, first.shape[2:], mode="bilinear", align_corners=False) for term in terms]
        total = functools.reduce(torch.add, terms)
        return (total, terms) if retPerLayer else total

    def of_difference(self, images: Tensor, difference: Tensor) -> Tensor:
        """[N]: the distance between `images` and `images + difference`, even where that sum would round it away."""
        images, difference = self._accept(images=images, difference=difference)
        difference = torch.broadcast_tensors(images, difference)[1]
        return self._distances(self._plan(images, False), images, images + difference, difference, True)[:, 0]

    @torch.no_grad()
    def prepare_targets(self, targets: Tensor) -> list[Tensor]:
        """What `to_targets` needs of images that stay fixed, with a row for each.

        A CPU keeps their features, which spares a third of VGG's work in each call.
        """
        targets = self._placed(self._as_images("targets", targets).detach())
        if self.device.type != "cpu":
            return [targets]
        with torch.autocast("cpu", enabled=False):
            return [targets, *unpaired.features(self._plan(targets, False), targets)]

    def to_targets(self, images: Tensor, prepared: Sequence[Tensor]) -> Tensor:
        """[N]: each image's distance from its target. On a CPU, a tiny one has fewer digits than `forward`'s."""
        images, targets = self._accept(images=images, targets=prepared[0])
        plan = self._plan(images, False)
        if len(prepared) == 1:
            return self._distances(plan, images, targets, targets - images, True)[:, 0]
        with torch.autocast("cpu", enabled=False):
            return unpaired.between(plan, unpaired.features(plan, self._placed(images)), prepared[1:]).sum(1)

    def _placed(self, images: Tensor) -> Tensor:
        return images.to(wide_dtype(self.shift.dtype)).to(self.device)  # cast first: some devices have no float64

    def _plan(self, images: Tensor, spatial: bool) -> Comparison:
        layers, stages = list(zip(self.kernels, self.biases, strict=True)), []
        for (_, places), channel_weights in zip(STAGES, self.channel_weights, strict=True):
            stages.append(VggStage(tuple(layers[: len(places)]), channel_weights))
            layers = layers[len(places) :]
        return Comparison(tuple(stages), self.shift, self.scale, images.shape[2], images.shape[3], spatial)

    def _distances(self, plan: Comparison, first: Tensor, second: Tensor, difference: Tensor, summed: bool) -> Tensor:
        first, second, difference = [self._placed(t) for t in (first, second, difference)]
        if self.precision != "float16" and unpaired.suffices(first, difference):
            result = unpaired.distances(plan, first, second)
            return result.sum(1, keepdim=True) if summed else result
        first, second = first.expand_as(difference), second.expand_as(difference)
        return distances(self.executor, plan, first, second, difference, summed)

    def _accept(self, **arguments: Tensor) -> list[Tensor]:
        """Both as [N or 1, 3, H, W], of one type that rounds neither."""
        a, b = [self._as_images(name, images) for name, images in arguments.items()]
        if a.shape[2:] != b.shape[2:] or (len(a) != len(b) and len(a) != 1 and len(b) != 1):
            shapes = " and ".join(f"{name} has shape {list(images.shape)}" for name, images in arguments.items())
            raise InputError(f"{shapes}; the sizes must be equal, and the batches too unless one has a single image")
        dtype = torch.float64 if torch.float64 in (a.dtype, b.dtype, self.shift.dtype) else torch.float32
        device = a.device if a.device == b.device else self.device
        return [images.to(device, dtype).expand(-1, 3, -1, -1) for images in (a, b)]

    def _as_images(self, name: str, images: Tensor) -> Tensor:
        if not isinstance(images, Tensor) or not images.is_floating_point():
            kind = images.dtype if isinstance(images, Tensor) else f"a {type(images).__name__}"
            raise InputError(f"{name} is {kind}; expected a tensor of floats in [-1, 1], such as bytes / 127.5 - 1")
        batch = images[(None,) * (4 - images.ndim)]
        if images.ndim not in (2, 3, 4) or batch.shape[1] not in (1, 3):
            raise InputError(f"{name} has shape {list(images.shape)}; expected [N, 3, H, W], or [N, 1, H, W] for grey")
        if min(batch.shape[2:]) < MIN_SIZE:
            height, width = batch.shape[2:]
            raise InputError(f"{name} is {height}x{width} px; VGG needs at least {MIN_SIZE}x{MIN_SIZE}")
        if images.device.type != "cpu" and self.device.type == "cpu":
            raise InputError(f"{name} is on {images.device}, but LPIPS is on the CPU; move it with .to(device)")
        return batch
