"""Compares each pair's path length with the float64 textbook value, using the real VGG weights.

Run it again to resume, or to add pairs. The truth is kept for good, and the rest until the library's code changes.
"""

import argparse
import contextlib
import copy
import hashlib
import json
import sys
from pathlib import Path

import torch

import stylegan_fast as sf
from benchmarks import ROOT
from benchmarks.models import MODELS
from benchmarks.report import table
from stylegan_fast.checkpoints.download import cache_folder
from stylegan_fast.devices import resolve_device
from stylegan_fast.files import atomic_path
from stylegan_fast.fingerprints import fingerprint
from stylegan_fast.metrics.pairs import Pairs
from stylegan_fast.strict import strict_float32
from tests.metrics.textbook import HalfOperands, Textbook, pairs_of
from tests.support import random_generator

TRUTH = "textbook-float64"
ROUTES = ("float16", "float32", "textbook-float32", "textbook-float16")
MEAN_BOUND, PAIR_BOUND = 5e-3, 1e-3  # for float16 and for float32
SOURCES = ("kernels", "stylegan_fast/models", "stylegan_fast/perception", "stylegan_fast/metrics")


class Trial:
    def __init__(self, G: sf.Generator, metric: sf.metrics.PathLength) -> None:
        self.G, self.metric, self.lpips = G, metric, sf.LPIPS().to(G.device)
        self.plain = Textbook(G, self.lpips)
        self.exact = copy.deepcopy(self.plain).double()

    def lengths(self, route: str, pairs: Pairs) -> list[float]:
        if route in ("float16", "float32"):
            self.G.precision = self.lpips.precision = route
            options = {"crop": self.metric.crop, "noise_seeds": pairs.noise_seeds, "lpips": self.lpips}
            return sf.metrics.path_lengths(self.G, *pairs[:3], self.metric.space, **options).tolist()
        with strict_float32(self.G.device), HalfOperands() if route == "textbook-float16" else contextlib.nullcontext():
            return (self.exact if route == TRUTH else self.plain).of_pairs(pairs, self.metric).tolist()

    def file_name(self, route: str) -> str:
        parts = [fingerprint([tensor.cpu() for tensor in self.plain.state_dict().values()]), repr(self.metric)]
        if route != TRUTH:
            parts += [path.read_text("utf-8") for source in SOURCES for path in sorted((ROOT / source).rglob("*.py"))]
            parts += [self.G.device.type, torch.__version__]
        return f"{route}-{hashlib.sha256(''.join(parts).encode()).hexdigest()[:16]}.json"


def summary(route: str, lengths: list[float], truth: list[float]) -> dict[str, str]:
    found, true = torch.tensor([lengths, truth], dtype=torch.float64)
    errors, ratio = found / true - 1, found.mean() / true.mean()
    met = {"float16": abs(ratio - 1) <= MEAN_BOUND, "float32": errors.abs().max() <= PAIR_BOUND}.get(route)
    return {
        "Route": route,
        "Mean": f"{found.mean():.6g}",
        "Error of the mean": f"{ratio - 1:+.3%}",
        "Its standard error": f"{(found - ratio * true).std() / true.mean() / len(true) ** 0.5:.3%}",
        "A pair, RMS": f"{errors.square().mean().sqrt():.3%}",
        "Worst pair": f"{errors.abs().max():.3%} (pair {errors.abs().argmax()})",
        "Within its bound": "" if met is None else "yes" if met else "NO",
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.path_length_error", description=__doc__)
    parser.add_argument("--model", default="demo", help="a checkpoint, or for random weights, say, 'StyleGAN 1024 px'")
    parser.add_argument("--pairs", type=int, default=512)
    parser.add_argument(
        "--metric", default="ppl_wend", choices=[name for name in sf.metrics.METRICS if "ada" not in name]
    )
    parser.add_argument("--routes", nargs="+", default=ROUTES[:2], choices=ROUTES)
    parser.add_argument("--truth", default=TRUTH, choices=(TRUTH, "float32"), help="float32 is far quicker on a CPU")
    parser.add_argument("--cache", type=Path, default=cache_folder() / "path-length-error")
    options = parser.parse_args()
    if options.pairs < 2:
        parser.error("--pairs takes 2 or more")
    G = random_generator(**MODELS[options.model]) if options.model in MODELS else sf.load_generator(options.model)
    trial = Trial(G.to(resolve_device()), sf.metrics.METRICS[options.metric])
    pairs = pairs_of(trial.metric, G, range(options.pairs))
    options.cache.mkdir(parents=True, exist_ok=True)
    files = {route: options.cache / trial.file_name(route) for route in (options.truth, *options.routes)}
    done = {route: json.loads(path.read_text()) if path.exists() else [] for route, path in files.items()}
    step = 8 if G.device.type == "cuda" or G.img_resolution <= 64 else 1
    for stop in range(step, options.pairs + step, step):  # the routes keep abreast, so a shorter run can be read off
        for route, lengths in done.items():
            if len(lengths) < min(stop, options.pairs):
                lengths += trial.lengths(route, pairs.rows(slice(len(lengths), stop)))
                with atomic_path(files[route], overwrite=True) as partial:
                    partial.write_text(json.dumps(lengths))
                print(f"{route}: {len(lengths)} of {options.pairs}", file=sys.stderr, flush=True)
    rows = [
        summary(route, done[route][: options.pairs], done[options.truth][: options.pairs]) for route in options.routes
    ]
    print(f"{options.model}, {options.metric}, {options.pairs} pairs, on {G.device.type}\n\n{table(rows)}")
    sys.exit(any(row["Within its bound"] == "NO" for row in rows))


if __name__ == "__main__":
    main()
