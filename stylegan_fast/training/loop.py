"""A whole run: setting it up or resuming it, the loop, and what it writes."""

import contextlib
import dataclasses
import os
import signal
import sys
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from stylegan_fast.batching import require_count
from stylegan_fast.checkpoints import save_generator
from stylegan_fast.checkpoints.sources import Source, blaming
from stylegan_fast.data import ImageSet, ImageSource, open_images
from stylegan_fast.devices import resolve_device
from stylegan_fast.errors import InputError
from stylegan_fast.files import refuse_inside, user_path
from stylegan_fast.fingerprints import file_fingerprint
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator
from stylegan_fast.progress import rank_progress_bar
from stylegan_fast.ranks import Ranks
from stylegan_fast.scopes import seeded
from stylegan_fast.training import networks, reports
from stylegan_fast.training.folder import claimed, snapshot_path
from stylegan_fast.training.reals import Reals, default_resolution, label_width, require_labels, require_readable
from stylegan_fast.training.schedule import Schedule, first_lod
from stylegan_fast.training.settings import Settings
from stylegan_fast.training.signals import deferred_signals
from stylegan_fast.training.state import STATE_NAME, State, read_state, require_same, restore, tensors_of, write_state
from stylegan_fast.training.team import team_of
from stylegan_fast.training.trainer import Trainer

SAVE_INTERVAL = 300.0  # seconds; the state is also saved with each snapshot
WARMUP_KIMG = 10  # for a new discriminator to catch up with a trained generator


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
    chosen, device, ranks = Settings(**settings), resolve_device(device), ranks or Ranks()
    images, folder = open_images(data), user_path(outdir)
    refuse_inside(folder / "reals.png", images.folders)  # the set would change, and the run could not resume
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        with seeded(chosen.seed):
            G, D, chosen, start = _new(images, chosen) if network is None else _tuned(network, images, chosen)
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
        run = _Run(trainer, Reals(images, G.img_resolution, G.img_channels, G.c_dim, device), folder, origin)
        run.join()
        run.advance(schedule, 1000 * kimg, 1000 * snapshot_kimg)
    done = trainer.counters
    return Report(snapshot_path(folder, done.images), done.images / 1000, done.lod, done.skipped)


class _Start(NamedTuple):
    G: Generator
    D: Discriminator
    settings: Settings  # with the defaults filled in
    fingerprint: str | None = None  # of the checkpoint


def _new(images: ImageSet, settings: Settings) -> _Start:
    resolution = default_resolution(images, 1024) if settings.resolution is None else settings.resolution
    G = networks.new_generator(settings, resolution, label_width(images) if settings.labels else 0)
    defaults = {"config": "f", "latent_dim": G.z_dim, "fmap_base": 8192, "fmap_max": 512, "channels": G.img_channels}
    settings = _filled(settings, mapping_layers=G.mapping.num_layers, warmup_kimg=0, **defaults)
    return _Start(G, networks.new_discriminator(G), _completed(settings, G, mixes=settings.config == "f"))


def _tuned(source: Source, images: ImageSet, settings: Settings) -> _Start:
    G, D, path = networks.pretrained(source, settings)
    if settings.labels and not G.c_dim:
        raise InputError(f"{source} takes no labels, and fine-tuning cannot add them; leave out --labels (labels=)")
    if G.c_dim:
        width, are_classes = label_width(images), require_labels(images).ndim == 1
        if width > G.c_dim or (width < G.c_dim and not are_classes):
            raise InputError(f"{source} takes {G.c_dim} labels, but {images.description} has {width}")
    settings = _filled(settings, warmup_kimg=WARMUP_KIMG if D is None else 0)
    settings = _completed(settings, G, mixes=G.config.styles)
    return _Start(G, D or networks.new_discriminator(G), settings, file_fingerprint(path))


def _completed(settings: Settings, G: Generator, mixes: bool) -> Settings:
    if settings.mixing and not G.config.styles:
        raise InputError(f"mixing is {settings.mixing}, but this generator has no styles to mix")
    settings = dataclasses.replace(settings, resolution=G.img_resolution, labels=bool(G.c_dim))
    return _filled(settings, mixing=0.9 if mixes else 0)


