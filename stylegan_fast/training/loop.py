"""The loop over a run's steps, with the state, the log and the snapshots that it writes on the way."""

import dataclasses
import signal
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from stylegan_fast.checkpoints import save_generator
from stylegan_fast.checkpoints.sources import blaming
from stylegan_fast.progress import rank_progress_bar
from stylegan_fast.training import networks, reports
from stylegan_fast.training.folder import snapshot_path
from stylegan_fast.training.reals import Reals, require_readable
from stylegan_fast.training.schedule import Schedule
from stylegan_fast.training.signals import deferred_signals
from stylegan_fast.training.state import STATE_NAME, State, read_state, require_same, restore, tensors_of, write_state
from stylegan_fast.training.trainer import Trainer

SAVE_INTERVAL = 300.0  # seconds; the state is also saved with each snapshot


@dataclasses.dataclass
class Loop:
    trainer: Trainer
    reals: Reals
    folder: Path
    origin: dict[str, Any]  # fingerprints of the data and the first networks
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
        if ranks.rank == 0 and 0 < done.images < total:
            print(f"Resuming {self.folder} from {done.images / 1000:g} kimg", file=sys.stderr)
        steps, saved = self.reals.steps(schedule, done.images, trainer.settings.seed, ranks), time.monotonic()
        with rank_progress_bar("Training, images", ranks.rank, ranks.size) as progress, deferred_signals() as caught:
            while (before := done.images) < total and not ranks.total(len(caught)):
                moment, batch = next(steps)
                self._record(trainer.step(batch, moment), ends_row=done.images // 1000 > before // 1000)
                if progress is None:  # not the first rank
                    continue
                if not caught:  # the signal may also have ended the terminal, or the `tee` that reads the log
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
            raise SystemExit(128 + caught[0]) if caught and caught[0] != signal.SIGINT else KeyboardInterrupt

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
