"""Training the attribute classifiers that separability needs, on the discriminator's architecture."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from stylegan_fast.checkpoints import load_discriminator, save_discriminator
from stylegan_fast.data import ImageSet, ImageSource, open_images
from stylegan_fast.devices import resolve_device
from stylegan_fast.errors import InputError, require_count
from stylegan_fast.files import check_outdir, user_path
from stylegan_fast.latents import check_seed
from stylegan_fast.models.config import DiscriminatorConfig
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.pictures import to_floats
from stylegan_fast.progress import progress_bar
from stylegan_fast.scopes import default_modes, seeded
from stylegan_fast.training.networks import widths_for
from stylegan_fast.training.reals import Reals, default_resolution, label_width, require_labels

BATCH_SIZE = 8
HELD_OUT_SHARE, MAX_HELD_OUT = 0.1, 1000  # of the images with an attribute, and of those without
MAX_ATTRIBUTES = 1000


class Classifier(NamedTuple):
    attribute: str
    path: Path
    accuracy: float  # the mean of those on held-out images with the attribute and without it: 0.5 is chance


def train_classifiers(
    data: ImageSource,
    outdir: str | os.PathLike[str],
    *,
    kimg: int = 150,
    resolution: int | None = None,
    fmap_base: int = 8192,
    fmap_max: int = 512,
    seed: int = 0,
    device: torch.device | str | int | None = None,
    precision: str = "auto",
) -> list[Classifier]:
    """Writes `<attribute>.safetensors` for each attribute of a labelled set. Called again, it keeps those it made.

    A logit l stands for the probabilities softmax(l, -l) of having the attribute and of lacking it.
    """
    kimg = require_count("kimg", kimg)
    fmap_base, fmap_max = require_count("fmap_base", fmap_base), require_count("fmap_max", fmap_max)
    images, folder, device, seed = open_images(data), user_path(outdir), resolve_device(device), check_seed(seed)
    widths = widths_for(default_resolution(images, 256) if resolution is None else resolution, fmap_base, fmap_max)
    config = DiscriminatorConfig(widths=widths, dense_width=widths[0], mbstd_features=0)
    recipe = hashlib.sha256(repr((images.fingerprint(), widths, kimg, seed)).encode()).hexdigest()[:16]
    credit = f"Trained by stylegan-fast train-classifiers, run {recipe}."
    attributes = _attributes(images)
    paths = _paths(folder, list(attributes), credit)
    reals, results = Reals(images, config.img_resolution, 3, 0, device), []
    for place, ((name, present), path) in enumerate(zip(attributes.items(), paths, strict=True)):
        random = np.random.default_rng(seed)
        sides = [random.permutation(np.flatnonzero(mask)) for mask in (present, ~present)]
        counts = [min(max(int(HELD_OUT_SHARE * len(side)), 1), MAX_HELD_OUT) for side in sides]
        if not path.exists():
            with default_modes(), torch.enable_grad():
                with seeded(seed):
                    D = Discriminator(config, precision)
                _fit(D.to(device), reals, [s[n:] for s, n in zip(sides, counts, strict=True)], kimg, random, name)
            D.credit = f"{credit} Attribute {place}."
            save_discriminator(D, path)
        held_out = [side[:count] for side, count in zip(sides, counts, strict=True)]
        results.append(Classifier(name, path, _accuracy(load_discriminator(path, device, precision), reals, held_out)))
    return results


def _attributes(images: ImageSet) -> dict[str, np.ndarray]:
    """Which images have each. A class is set against all the others, so two classes make one attribute."""
    labels, width = require_labels(images), label_width(images)
    if width > MAX_ATTRIBUTES:
        raise InputError(f"{images.description} has {width:,} classes or attributes; the limit is {MAX_ATTRIBUTES:,}")
    names = images.label_names or []
    if len(set(names)) != width or len(names) != width:
        names = [f"{'class' if labels.ndim == 1 else 'attribute'}-{index}" for index in range(width)]
    if labels.ndim == 1:
        classes = np.unique(labels)
        found = {names[index]: labels == index for index in (classes[1:] if len(classes) == 2 else classes)}
    elif np.isin(labels, (0, 1)).all() or np.isin(labels, (-1, 1)).all():
        found = dict(zip(names, labels.T > 0, strict=True))
    else:
        raise InputError(f"the label vectors of {images.description} must hold only 0 and 1, or only -1 and 1")
    for name, present in found.items():
        if not 2 <= present.sum() <= len(present) - 2:
            raise InputError(
                f"{present.sum()} of the {len(present)} images of {images.description} are {name!r}; "
                "a classifier needs at least 2 with its attribute and 2 without"
            )
    return found


def _paths(folder: Path, attributes: list[str], credit: str) -> list[Path]:
    """Refuses now what could not be written later."""
    stems = [re.sub(r"[^\w&+ -]", "_", name).strip()[:50] or "_" for name in attributes]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{index}-{stem}" for index, stem in enumerate(stems)]
    check_outdir(folder).mkdir(parents=True, exist_ok=True)
    # Separability takes a whole folder, so another run's classifiers must not stay beside these under any name.
    for path in folder.glob("[!.]*.safetensors"):
        own = (credit, f"{credit} Attribute {stems.index(path.stem)}.") if path.stem in stems else ()
        if not own or load_discriminator(path, "cpu").credit not in own:
            raise InputError(f"{path} was made from other images or settings; choose another folder")
    return [folder / f"{stem}.safetensors" for stem in stems]


def _fit(
    D: Discriminator, reals: Reals, sides: list[np.ndarray], kimg: int, random: np.random.Generator, name: str
) -> None:
    """Half of each batch has the attribute. A rare one would otherwise be denied always, and so look separable."""
    steps, half = 1000 * kimg // BATCH_SIZE, BATCH_SIZE // 2
    groups = (np.concatenate([random.choice(side, half) for side in sides]) for _ in range(steps))
    signs = torch.tensor([1.0, -1.0], device=D.device).repeat_interleave(half)[:, None]
    optimizer = torch.optim.Adam(D.parameters(), 1e-3)
    with progress_bar(f"Training {name!r}".replace("[", "(")) as progress:  # a bar reads brackets as markup
        for step, pixels in enumerate(reals.pixels(groups, D.img_resolution), 1):
            F.softplus(-2 * signs * D(to_floats(pixels))).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            progress(step, steps)


def _accuracy(D: Discriminator, reals: Reals, sides: list[np.ndarray]) -> float:
    def logits(side: np.ndarray) -> Iterator[torch.Tensor]:
        groups = np.array_split(side, -(-len(side) // 32))
        return (D(to_floats(pixels)) for pixels in reals.pixels(groups, D.img_resolution))

    positives, negatives = (torch.cat(list(logits(side))) for side in sides)
    return ((positives > 0).float().mean() + (negatives <= 0).float().mean()).item() / 2
