"""Writing samples to a folder: encoded on threads while the next batch is made, resumable, and shared among ranks."""

import contextlib
import os
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stylegan_fast.agreement import on_all
from stylegan_fast.batching import choose_batch_size, in_batches
from stylegan_fast.data.manifest import read_settings
from stylegan_fast.errors import InputError, require_count
from stylegan_fast.files import user_path
from stylegan_fast.fingerprints import network_fingerprint
from stylegan_fast.halves import require_nothing_skipped
from stylegan_fast.latents import SeedsLike
from stylegan_fast.models.generator import Generator, require_generator
from stylegan_fast.models.hooks import is_stock
from stylegan_fast.progress import Progress
from stylegan_fast.ranks import Ranks
from stylegan_fast.sampling.manifest import claim, manifest_path
from stylegan_fast.sampling.outputs import Output, choose_output
from stylegan_fast.sampling.sources import choose_source
from stylegan_fast.sampling.stream import Batch, Look, render, to_host

_BACKLOG = 3  # pieces that may wait for each worker; this bounds memory when the encoders are the slower side


class Report(NamedTuple):
    path: Path  # the file, or the files with * for a number
    written: int  # images made by this run, on all ranks
    skipped: int  # images that were already there
    seconds: float


def write_samples(
    G: Generator,
    outdir: str | os.PathLike[str],
    seeds: SeedsLike | None = None,
    *,
    format: str = "png",
    latents: Any = None,
    space: str | None = None,
    truncation_psi: float = 1,
    truncation_cutoff: int | None = None,
    label: int | None = None,
    noise_mode: str = "const",
    batch_size: int | None = None,
    quality: int = 95,
    shard_size: int = 1000,
    columns: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    ranks: Ranks | None = None,
    progress: Progress | None = None,
) -> Report:
    """Stores the images that `sample` would yield, skipping those that an earlier run with the same settings stored.

    Args:
        format: "png" or "jpg" (a file each), "grid", "npy", or "tar" or "tar-jpg" (shards of PNGs or JPEGs).
        quality: of JPEGs, from 1 to 100.
        shard_size: images in a tar shard.
        columns: of a grid, which is otherwise about square.
        workers: encoding threads; by default one for each core, up to 32.
        overwrite: make this run's files anew, whatever they were made with.
        ranks: from `torchrun_ranks`, to share the work; every rank must then make this call.
        progress: called with (images done, images in all), counting this rank's share.
    """

    def write(ranks: Ranks) -> Report:
        require_generator(G)
        require_nothing_skipped(G)
        started = time.perf_counter()
        source = choose_source(G, seeds, latents, space)
        look = Look(truncation_psi, truncation_cutoff, label, noise_mode)
        look.check(G, source.space)
        size, shape = choose_batch_size(G, batch_size), (G.img_resolution, G.img_resolution, G.img_channels)
        output = choose_output(format, user_path(outdir), source, shape, quality, shard_size, columns)
        threads = min(output.max_workers, os.cpu_count() or 1) if workers is None else require_count("workers", workers)
        settings = _settings(G, look) | output.settings
        if not is_stock(G):  # then no other run has these settings
            settings["hooks"] = f"of run {ranks.total(0 if ranks.rank else secrets.randbits(32)):08x}"
        if overwrite and ranks.rank == 0:  # a run that cannot succeed must fail before it deletes anything
            output.check_room()
            list(render(G, [(source, np.arange(1))], look))

        with claim(output, settings, overwrite) if ranks.rank == 0 else contextlib.nullcontext():
            if ranks.rank == 0:
                output.prepare()
            # All wait for the claim, and divide the work by rank 0's blocks: batch sizes may differ between machines.
            block = ranks.total(0 if ranks.rank else output.block or size)
            if read_settings(manifest_path(output)) != settings:
                raise InputError(
                    f"rank {ranks.rank} has other settings than rank 0, or does not share {output.folder} with it"
                )
            share = _Share(output, block, ranks, progress)
            requests = ((source, np.array(positions)) for positions in in_batches(share.missing(), size))
            written = ranks.total(_store(to_host(render(G, requests, look), G.device), output, threads, share.advance))
            if ranks.rank == 0:
                output.finish()
            ranks.total()
        return Report(output.folder / output.name, written, len(source) - written, time.perf_counter() - started)

    return on_all(ranks or Ranks(), write)


def _settings(G: Generator, look: Look) -> dict[str, Any]:
    return {
        "network": network_fingerprint(G),
        "precision": G.precision,
        "psi": float(look.truncation_psi),
        "cutoff": None if look.truncation_cutoff is None else int(look.truncation_cutoff),
        "class": None if look.label is None else int(look.label),
        "noise_mode": look.noise_mode,
    }


class _Share:
    """One rank's images: every `ranks.size`-th block of positions."""

    def __init__(self, output: Output, block: int, ranks: Ranks, progress: Progress | None) -> None:
        self.output, self.block, self.progress, self.count = output, block, progress, len(output.source)
        self.firsts = range(ranks.rank * block, self.count, ranks.size * block)
        self.done = 0
        self.total = (len(self.firsts) - 1) * block + min(block, self.count - self.firsts[-1]) if self.firsts else 0

    def missing(self) -> Iterator[int]:
        for first in self.firsts:
            positions = np.arange(first, min(first + self.block, self.count))
            missing = list(self.output.missing(positions))
            self.advance(len(positions) - len(missing))
            yield from missing

    def advance(self, images: int) -> None:
        self.done += images
        if self.progress is not None:
            self.progress(self.done, self.total)


def _store(batches: Iterable[Batch], output: Output, workers: int, advance: Callable[[int], None]) -> int:
    """Passes each batch, in pieces, through the output's `encode` and `commit`. Returns the number of images."""

    def commit(previous: Future[int] | None, positions: np.ndarray, encoded: Future[Any]) -> int:
        if previous is not None:
            previous.result()  # nothing is committed after a failure: a shard would silently lack images
        output.commit(positions, encoded.result())
        return len(positions)

    backlog: deque[Future[int]] = deque()
    stored = 0
    try:
        with ThreadPoolExecutor(workers, "encode") as encoders, ThreadPoolExecutor(1, "commit") as committer:
            for positions, images in batches:
                stored, pieces = stored + len(positions), min(workers, len(positions))
                for at, pixels in zip(*(np.array_split(a, pieces) for a in (positions, images.numpy())), strict=True):
                    encoded = encoders.submit(output.encode, at, pixels)
                    backlog.append(committer.submit(commit, backlog[-1] if backlog else None, at, encoded))
                while backlog and (len(backlog) > _BACKLOG * workers or backlog[0].done()):
                    advance(backlog.popleft().result())
            while backlog:
                advance(backlog.popleft().result())
    except BaseException:
        output.abandon()
        raise
    return stored
