"""One step of the paper's recipe: the discriminator's update, the generator's, and the averaged generator's."""

import copy
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.errors import InputError
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator
from stylegan_fast.pictures import to_floats
from stylegan_fast.training.augment import augmentation_draws, augmented
from stylegan_fast.training.guard import Guard, Pass
from stylegan_fast.training.networks import view
from stylegan_fast.training.schedule import Moment
from stylegan_fast.training.settings import Settings
from stylegan_fast.training.team import Team

BETAS = (0.0, 0.99)
MAX_SKIPS_IN_A_ROW = 100
# Updates with up to this many values in an activation replay as graphs. Larger ones keep a GPU busy without one, and
# have less memory to spare.
MAX_REPLAYED_VALUES = 2**27


class Draws(NamedTuple):
    """All that is random in a batch of fakes."""

    z: Tensor  # twice the batch if styles are mixed
    before_cut: Tensor | None  # [layers, 1]: those that keep the first half's style
    noise_seeds: Tensor
    augmentation: Sequence[Tensor]


class Batch(NamedTuple):
    """One rank's share of a step."""

    images: Tensor  # uint8 [N, H, W, C], at the resolution being trained
    labels: Tensor | None = None
    other_labels: Tensor | None = None  # of other images, for the generator's update


@dataclasses.dataclass
class Counters:
    steps: int = 0
    images: int = 0
    skipped: int = 0  # updates whose loss or gradient was not finite
    lod: float = 0.0  # of the last step


def as_floats(images: Tensor, fade: float = 0.0) -> Tensor:
    """Bytes [N, H, W, C] as [N, C, H, W] in [-1, 1]. During a fade they lack as much detail as the fakes do."""
    x = to_floats(images)
    return x.lerp(F.interpolate(F.avg_pool2d(x, 2), scale_factor=2), fade) if fade else x


def scores_and_r1(D: Discriminator, reals: Tensor, c: Tensor | None, lod: float) -> tuple[Tensor, Tensor]:
    """For a `view`. The paper's gradient is at the full-size image, where four pixels share each of half the size."""
    scores, penalty = D.scores_and_penalty(reals, c, lod=lod % 1)
    return scores, penalty / 4 ** math.floor(lod)


