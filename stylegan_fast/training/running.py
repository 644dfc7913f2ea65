"""`train`: checking what was asked for, and setting up a run or resuming it."""

import contextlib
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch

from stylegan_fast.agreement import on_all
from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.data import ImageSource, open_images
from stylegan_fast.devices import resolve_device
from stylegan_fast.errors import InputError, require_count
from stylegan_fast.files import refuse_inside, user_path
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.ranks import Ranks
from stylegan_fast.scopes import default_modes
from stylegan_fast.training.folder import claimed, snapshot_path
from stylegan_fast.training.loop import Loop
from stylegan_fast.training.reals import Reals
from stylegan_fast.training.schedule import Schedule, first_lod
from stylegan_fast.training.settings import Settings
from stylegan_fast.training.start import starting_point
from stylegan_fast.training.team import team_of
from stylegan_fast.training.trainer import Trainer


class Report(NamedTuple):
    snapshot: Path  # the last
    kimg: float  # thousands of real images seen, in this call and those that it resumed
    lod: float
    skipped: int  # updates that were not finite


def train(
    data: ImageSource,
    outdir: str | os.PathLike[str],
    *,
    kimg: int = 25_000,
    network: Source | None = None,
    snapshot_kimg: int = 200,
    device: torch.device | str | int | None = None,
    precision: str = "auto",
    ranks: Ranks | None = None,
    **settings: Any,
) -> Report:
    """Trains a StyleGAN on `data` until it has seen `kimg` thousand images. Called again, it resumes.

    Args:
        network: a checkpoint to fine-tune, instead of new networks.
        snapshot_kimg: thousands of images between snapshots.
        ranks: from `torchrun_ranks()`, to share each batch among processes. Only the first reads and writes `outdir`.
        settings: fields of `Settings`.
    """
    kimg, snapshot_kimg = require_count("kimg", kimg), require_count("snapshot_kimg", snapshot_kimg)
    asked, device = Settings(**settings), resolve_device(device)

    def run(ranks: Ranks) -> Report:
        images, folder = open_images(data), user_path(outdir)
        refuse_inside(folder / "reals.png", images.folders)  # the set would change, and the run could not resume
        with contextlib.ExitStack() as stack:
            stack.enter_context(default_modes())
            G, D, chosen, start = starting_point(images, asked, network)
            G.precision = D.precision = precision
            start_lod = first_lod(G.img_resolution) if network is None and chosen.grow else G.config.lod
            pace = chosen.grow, chosen.phase_kimg, chosen.batch_size, chosen.learning_rate
            schedule = Schedule(G.img_resolution, start_lod, *pace, ranks.size)
            _check_schedule(schedule, D, kimg, chosen.warmup_kimg or 0)
            origin = {"data": images.fingerprint(), "network": start}

            if ranks.rank == 0:
                stack.enter_context(claimed(folder))
            trainer = Trainer(G.to(device), D.to(device), chosen, stack.enter_context(team_of(ranks, device)))
            trainer.counters.lod = start_lod
            loop = Loop(trainer, Reals(images, G.img_resolution, G.img_channels, G.c_dim, device), folder, origin)
            loop.join()
            loop.advance(schedule, 1000 * kimg, 1000 * snapshot_kimg)
        done = trainer.counters
        return Report(snapshot_path(folder, done.images), done.images / 1000, done.lod, done.skipped)

    return on_all(ranks or Ranks(), run)


def _check_schedule(schedule: Schedule, D: Discriminator, kimg: int, warmup_kimg: float) -> None:
    # A warm-up that shrank to fit would make a run that is later lengthened differ from an unbroken one.
    if warmup_kimg and 1000 * (kimg - warmup_kimg) < schedule.at(int(1000 * warmup_kimg)).batch_size:
        raise InputError(
            f"the discriminator learns alone for the first {warmup_kimg:g} kimg, so in {kimg} kimg the generator would "
            f"not be trained; raise --kimg, or pass a shorter warm-up such as --warmup-kimg {kimg / 4:g}"
        )
    if batch := schedule.batch_size:
        if batch % schedule.ranks:
            raise InputError(f"batch_size is {batch}, which {schedule.ranks} ranks cannot share equally")
        if D.b4.mbstd is not None:
            D.b4.mbstd.group_size(batch // schedule.ranks)
    if schedule.grow and (last := schedule.at(1000 * kimg)).lod:
        warnings.warn(
            f"stylegan-fast: {kimg} kimg ends at lod {last.lod:.3g}, before the networks have grown to "
            f"{schedule.resolution} px; raise --kimg, lower --phase-kimg or pass --no-grow",
            stacklevel=5,
        )
