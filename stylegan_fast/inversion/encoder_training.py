"""Training an encoder on generated samples: each inverter against its own layer, and then all as one."""

import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from filelock import FileLock
from torch import Tensor

from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.checkpoints.sources import blaming
from stylegan_fast.errors import CheckpointError, InputError
from stylegan_fast.files import user_path
from stylegan_fast.inversion import encoder_file
from stylegan_fast.inversion.encoder_file import Header, Recipe, Tensors
from stylegan_fast.inversion.encoder_net import Encoder, LayerwiseEncoder
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_fast.models.generator import Generator
from stylegan_fast.progress import progress_bar
from stylegan_fast.scopes import default_modes

CPU_STEPS, GPU_STEPS = 4000, 20_000
BATCH_SIZE = 16
REDRAWN = 4  # samples of a batch that take the pixel loss, which costs more than all the others
OUTPUT_WEIGHT = 0.01  # of an inverter's loss on its layer's regenerated output
LAYER_SHARE = 0.4  # of the steps, before the inverters are composed
LEARNING_RATE, WARM_UP = 2e-3, 0.05  # the rate is for a width of 96, and falls as the width grows
CALIBRATION_SAMPLES = 256
FIRST_TRAINING_SEED = 2**31  # smaller seeds are held out
SAVE_INTERVAL = 30.0  # seconds


def default_steps(G: Generator) -> int:
    return CPU_STEPS if G.device.type == "cpu" else GPU_STEPS


def layer_loss(split: SplitGenerator, encoder: LayerwiseEncoder, latent: Tensor, maps: list[Tensor]) -> Tensor:
    """The sum over the early layers. No two terms share a weight, so each inverter learns as if alone."""
    loss = latent.new_zeros(())
    for index, (given, output) in enumerate(zip([latent, *maps], maps, strict=False)):
        estimate = encoder.undo(index, output)
        again = split.layer(index, estimate, latent) if index else split.layer(0, None, estimate)
        loss = loss + F.l1_loss(estimate, given) + OUTPUT_WEIGHT * F.l1_loss(again, output)
    return loss


def whole_loss(split: SplitGenerator, encoder: Encoder, latent: Tensor, r: Tensor, images: Tensor) -> Tensor:
    """The errors of the estimated latent, of its r and of its image; and of the trunk's r, which keeps its meaning."""
    features = encoder.features(images)
    estimate = encoder.latent_from(features)
    again = split.early(estimate)
    loss = encoder.scale(0).error(estimate, latent) + encoder.scale(-1).error(again, r)
    if isinstance(encoder, LayerwiseEncoder):
        loss = loss + encoder.scale(-1).error(features, r)
    redrawn = split.late(again[:REDRAWN], estimate[:REDRAWN])
    return loss + F.l1_loss(redrawn, images[:REDRAWN]) / images.std(0).mean().clamp(min=1e-8)


class Training:
    """Step n depends on the recipe and n alone, so a resumed run ends where an unbroken one would."""

    def __init__(self, G: Generator, recipe: Recipe, encoder: Encoder | None = None, done: int = 0) -> None:
        self.split, self.recipe, self.done = SplitGenerator(G, recipe.cut), recipe, done
        self.signature = encoder_file.signature(G)
        self.encoder = encoder or self._calibrated(encoder_file.new_encoder(self.split, recipe))
        self.weights = dict(self.encoder.named_parameters())
        self.adam = torch.optim.Adam(self.weights.values(), betas=(0.9, 0.99))
        self.layer_steps = int(LAYER_SHARE * recipe.steps) if recipe.kind == "layerwise" else 0

    def step(self) -> None:
        self._backward(self.done)
        self.adam.param_groups[0]["lr"] = self._rate()
        self.adam.step()
        self.done += 1

    def seconds_left(self) -> float:
        """Times a step of each stage that remains, and changes no weight."""
        stages = (self.done, self.layer_steps), (max(self.done, self.layer_steps), self.recipe.steps)
        return sum((end - first) * self._seconds(first, min(4, end - first)) for first, end in stages if first < end)

    def save(self, path: Path, overwrite: bool) -> None:
        header = Header(self.recipe, self.done, self.encoder.credit)
        parts = {"encoder": self.encoder.state_dict(), "generator": self.signature}
        if not header.finished:
            states = {name: self.adam.state[weight] for name, weight in self.weights.items()}
            parts["adam"] = {f"{name}.{key}": state[key] for name, state in states.items() for key in _MOMENTS}
        encoder_file.write_encoder(path, header, parts, overwrite)

    def restore_adam(self, stored: Tensors) -> None:
        wanted = {f"{name}.{key}": weight for name, weight in self.weights.items() for key in _MOMENTS}
        encoder_file.checked_like(stored, wanted)
        for name, weight in self.weights.items():
            moments = {key: torch.empty_like(weight).copy_(stored[f"{name}.{key}"]) for key in _MOMENTS}
            self.adam.state[weight] = {"step": torch.tensor(float(self.done)), **moments}

    def _backward(self, step: int) -> None:
        split, encoder = self.split, self.encoder
        with torch.no_grad():
            latent = self._draw(step + 1, BATCH_SIZE)
            maps = split.activations(latent) if step < self.layer_steps else [split.early(latent)]
            images = split.late(maps[-1], latent)
        if step < self.layer_steps:
            assert isinstance(encoder, LayerwiseEncoder)
            loss = layer_loss(split, encoder, latent, maps) + F.l1_loss(encoder.features(images), maps[-1])
        else:
            loss = whole_loss(split, encoder, latent, maps[-1], images)
        self.adam.zero_grad()
        loss.backward(inputs=list(self.weights.values()))  # the generator may be one that is being trained

    def _rate(self) -> float:
        """Each stage warms up, then falls along a cosine. Fine-tuning peaks at half the rate."""
        tuning = 0 < self.layer_steps <= self.done
        first, end = (self.layer_steps, self.recipe.steps) if tuning else (0, self.layer_steps or self.recipe.steps)
        share = (self.done - first + 0.5) / (end - first)
        peak = LEARNING_RATE * min(1, 96 / self.encoder.width) * (0.5 if tuning else 1)
        return peak * min(1, share / WARM_UP) * math.cos(share * math.pi / 2) ** 2

    def _draw(self, stream: int, count: int) -> Tensor:
        seeds = np.random.RandomState([self.recipe.seed, stream]).randint(FIRST_TRAINING_SEED, 2**32, count, np.int64)
        return self.split.draw_latents(seeds.tolist())

    @torch.no_grad()
    def _calibrated(self, encoder: Encoder) -> Encoder:
        latent = self._draw(0, CALIBRATION_SAMPLES)
        for index, samples in enumerate([latent, *self.split.activations(latent)]):
            encoder.scale(index).fit(samples)
        return encoder

    def _seconds(self, step: int, tries: int) -> float:
        """The quickest of a few tries, since the first compile kernels and capture graphs."""
        times: list[float] = []
        while len(times) < tries and not (self.split.G.device.type == "cpu" and sum(times) > 2):
            start = time.perf_counter()
            self._backward(step)
            self.encoder.scale(0).mean.sum().item()  # waits for the device
            times.append(time.perf_counter() - start)
        return min(times)


