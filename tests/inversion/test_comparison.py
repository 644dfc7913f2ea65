import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from stylegan_fast import InputError, save_generator
from stylegan_fast.cli import app
from stylegan_fast.inversion.comparison import compare_methods, correlations
from stylegan_fast.inversion.comparison_report import FILES
from stylegan_fast.inversion.encoder_training import train_encoder
from stylegan_fast.inversion.split import SplitGenerator
from tests.support import tiny_generator


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STYLEGAN_FAST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--device", "cpu"], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


class Answers(torch.nn.Module):
    def __init__(self, latents):
        super().__init__()
        self.latents = latents

    def forward(self, images):
        return self.latents


@given(st.integers(0, 999), st.floats(-1e4, 1e4))
def test_correlations_are_pearsons(seed, shift):
    a, b = np.random.default_rng(seed).normal(size=(2, 3, 4, 5)) + shift
    truth = [np.corrcoef(x.ravel(), y.ravel())[0, 1] for x, y in zip(a, b, strict=True)]
    assert correlations(torch.tensor(a), torch.tensor(b)).tolist() == pytest.approx(truth, abs=1e-9)
    assert correlations(torch.ones(1, 4), torch.rand(1, 4)).tolist() == [0]


def test_each_row_scores_its_own_encoder_against_the_truth():
    G = tiny_generator()
    split = SplitGenerator(G)
    latents = split.draw_latents([5, 6, 9])
    wrong = latents.roll(1, 0)
    encoders = {"encoder": Answers(latents), "direct_encoder": Answers(wrong)}
    result = compare_methods(G, "5,6,9", methods="D, b", perceptual_weight=0, **encoders)
    assert list(result.scores) == ["b", "d"]
    assert result.scores["d"].correlations.min() > 0.9999
    assert np.array_equal(result.scores["d"].generated, result.generated)
    assert np.abs(np.subtract(*result.scores["d"].points)).max() < 0.01
    truth = [
        correlations(part(wrong), part(latents)) for part in (lambda w: w, split.early, lambda w: split(w).clamp(-1, 1))
    ]
    assert result.scores["b"].correlations == pytest.approx(torch.stack(truth, 1).numpy(), abs=2e-3)


def test_scores_do_not_depend_on_the_batch():
    options, calls = {"methods": "a", "steps": 3, "perceptual_weight": 0}, []
    whole = compare_methods(tiny_generator(), "0-4", **options)
    parts = compare_methods(tiny_generator(), "0-4", batch_size=2, progress=lambda *at: calls.append(at), **options)
    assert parts.scores["a"].correlations == pytest.approx(whole.scores["a"].correlations, abs=1e-4)
    assert calls == sorted(calls)
    assert calls[-1] == (15, 15)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"methods": "g"}, "letters from a to f"),
        ({"seeds": 2**31}, "not held out"),
        ({"steps": -1}, "steps"),
        ({"real": "absent"}, "absent"),
        ({"encoder": "absent"}, "absent"),
    ],
)
def test_bad_input_is_refused_before_any_training(cache, bad, cause):
    with pytest.raises(InputError, match=cause):
        compare_methods(tiny_generator(), perceptual_weight=0, **bad)
    assert not cache.exists()


def test_swapped_encoders_are_refused(tmp_path):
    train_encoder(tiny_generator(), tmp_path / "e", kind="direct", steps=1)
    with pytest.raises(InputError, match="is a direct encoder"):
        compare_methods(tiny_generator(), methods="d", encoder=tmp_path / "e", perceptual_weight=0)


def test_the_commands(tmp_path):
    network, encoder, out = tmp_path / "g.safetensors", tmp_path / "encoder.safetensors", tmp_path / "out"
    save_generator(tiny_generator(), network)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)).save(tmp_path / "photo.png")
    printed = run("train-encoder", "--network", network, "--outdir", tmp_path, "--steps", 3, "--json")
    assert json.loads(printed) == {"path": str(encoder)}
    command = ["compare-inversions", "--network", network, "--seeds", "0-2", "--steps", 10, "--outdir", out]
    command += ["--encoder", encoder, "--encoder-steps", 2, "--perceptual-weight", 0, "--data", tmp_path / "photo.png"]
    (tmp_path / "junk.png").write_bytes(b"junk")
    command += ["--data", tmp_path / "junk.png", "--skip-unreadable"]
    printed = run(*command)
    assert sorted(path.name for path in out.iterdir()) == sorted(FILES)
    assert (out / "comparison.md").read_text() in printed
    methods = json.loads((out / "comparison.json").read_text())["methods"]
    assert f"{methods['f']['real_pixels']['mean']:.4f}" in printed
    for start, optimised in ("bc", "de", "df"):
        assert methods[optimised]["pixels"]["mean"] > methods[start]["pixels"]["mean"]
    with pytest.raises(InputError, match="--overwrite"):
        run(*command)