class Trainer:
    """A step's random draws depend on the seed, the step's number and the rank, so a run has no random state."""

    def __init__(self, G: Generator, D: Discriminator, settings: Settings, team: Team | None = None) -> None:
        self.G, self.D, self.settings, self.team = G.train().requires_grad_(), D.train(), settings, team or Team()
        self.Gs = copy.deepcopy(G).eval().requires_grad_(False)
        fused = G.device.type in ("cpu", "cuda") or None  # it needs dense parameters, which a run's networks have
        self.optimizers = {
            name: torch.optim.Adam(network.parameters(), betas=BETAS, fused=fused)
            for name, network in (("G", G), ("D", D))
        }
        self.guard, self.counters, self._random = Guard(G, D), Counters(), torch.Generator(G.device)
        self._choices = np.random.default_rng(0)  # the host's draws; each step seeds both afresh
        self._skips_in_a_row = dict.fromkeys(self.optimizers, 0)
        self._views: tuple[Generator, Discriminator] | None = None

    @torch.enable_grad()
    def step(self, batch: Batch, moment: Moment) -> dict[str, float]:
        """Returns the losses and scores of the updates that were made, as means over all ranks."""
        counters, settings = self.counters, self.settings
        G, D = self._enter(moment)
        self._choices = np.random.default_rng([settings.seed, counters.steps, self.team.ranks.rank])
        self._random.manual_seed(int(self._choices.integers(2**62)))
        reals, count = self._reals(batch.images, moment), len(batch.images)
        replays = count * G.config.largest_activation <= MAX_REPLAYED_VALUES

        D.requires_grad_(True)
        with torch.no_grad():  # under the generator's own guard: with risks collected, it would replay no graph
            fakes = self._fakes(G, self._draw(G, count), batch.labels, moment.fade)
        penalised = bool(settings.r1_gamma) and counters.steps % settings.r1_interval == 0
        backward = functools.partial(self._discriminator_gradients, D, moment.lod, penalised)
        found = self._update(
            Pass("D", backward, [reals, fakes, batch.labels], (moment.lod, penalised)), moment, replays
        )

        if counters.images >= 1000 * (settings.warmup_kimg or 0):
            D.requires_grad_(False)
            backward = functools.partial(self._generator_gradients, G, D, moment.fade)
            draws = self._draw(G, count)
            inputs = [G.mapping.w_avg.clone(), batch.other_labels, *draws[:3], *draws.augmentation]
            found |= self._update(Pass("G", backward, inputs, moment.lod), moment, replays)
        self._follow(moment.batch_size)
        counters.steps, counters.images = counters.steps + 1, counters.images + moment.batch_size
        return found

    def _enter(self, moment: Moment) -> tuple[Generator, Discriminator]:
        """The networks at this resolution. Adam starts afresh when a fade starts or ends."""
        before, self.counters.lod = self.counters.lod, moment.lod
        if any(rounded(before) != rounded(moment.lod) for rounded in (math.floor, math.ceil)):
            for optimizer in self.optimizers.values():
                optimizer.state.clear()
        if self._views is None or self._views[0].img_resolution != moment.resolution:
            self._views = view(self.G, 0, moment.resolution), view(self.D, 0, moment.resolution)
            self.guard.graphs.clear()
        return self._views

    def _reals(self, images: Tensor, moment: Moment) -> Tensor:
        reals = as_floats(images, moment.fade)
        if self.settings.mirror:
            flipped = torch.rand(len(reals), 1, 1, 1, generator=self._random, device=reals.device) < 0.5
            reals = torch.where(flipped, reals.flip(3), reals)
        names = self.settings.augment
        return augmented(reals, names, augmentation_draws(len(reals), moment.resolution, names, self._random))

    def _draw(self, G: Generator, count: int) -> Draws:
        mixed = G.num_ws > 1 and self._choices.random() < (self.settings.mixing or 0)
        z = torch.randn(count * (1 + mixed), G.z_dim, generator=self._random, device=G.device)
        layers = torch.arange(G.num_ws, device=G.device)[:, None]
        before_cut = layers < int(self._choices.integers(1, G.num_ws)) if mixed else None
        seeds = torch.randint(2**62, (count,), generator=self._random, device=G.device)
        return Draws(
            z, before_cut, seeds, augmentation_draws(count, G.img_resolution, self.settings.augment, self._random)
        )

    def _fakes(self, G: Generator, draws: Draws, c: Tensor | None, fade: float) -> Tensor:
        ws = G.mapping(draws.z, None if c is None else c.repeat(len(draws.z) // len(c), 1))
        if draws.before_cut is not None:
            ws = torch.where(draws.before_cut, *ws.chunk(2))
        images = G.synthesis(ws, noise_seeds=draws.noise_seeds, lod=fade)
        return augmented(images, self.settings.augment, draws.augmentation)

    def _discriminator_gradients(
        self, D: Discriminator, lod: float, penalised: bool, reals: Tensor, fakes: Tensor, c: Tensor | None
    ) -> dict[str, Tensor]:
        """The fakes' activations are freed before the reals' are made."""
        fake_scores = D(fakes, c, lod=lod % 1)
        fake_loss = F.softplus(fake_scores).mean()
        fake_loss.backward()
        found, gamma, interval = {}, self.settings.r1_gamma, self.settings.r1_interval
        if penalised:
            real_scores, penalty = scores_and_r1(D, reals, c, lod)
            found["r1"] = penalty.mean()
        else:
            real_scores = D(reals, c, lod=lod % 1)
        real_loss = F.softplus(-real_scores).mean()
        (real_loss + gamma / 2 * interval * found.get("r1", 0)).backward()
        scores = {"real_score": real_scores.mean(), "fake_score": fake_scores.mean()}
        return found | scores | {"d_loss": fake_loss + real_loss}

    def _generator_gradients(
        self, G: Generator, D: Discriminator, fade: float, w_avg: Tensor, c: Tensor | None, *draws: Any
    ) -> dict[str, Tensor]:
        G.mapping.w_avg.copy_(w_avg)  # so that it moves once, however often this is run
        fakes = self._fakes(G, Draws(draws[0], draws[1], draws[2], draws[3:]), c, fade)
        loss = F.softplus(-D(fakes, c, lod=fade)).mean()
        loss.backward()
        return {"g_loss": loss}

    def _update(self, work: Pass, moment: Moment, replays: bool) -> dict[str, float]:
        """Makes the gradients, applies them unless some rank's are not finite, and clears them."""
        name, optimizer = work.network, self.optimizers[work.network]
        found = self.guard.backward(work, self.counters.steps, moment.lod, replays)
        means = dict(zip(found, self.team.mean(list(found.values())), strict=True))
        finite = all(map(math.isfinite, means.values()))
        self.team.average([*(self.guard.gradients(name) if finite else ()), self.G.mapping.w_avg])
        if finite:
            optimizer.param_groups[0]["lr"] = moment.learning_rate
            optimizer.step()
        optimizer.zero_grad()
        self.counters.skipped += not finite
        self._skips_in_a_row[name] = 0 if finite else self._skips_in_a_row[name] + 1
        if self._skips_in_a_row[name] >= MAX_SKIPS_IN_A_ROW:
            raise InputError(
                f"training has diverged: {MAX_SKIPS_IN_A_ROW} updates of {name} in a row were not finite; "
                "fine-tune an earlier snapshot with a lower learning rate"
            )
        del means["norm"]
        return means if finite else {}

    @torch.no_grad()
    def _follow(self, batch_size: int) -> None:
        half_life = 1000 * self.settings.ema_kimg
        if self.settings.ema_rampup:  # or a short run's average would mostly be the network that it started from
            seen = max(0, self.counters.images + batch_size - 1000 * (self.settings.warmup_kimg or 0))
            half_life = min(half_life, self.settings.ema_rampup * seen)
        kept = 0.5 ** (batch_size / half_life) if half_life else 0
        torch._foreach_lerp_(list(self.Gs.parameters()), list(self.G.parameters()), 1 - kept)
        self.Gs.mapping.w_avg.copy_(self.G.mapping.w_avg)
