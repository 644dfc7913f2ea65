"""Streaming batches of images. The next batch's latents and the last one's copy to the host overlap synthesis."""

import dataclasses
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.batching import choose_batch_size, in_batches, one_ahead
from stylegan_fast.errors import InputError, NonFiniteImageError
from stylegan_fast.halves import require_nothing_skipped
from stylegan_fast.latents import SeedsLike, one_hot_labels
from stylegan_fast.models.arguments import checked_psi
from stylegan_fast.models.generator import Generator, require_generator
from stylegan_fast.models.noise import check_noise_mode
from stylegan_fast.sampling.sources import SeededLatents, Source, choose_source
from stylegan_kernels.deferred import wide_dtype


@dataclasses.dataclass(frozen=True)
class Look:
    """What decides an image, besides the network and the latent."""

    truncation_psi: float = 1
    truncation_cutoff: int | None = None
    label: int | None = None
    noise_mode: str = "const"

    def check(self, G: Generator, space: str = "z") -> None:
        require_generator(G)
        checked_psi(self.truncation_psi)
        if self.truncation_cutoff is not None and self.truncation_cutoff < 0:
            raise InputError(f"the truncation cutoff is {self.truncation_cutoff}; expected a number of layers")
        check_noise_mode(self.noise_mode)
        if space == "z":
            one_hot_labels(self.label, G.c_dim, 0)
        elif self.label is not None:
            raise InputError("a class cannot be applied to stored w, which already holds one")

    @torch.no_grad()
    def ws(self, G: Generator, latents: Tensor, space: str = "z") -> Tensor:
        """Truncated [N, num_ws, w_dim] on the model's device, from z or from per-layer w."""
        if space == "z":
            ws = G.mapping(latents, one_hot_labels(self.label, G.c_dim, len(latents)), skip_w_avg_update=True)
        else:
            ws = latents.to(wide_dtype(G.mapping.w_avg.dtype)).to(G.device)
        return G.mapping.truncate(ws, self.truncation_psi, self.truncation_cutoff)


class Batch(NamedTuple):
    positions: np.ndarray  # places in the source
    images: Tensor  # uint8 [N, H, W, C]


def sample(
    G: Generator,
    seeds: SeedsLike | None = None,
    *,
    latents: Any = None,
    space: str | None = None,
    truncation_psi: float = 1,
    truncation_cutoff: int | None = None,
    label: int | None = None,
    noise_mode: str = "const",
    batch_size: int | None = None,
    on_device: bool = False,
) -> Iterator[Tensor]:
    """Yields the images of `seeds` in order, as uint8 tensors [N, H, W, C] that are the caller's to keep.

    Args:
        seeds: text such as "0-99,123", an integer or integers. An iterator is read as needed, and may be endless.
        latents: instead of seeds, an array or a .npy or .npz file of z or w.
        space: "z", "w" or "w+", where the shape of `latents` does not say.
        truncation_psi: 1 changes nothing, 0 gives the mean image, and a negative value the opposite image.
        truncation_cutoff: truncate only this many layers, from the coarsest.
        label: the class, for a conditional network.
        noise_mode: "const" (the stored maps), "none", or "random", which depends on the image's seed or row alone.
        batch_size: by default, chosen from the model and the device.
        on_device: leave the images on the model's device instead of copying them to the host.
    """
    require_generator(G)
    require_nothing_skipped(G)
    look, size = Look(truncation_psi, truncation_cutoff, label, noise_mode), choose_batch_size(G, batch_size)
    requests: Iterable[tuple[Source, np.ndarray]]
    if isinstance(seeds, Iterator) and latents is None and space is None:
        look.check(G)
        requests = ((SeededLatents(G, some), np.arange(len(some))) for some in in_batches(seeds, size))
    else:
        source = choose_source(G, seeds, latents, space)
        look.check(G, source.space)
        requests = ((source, np.arange(at, min(at + size, len(source)))) for at in range(0, len(source), size))
    batches = render(G, requests, look)
    return (batch.images for batch in (batches if on_device else to_host(batches, G.device)))


def render(G: Generator, requests: Iterable[tuple[Source, np.ndarray]], look: Look) -> Iterator[Batch]:
    """A batch on the model's device for each (source, positions)."""
    with ThreadPoolExecutor(1, "latents") as helper:
        # The caller's thread waits on the device in each call, so another one draws the next latents meanwhile.
        prepared = ((source, at, helper.submit(source.latents, at)) for source, at in requests)
        for source, positions, latents in one_ahead(prepared):
            numbers = source.numbers(positions)
            ws = look.ws(G, latents.result(), source.space)
            try:
                with torch.no_grad():
                    images = G.synthesis(ws, look.noise_mode, noise_seeds=torch.from_numpy(numbers), uint8=True)
            except NonFiniteImageError as error:
                first = f"{source.prefix}{numbers[0]:0{source.digits}d}"
                raise NonFiniteImageError(f"in the batch that starts at {first}, {error}") from None
            yield Batch(positions, images)


def to_host(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """The same batches on the CPU. On a GPU each is copied on a side stream while the next is made."""
    if device.type != "cuda":
        yield from (Batch(positions, images.cpu()) for positions, images in batches)
        return
    stream = torch.cuda.Stream(device)

    def start_copy(batch: Batch) -> tuple[Batch, torch.cuda.Event]:
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.device(device), torch.cuda.stream(stream):
            # PyTorch pools pinned memory, so a buffer is reused as soon as its reader lets go of it.
            host = torch.empty(batch.images.shape, dtype=torch.uint8, device="cpu", pin_memory=True)
            host.copy_(batch.images, non_blocking=True)
        batch.images.record_stream(stream)
        return Batch(batch.positions, host), stream.record_event()

    for batch, copied in one_ahead(map(start_copy, batches)):
        copied.synchronize()
        yield batch
