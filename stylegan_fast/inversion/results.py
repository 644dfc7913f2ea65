"""`invert`: from images as users have them to reconstructions."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.data import ImageSet, ImageSource
from stylegan_fast.errors import NonFiniteImageError
from stylegan_fast.inversion.inverter import Inverter, Search, Watcher, joined
from stylegan_fast.inversion.targets import open_targets, target_batches
from stylegan_fast.models.generator import Generator, require_generator
from stylegan_fast.pictures import to_floats
from stylegan_fast.progress import Progress
from stylegan_kernels import to_uint8


class Inversion(NamedTuple):
    """Tensors on the CPU, with a row for each image."""

    names: list[str]
    targets: Tensor  # uint8 [N, H, W, C]: cropped and resized to the generator
    images: Tensor  # uint8 [N, H, W, C]: the reconstructions
    ws: Tensor  # [N, num_ws, w_dim]. With the stored noise and any perturbations, these give `images`.
    perturbations: tuple[Tensor, ...]  # of "layerwise": what is added to each early layer's output but the last
    features: Tensor  # r, the last early layer's output
    pixel_errors: Tensor  # [N]: mean absolute error, where black to white is 2
    distances: Tensor | None  # [N]: LPIPS, unless it has no weight


def invert(
    G: Generator, images: ImageSource, method: str = "w+", *, progress: Progress | None = None, **options: Any
) -> Inversion:
    """Reconstructs `images` with `G`. `invert_batches` does the same in bounded memory.

    Args:
        images: a file, a folder or an archive, or several; Pillow images; bytes [N, H, W, C] as an array or a tensor;
            or floats [N, C, H, W] in [-1, 1], as a generator gives them. N may be left out for one image.
        method: "w+" or "w" project; "layerwise" shows what the generator cannot make. `METHODS` has the rest.
        progress: called with the steps done and the steps in all, counted over the images.
        options: `steps`, `encoder` and the others of `Inverter`.
    """
    require_generator(G)
    targets = open_targets(images)
    indices = range(len(targets))
    # All at the start, so that an unreadable last image does not waste the rest. The result holds them anyway.
    pixels = np.concatenate(list(target_batches(targets, G, 16, indices)))
    inverter = Inverter(G, method, **options)
    decoded = np.split(pixels, indices[inverter.batch_size :: inverter.batch_size])
    batches = inversions(inverter, targets, indices, progress, decoded=decoded)
    return Inversion(*map(joined, zip(*batches, strict=True)))


def invert_batches(
    G: Generator, images: ImageSource, method: str = "w+", *, progress: Progress | None = None, **options: Any
) -> Iterator[Inversion]:
    """Yields `invert`'s result a batch at a time, in order."""
    targets = open_targets(images)
    return inversions(Inverter(G, method, **options), targets, range(len(targets)), progress)


def inversions(
    inverter: Inverter,
    images: ImageSet,
    indices: Sequence[int],
    progress: Progress | None = None,
    watcher: Watcher | None = None,
    decoded: Iterable[np.ndarray] | None = None,
) -> Iterator[Inversion]:
    """Of some members of an image set. `decoded` are their batches, if those have been read already."""
    finished, steps = 0, inverter.steps
    for pixels in decoded or target_batches(images, inverter.G, inverter.batch_size, indices):
        names = [images.name(index) for index in indices[finished : finished + len(pixels)]]

        def watch(done: int, search: Search, before: int = finished) -> None:
            if progress is not None:
                progress((before + search.rows.start) * steps + len(search.rows) * done, len(indices) * steps)
            if watcher is not None:
                watcher(done, search)

        yield _inversion(inverter, names, pixels, watch)
        finished += len(names)


def _inversion(inverter: Inverter, names: list[str], decoded: np.ndarray, watcher: Watcher) -> Inversion:
    targets = torch.tensor(decoded)
    fit = inverter.fit(to_floats(targets.to(inverter.G.device)), watcher)
    for name, finite in zip(names, fit.images.flatten(1).isfinite().all(1).tolist(), strict=True):
        if not finite:
            raise NonFiniteImageError(f"{name}: its reconstruction is not finite; check the network's weights")
    return Inversion(
        names,
        targets,
        to_uint8(fit.images).cpu(),
        fit.ws.cpu(),
        tuple(perturbation.cpu() for perturbation in fit.perturbations),
        fit.features.cpu(),
        fit.pixel_errors.cpu(),
        None if fit.distances is None else fit.distances.cpu(),
    )
