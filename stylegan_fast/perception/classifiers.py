"""Binary attribute classifiers for linear separability: NVIDIA's, files of our own, built-in ones, or any function."""

import collections
import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.checkpoints import load_discriminator
from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.checkpoints.download import cache_folder, download
from stylegan_fast.checkpoints.sources import NVIDIA_CREDIT
from stylegan_fast.errors import InputError
from stylegan_fast.files import user_path
from stylegan_fast.fingerprints import network_fingerprint
from stylegan_fast.models.config import DiscriminatorConfig
from stylegan_fast.models.graphs import GraphCache
from stylegan_fast.models.hooks import is_stock
from stylegan_fast.perception.functions import function_fingerprint, one_off, probe_images
from stylegan_fast.perception.pixel_attributes import PIXEL_ATTRIBUTES
from stylegan_fast.pictures import to_floats
from stylegan_fast.scopes import evaluating
from stylegan_fast.urls import is_url

OFFICIAL_URL = "https://nvlabs-fi-cdn.nvidia.com/stylegan/networks/metrics/"
OFFICIAL = {  # CelebA's attributes, in the order that numbers NVIDIA's files
    name: f"celebahq-classifier-{number:02d}-{name}.pkl"
    for number, name in enumerate(
        re.findall(
            r"\S+",
            """male smiling attractive wavy-hair young 5-o-clock-shadow arched-eyebrows bags-under-eyes bald bangs
            big-lips big-nose black-hair blond-hair blurry brown-hair bushy-eyebrows chubby double-chin eyeglasses
            goatee gray-hair heavy-makeup high-cheekbones mouth-slightly-open mustache narrow-eyes no-beard oval-face
            pale-skin pointy-nose receding-hairline rosy-cheeks sideburns straight-hair wearing-earrings wearing-hat
            wearing-lipstick wearing-necklace wearing-necktie""",
        )
    )
}
GROUPS = {"celebahq": tuple(OFFICIAL), "pixels": tuple(PIXEL_ATTRIBUTES)}
FUNCTION_SIZE = 256  # a function gets larger images reduced to this, as the official classifiers do

_SUFFIXES = (".safetensors", ".pkl", ".pt", ".pth")


class Classifier(NamedTuple):
    logits: Callable[[Tensor], Any]
    identity: str
    size: int | None = None  # the only size of image that it takes
    activation: int = 0  # values in an image's largest activation
    relative: bool = False  # the attribute is to be above the median of all samples, rather than above zero


class Classifiers:
    """Float images [N, C, H, W] in about [-1, 1] to logits [N, attributes].

    `sources` is a name, a group's name, a file, a folder, a URL or a function; a list of these; a string of them with
    commas between; or a dictionary that names each.
    """

    def __init__(self, sources: Any, device: torch.device, precision: str = "auto") -> None:
        self.device, self.precision, self._graphs = device, precision, GraphCache()
        found = list(_named(sources))  # every mistake shows before the first download
        if not found:
            raise InputError("no classifiers were given")
        name, count = collections.Counter(name for name, _ in found).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} classifiers are called {name!r}; name each in a dictionary, or rename the files")
        self.members = {name: self._load(name, source) for name, source in sorted(found, key=lambda pair: pair[0])}

    @property
    def identity(self) -> dict[str, str]:
        return {name: member.identity for name, member in self.members.items()}

    def __call__(self, images: Tensor) -> Tensor:
        at_size = functools.cache(functools.partial(_resized, images.float()))
        columns = [_column(name, member.logits, at_size(member.size)) for name, member in self.members.items()]
        return torch.stack(columns, 1)

    def _load(self, name: str, source: Any) -> Classifier:
        if isinstance(source, _BuiltIn):
            if source.name in PIXEL_ATTRIBUTES:
                return Classifier(PIXEL_ATTRIBUTES[source.name], f"{source.name} 1", relative=True)
            file = OFFICIAL[source.name]
            source = download(OFFICIAL_URL + file, cache_folder() / file, open_checkpoint, NVIDIA_CREDIT)
        origin = name if callable(source) else source
        if not callable(source):
            source = load_discriminator(source, self.device, self.precision)
            # The classifiers run in turn, and forty would otherwise each keep their own activations' memory.
            source.executor.graphs = GraphCache(beside=self._graphs)
        if not isinstance(config := getattr(source, "config", None), DiscriminatorConfig):
            return self._of_function(name, source)
        if config.mbstd_features or config.c_dim or config.outputs != 1:
            raise InputError(
                f"{origin} is a GAN's discriminator, not a classifier: "
                "a classifier has one output, takes no labels and has no minibatch deviation layer"
            )

        def logits(images: Tensor) -> Tensor:
            return source(images.expand(-1, config.img_channels, -1, -1) if images.shape[1] == 1 else images)

        identity = network_fingerprint(source)[:16] if is_stock(source) else one_off()
        return Classifier(logits, identity, config.img_resolution, config.largest_activation)

    def _of_function(self, name: str, function: Any) -> Classifier:
        def logits(images: Tensor) -> Any:
            with evaluating(function):
                return function(images.clone())  # others read the same images

        identity = function_fingerprint(function, lambda: self._probe(name, logits))
        return Classifier(logits, identity, activation=64 * FUNCTION_SIZE**2)

    @torch.no_grad()
    def _probe(self, name: str, logits: Callable[[Tensor], Any]) -> Tensor | None:
        """A function need only take the generator's images, whose shape is not known yet."""
        for channels, size in itertools.product((3, 1), (256, 128, 64, 32, 16, 8)):
            images = to_floats(probe_images(size))[:, :channels].contiguous()
            with contextlib.suppress(Exception):
                return _column(name, logits, images.to(self.device))
        return None