def _filled(settings: Settings, **defaults: Any) -> Settings:
    """So that leaving an option out and stating its default are the same run."""
    return dataclasses.replace(settings, **{k: v for k, v in defaults.items() if getattr(settings, k) is None})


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
            stacklevel=3,
        )


@dataclasses.dataclass
class _Run:
    trainer: Trainer
    reals: Reals
    folder: Path
    origin: dict[str, Any]
    log: list[dict[str, float]] = dataclasses.field(default_factory=list)
    sums: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Any]:
        return self.origin | dataclasses.asdict(self.trainer.settings)

    def join(self) -> None:
        """Every rank takes up the folder's state, which a new run writes first."""
        team, path = self.trainer.team, self.folder / STATE_NAME
        if team.ranks.rank == 0 and not path.exists():
            require_readable(self.reals.images)
            write_state(path, self._state())
        own = State({}, {}, [], {}, {}) if team.ranks.rank else read_state(path)
        state = State._make([*team.ranks.from_first(own[:-1]), team.from_first(own.tensors)])
        require_same(state.settings, self.settings, self.folder)
        with blaming(path):
            restore(self.trainer, state)
        self.log, self.sums = state.log, state.sums

    def advance(self, schedule: Schedule, total: int, between_snapshots: int) -> None:
        trainer, done, ranks = self.trainer, self.trainer.counters, self.trainer.team.ranks
        if ranks.rank == 0 and not 0 < done.images < total and not snapshot_path(self.folder, done.images).exists():
            self._save_snapshot()
        steps, saved = self.reals.steps(schedule, done.images, trainer.settings.seed, ranks), time.monotonic()
        with rank_progress_bar("Training, images", ranks.rank, ranks.size) as progress, deferred_signals() as caught:
            while (before := done.images) < total and not ranks.total(len(caught)):
                moment, batch = next(steps)
                self._record(trainer.step(batch, moment), ends_row=done.images // 1000 > before // 1000)
                if progress is None:  # not the first rank
                    continue
                progress(min(done.images, total), total)
                if due := done.images >= total or done.images // between_snapshots > before // between_snapshots:
                    self._save_snapshot()  # before the state, so that a kill between the two loses no snapshot
                if due or time.monotonic() - saved >= SAVE_INTERVAL:
                    self._save_state()
                    saved = time.monotonic()
            if (stopped := ranks.total(len(caught))) and ranks.rank == 0:
                self._save_state()
                print(f"Stopped and saved at {done.images / 1000:g} kimg; run it again to resume", file=sys.stderr)
        ranks.total()  # the last snapshot and state exist by the time that any rank returns
        if stopped or caught:
            raise SystemExit(128 + signal.SIGTERM) if signal.SIGTERM in caught else KeyboardInterrupt

    def _record(self, found: dict[str, float], ends_row: bool) -> None:
        for name, value in found.items():
            total, count = self.sums.get(name, (0, 0))
            self.sums[name] = [total + value, count + 1]
        if ends_row:
            done, means = self.trainer.counters, {name: total / count for name, (total, count) in self.sums.items()}
            self.log.append({"kimg": done.images / 1000, "lod": done.lod, "skipped": done.skipped} | means)
            self.sums = {}

    def _state(self) -> State:
        counters = dataclasses.asdict(self.trainer.counters)
        return State(self.settings, counters, self.log, self.sums, tensors_of(self.trainer))

    def _save_state(self) -> None:
        reports.save_losses(self.log, self.folder)
        write_state(self.folder / STATE_NAME, self._state())

    def _save_snapshot(self) -> None:
        done, reals = self.trainer.counters, self.reals
        self.trainer.guard.graphs.clear()  # the grid needs the memory
        G, D = networks.view(self.trainer.Gs, done.lod), networks.view(self.trainer.D, done.lod)
        shown = np.linspace(0, len(reals.images) - 1, reports.grid_count(G.img_resolution)).astype(int)
        if not done.images:
            pixels = next(reals.images.batches(len(shown), G.img_resolution, shown, G.img_channels))
            reports.save_grid(pixels, self.folder / "reals.png")
        reports.save_fakes(G, reals.labels(shown), self.folder / f"fakes-{done.images // 1000:06d}.png")
        save_generator(G, snapshot_path(self.folder, done.images), discriminator=D, overwrite=True)
