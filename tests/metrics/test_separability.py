import json
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import LinearSVC
from torch import nn

import stylegan_fast as sf
from stylegan_fast.cli import main
from stylegan_fast.data import open_images
from stylegan_fast.metrics import Evaluator, Failure, hyperplanes
from stylegan_fast.metrics.hyperplanes import conditional_entropy, most_confident
from tests.sampling.test_ranks import run_two_ranks
from tests.support import GOLDEN, tiny_generator


class Painter(nn.Module):
    """Its image is its w, in which the first attribute is linear. In z that attribute is an exclusive or."""

    z_dim, c_dim = 4, 0

    def __init__(self):
        super().__init__()
        self.anchor, self.seen = nn.Parameter(torch.zeros(())), []

    def mapping(self, z, c=None):
        return torch.cat([z[:, :1] * z[:, 1:2], z[:, 1:]], 1)[:, None]

    def synthesis(self, ws, **options):
        return ws.reshape(-1, 1, 2, 2).repeat(1, 3, 1, 1)


def pixel(index, shift=0.0):
    return lambda images: images.flatten(1)[:, index] + shift


def measure(G, classifiers, **options):
    evaluator = Evaluator("ls_z,ls_w", classifiers=classifiers, device="cpu", **{"samples": 400} | options)
    return list(evaluator.measure(G))


@pytest.mark.parametrize("case", json.loads((GOLDEN / "formulas.json").read_text())["conditional_entropy"])
def test_conditional_entropy_is_the_originals(case):
    assert conditional_entropy(case["p"]) == pytest.approx(case["bits"], abs=1e-6)


@given(st.lists(st.integers(0, 1000), min_size=4, max_size=4).filter(any))
def test_knowing_the_svms_label_never_adds_entropy(cells):
    table = np.reshape(cells, (2, 2))
    assert 0 <= conditional_entropy(table) <= conditional_entropy([table.sum(0)]) + 1e-12 <= 1 + 1e-11


@given(st.lists(st.floats(-50, 50), max_size=30), st.floats(0.01, 1))
def test_the_kept_samples_are_the_most_confident_and_have_both_sides(values, share):
    logits = np.array([-0.1, 0.1, *values])
    kept, by_side = most_confident(logits, share)
    assert len(set(kept)) == len(kept)
    assert set(logits[kept] >= 0) == {False, True}
    is_kept = np.isin(np.arange(len(logits)), kept)
    for group in (logits >= 0, logits < 0) if by_side else (np.isfinite(logits),):
        assert np.abs(logits[group & is_kept]).min() >= np.abs(logits[group & ~is_kept]).max(initial=0)


def test_a_linear_attribute_is_free_and_an_exclusive_or_costs_a_bit():
    z, w = measure(Painter(), {"xor": pixel(0), "linear": pixel(2)}, samples=1000)
    assert w.value == 1
    assert z.details["attributes"]["linear"]["entropy"] == 0
    assert z.details["attributes"]["xor"]["entropy"] > 0.7
    assert z.value == 2 ** z.details["attributes"]["xor"]["entropy"] == z.details["score_as_original"]
    assert sf.metrics.Result(**json.loads(json.dumps(z.to_dict()))) == z


def test_the_score_is_that_of_the_originals_recipe(monkeypatch):
    G, seen, fit = tiny_generator(noise=False), [], hyperplanes.fit_hyperplane
    monkeypatch.setattr(
        hyperplanes, "fit_hyperplane", lambda latents, *rest: seen.append(latents) or fit(latents, *rest)
    )
    functions = {str(row): lambda x, row=row: x[:, 0, row, 2] - x[:, 0, row, 13] for row in (1, 8, 14)}
    results = measure(G, functions)
    z = torch.from_numpy(seen[0])
    images = G(z)
    for result, latents in zip(results, (z, G.mapping(z)[:, -1]), strict=True):
        bits = 0
        for function in functions.values():
            probabilities = torch.stack([function(images), -function(images)], 1).double().softmax(1)
            kept = probabilities.amax(1).argsort(descending=True)[:200]
            labels = probabilities[kept].argmax(1).numpy()
            guesses = LinearSVC(dual=True, max_iter=10**5).fit(latents[kept], labels).predict(latents[kept])
            bits += conditional_entropy(np.histogram2d(guesses, labels, 2, [(0, 1), (0, 1)])[0])
        assert bits > 0.3
        assert result.value == pytest.approx(2**bits)