class _BuiltIn(NamedTuple):
    name: str


def _named(sources: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(sources, Mapping | nn.ModuleDict):
        for name, source in sources.items():
            if len(found := list(_named(source))) != 1:
                raise InputError(f"classifier {name!r} stands for {len(found)} classifiers; expected one")
            yield str(name), found[0][1]
    elif isinstance(sources, str | os.PathLike):
        yield from _named_in_text(os.fspath(sources))
    elif callable(sources) and not isinstance(sources, nn.ModuleList):
        yield getattr(sources, "__name__", type(sources).__name__), sources
    elif isinstance(sources, Iterable) and not isinstance(sources, bytes):
        for source in sources:
            yield from _named(source)
    else:
        raise InputError(f"{sources!r:.60} is not a classifier; expected a name, a path or a function")


def _named_in_text(text: str) -> Iterator[tuple[str, Any]]:
    path, word = user_path(text), re.sub(r"[\s_]+", "-", text.strip().lower())
    if os.path.isfile(path) or is_url(text):  # noqa: PTH113
        yield _attribute_of(text.partition("?")[0]), text
    elif word in (*GROUPS, *OFFICIAL, *PIXEL_ATTRIBUTES):  # before a folder: `celebahq` may well be one of images
        yield from ((name, _BuiltIn(name)) for name in GROUPS.get(word, (word,)))
    elif word and os.path.isdir(path):  # noqa: PTH112
        files = [file for file in path.glob("[!.]*") if file.suffix.lower() in _SUFFIXES]
        if not files:
            raise InputError(f"{path} holds no classifiers ({', '.join(_SUFFIXES)})")
        yield from ((_attribute_of(file.name), file) for file in files)
    elif "," in text:
        yield from _named([part.strip() for part in text.split(",") if part.strip()])
    else:
        raise InputError(
            f"classifier {text!r} is no file or folder, and not a name: {', '.join(GROUPS)}, or one of their "
            f"attributes ({', '.join([*PIXEL_ATTRIBUTES, *OFFICIAL][:6])}, ...)"
        )


def _attribute_of(file: str) -> str:
    return re.sub(r"^celebahq-classifier-\d+-", "", Path(file).stem)


def _resized(images: Tensor, size: int | None) -> Tensor:
    height, width = images.shape[2:]
    if size is None:
        factor = max(1, min(height, width) // FUNCTION_SIZE)
        return F.avg_pool2d(images, factor) if factor > 1 else images
    if height != width:
        raise InputError(f"the images are {width} x {height}, but the classifiers take square ones")
    return images if height == size else F.interpolate(images, size, mode="area" if height > size else "bilinear")


def _column(name: str, logits: Callable[[Tensor], Any], images: Tensor) -> Tensor:
    given = logits(images)
    try:
        values = torch.as_tensor(given, device=images.device)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"classifier {name!r} returned a {type(given).__name__}; expected logits [N]") from None
    if values.shape not in ((len(images),), (len(images), 1)):
        raise InputError(
            f"classifier {name!r} returned shape {list(values.shape)} for {len(images)} images; expected one logit each"
        )
    # A copy: a function that replays a CUDA graph hands out the same memory again.
    return (2.0 * values - 1 if values.dtype == torch.bool else values).flatten().to(torch.float32, copy=True)