_MOMENTS = ("exp_avg", "exp_avg_sq")


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@default_modes()
@torch.enable_grad()
def train_encoder(
    G: Generator,
    path: str | os.PathLike[str],
    *,
    kind: str = "layerwise",
    cut: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    tell: Callable[[str], None] = _tell,
) -> Encoder:
    """Trains an encoder for `G` and writes it to `path`, every half minute and at the end.

    The same call resumes an interrupted run, and returns a finished one as it is. Any other file at `path` is
    refused, unless `overwrite` asks for a fresh start. `tell` gets the estimate of how long it will take.
    """
    split = SplitGenerator(G, cut)
    split.require_same_images(lambda latent: split.late(split.activations(latent)[-1], latent))
    recipe, path = Recipe(kind, split.cut, default_steps(G) if steps is None else steps, seed), user_path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the file's name, such as {path / 'encoder.safetensors'}")
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        tell(f"Waiting for another process, which is training {path}")
        lock.acquire()
    try:
        resuming = path.exists() and not overwrite
        training = _resumed(G, recipe, path) if resuming else Training(G, recipe)
        if training.done < recipe.steps:
            start = f"Resuming at step {training.done}" if resuming else "Training an encoder"
            tell(f"{start} ({recipe}). It is saved to {path} as it goes, and resumes if interrupted.")
            tell(f"This will take about {_duration(training.seconds_left())} on {G.device}.")
            _run(training, path, resuming or overwrite)
    finally:
        lock.release()
    training.adam.zero_grad()
    return training.encoder.eval().requires_grad_(False)


def _resumed(G: Generator, recipe: Recipe, path: Path) -> Training:
    try:
        with blaming(path):
            checkpoint = open_checkpoint(path)
            encoder, header = encoder_file.read_encoder(checkpoint, G)
            if header.recipe != recipe:
                raise CheckpointError(f"it holds an encoder with other settings ({header.recipe}, not {recipe})")
            training = Training(G, recipe, encoder, header.done)
            if not header.finished:
                training.restore_adam(checkpoint.part("adam"))
    except CheckpointError as error:
        raise CheckpointError(
            f"{error}. Delete it, choose another name, or pass --overwrite (overwrite=True)"
        ) from None
    return training


def _run(training: Training, path: Path, replace: bool) -> None:
    steps, saved = training.recipe.steps, time.monotonic()
    with progress_bar("Training the encoder") as progress:
        while training.done < steps:
            training.step()
            if training.done == steps or time.monotonic() - saved >= SAVE_INTERVAL:
                training.save(path, replace)
                replace, saved = True, time.monotonic()
            progress(training.done, steps)


def _duration(seconds: float) -> str:
    unit, length = next((pair for pair in (("hours", 3600), ("minutes", 60)) if seconds >= 2 * pair[1]), ("seconds", 1))
    return f"{max(2, round(seconds / length))} {unit}"