def test_the_batch_size_does_not_matter_and_both_spaces_share_the_images():
    counts = []

    def counting(images):
        counts.append(len(images))
        return images[:, 0, 3, 2] - images[:, 0, 3, 13]

    first = measure(tiny_generator(), counting, batch_size=7)
    assert 400 <= sum(counts) < 500
    counts.clear()  # what a function refers to is part of its identity
    assert measure(tiny_generator(), counting, batch_size=64) == first


def test_an_attribute_that_cannot_be_fitted_is_never_perfect():
    with pytest.warns(UserWarning, match="same label for always"):
        z, _ = measure(
            Painter(), {"linear": pixel(2), "always": pixel(2, 99), "rare": lambda x: x[:, 0, 0, 0].clamp(max=1.1) - 1}
        )
    found = z.details["attributes"]
    assert [found[name]["fit"] for name in ("linear", "always", "rare")] == ["plain", "none", "by side"]
    assert found["always"]["entropy"] == 1
    assert found["rare"]["entropy"] > 0.05
    assert z.value == 2 ** (1 + found["rare"]["entropy"])
    assert z.details["score_as_original"] == 1


def test_failures_give_no_score(monkeypatch):
    def cause(G, classifiers):
        outcomes = measure(G, classifiers)
        assert all(isinstance(outcome, Failure) for outcome in outcomes)
        return str(outcomes[0].error)

    collapsed = tiny_generator()
    collapsed.synthesis.blocks[-1].torgb.weight.zero_()
    assert "nothing to separate" in cause(collapsed, "pixels")
    assert "'broken' gave nan for sample" in cause(Painter(), {"broken": lambda x: x[:, 0, 0, 0].sqrt()})
    assert "needs a generator's latents" in cause(open_images(np.zeros((4, 8, 8, 3), np.uint8)), "pixels")
    monkeypatch.setattr(LinearSVC, "fit", lambda *_: 1 / 0)
    assert "division by zero" in cause(Painter(), "bright")
    monkeypatch.setitem(sys.modules, "sklearn.svm", None)
    assert "pip install 'scikit-learn" in cause(Painter(), "bright")


@pytest.mark.parametrize("options", [{"keep": 0}, {"keep": 100}, {"space": "w+"}, {"samples": 10**8}])
def test_bad_settings(options):
    with pytest.raises(sf.InputError, match=next(iter(options))):
        sf.evaluate(tiny_generator(z_dim=64), "ls_w", classifiers="pixels", **options)


def test_no_more_fits_run_at_once_than_memory_holds(monkeypatch):
    sizes, pool = [], hyperplanes.ThreadPoolExecutor
    monkeypatch.setattr(hyperplanes, "ThreadPoolExecutor", lambda size, name: sizes.append(size) or pool(size, name))
    monkeypatch.setattr(hyperplanes, "usable_cores", lambda: 4)
    latents = np.random.default_rng(0).normal(size=(50, 4))
    tasks = [(column**2 - 0.5, np.arange(50)) for column in latents.T]
    tables = []
    for fits in (100, 2, 0):
        monkeypatch.setattr(hyperplanes, "MAX_FIT_BYTES", fits * 24 * latents.size)
        tables.append([fit.table.tolist() for fit in hyperplanes.fit_hyperplanes(latents, tasks)])
    assert sizes == [4, 2, 1]
    assert tables[0] == tables[1] == tables[2]


def test_the_demo_from_the_command_line(monkeypatch, capsys):
    line = "stylegan-fast metrics --metrics ls_z,ls_w --classifiers pixels --samples 300 --device cpu --json"
    monkeypatch.setattr(sys, "argv", line.split())
    with pytest.warns(UserWarning, match="too good"), pytest.raises(SystemExit, match="0"):
        main()
    results = json.loads(capsys.readouterr().out)["results"]
    assert list(results["ls_w"]["details"]["attributes"]) == ["bright", "dark-background", "tinted"]
    assert results["ls_w"]["value"] <= results["ls_z"]["value"]


RANK = """
import json
from stylegan_fast.metrics import Evaluator
from stylegan_fast.ranks import torchrun_ranks
from tests.support import tiny_generator

with torchrun_ranks() as ranks:
    evaluator = Evaluator("ls_z,ls_w", classifiers="pixels", samples=400, device="cpu")
    print(json.dumps([result.details for result in evaluator.measure(tiny_generator(), ranks=ranks)]))
"""


def test_two_ranks_get_what_one_would():
    alone = [result.details for result in measure(tiny_generator(), "pixels")]
    assert [json.loads(output) for output, *_ in run_two_ranks(RANK)] == [alone, alone]
