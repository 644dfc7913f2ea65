"""Whole jobs on the demo model: as a command, from typing it to its exit, and as a call in a warm process."""

import json

import numpy as np
import pytest
import torch

import stylegan_fast as sf
from benchmarks.cases import TOLERANCE, Case, Route
from benchmarks.meters import GPU
from benchmarks.processes import python
from stylegan_fast.checkpoints.download import CACHE_VARIABLE
from stylegan_fast.inversion import write_inversions
from stylegan_fast.perception.vgg_weights import VGG_VARIABLE
from stylegan_fast.sampling import write_samples
from stylegan_fast.training import train
from tests.perception.support import random_vgg_file
from tests.support import relative_error

IMAGES, PAIRS, STEPS = (100_000, 10_000, 200) if GPU else (2000, 100, 25)

pytestmark = pytest.mark.filterwarnings("ignore:stylegan-fast.(?! not using)")  # few samples, and a random VGG


def last_latents(out):
    return [np.load(file)["w"] for file in sorted(out.glob("*/projected_w.npz"))]


# A command line, the same job in Python, and the numbers that either leaves in its folder.
JOBS = {
    f"`sample`, {IMAGES:,} images": (
        f"sample --seeds 0-{IMAGES - 1} --format npy",
        lambda out: write_samples(sf.load_generator(), out, range(IMAGES), format="npy"),
        lambda out: np.load(out / "images.npy", mmap_mode="r")[-8:],
    ),
    f"`sweep`, path length from {PAIRS:,} pairs": (
        f"sweep demo.safetensors --metrics ppl_wend --samples {PAIRS}",
        lambda out: sf.sweep(["demo.safetensors"], ["ppl_wend"], outdir=out, samples=PAIRS),
        lambda out: [json.loads((out / "results.jsonl").read_text().splitlines()[-1])["results"]["ppl_wend"]],
    ),
    f"`invert`, 8 images, {STEPS} steps": (
        f"invert targets.npy --steps {STEPS}",
        lambda out: write_inversions(sf.load_generator(), "targets.npy", out, steps=STEPS),
        last_latents,
    ),
    "`train`, 1,000 images at 16 px": (
        "train --data targets.npy --kimg 1 --resolution 16 --no-grow --fmap-max 64 --batch-size 16",
        lambda out: train("targets.npy", out, kimg=1, resolution=16, grow=False, fmap_max=64, batch_size=16),
        lambda out: sf.load_generator(out / "network-snapshot-000001.safetensors", "cpu").mapping.w_avg.numpy(),
    ),
}


@pytest.mark.parametrize("route", ["ours", "python"])
@pytest.mark.parametrize("job", JOBS)
def test_command(measure, job, route, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv(VGG_VARIABLE, str(random_vgg_file()))
    sf.save_generator(G := sf.load_generator(), "demo.safetensors")
    np.save("targets.npy", np.concatenate(list(sf.sample(G, range(8)))))
    (line, call, read), folders = JOBS[job], (tmp_path / f"out{number}" for number in range(3))

    def in_python():
        call(out := next(folders))
        return out

    def as_command():
        python("-m", "stylegan_fast", *line.split(), "--outdir", out := next(folders))
        return out

    def error(out):
        return relative_error(*(torch.tensor(np.array(read(folder)))[None] for folder in (out, in_python())))

    measure(Case("Commands", job), Route(as_command if route == "ours" else in_python, error, TOLERANCE), once=True)
