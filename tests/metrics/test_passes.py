import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stylegan_fast as sf
from stylegan_fast.data import open_images
from stylegan_fast.metrics import Evaluator, Failure
from stylegan_fast.metrics.pairs import BLOCK, seeded_pairs
from tests.metrics.features import REAL, Probe
from tests.metrics.test_conventions import Plain
from tests.sampling.test_ranks import run_two_ranks
from tests.support import tiny_generator

G = tiny_generator()


def rows(model, **options):
    return sf.evaluate(model, Probe(), **options).values


def test_samples_are_the_generators_own_at_its_own_precision():
    model, (block,) = tiny_generator(), seeded_pairs(3, range(BLOCK), 8, 0)
    drawn, ws = block.rows(slice(6)), model.mapping(block.start)[:6]  # metrics map whole blocks
    for model.precision in ("float32", "float16"):
        for floats in (False, True):
            images = model.synthesis(ws, noise_seeds=drawn.noise_seeds, uint8=not floats)
            with torch.autocast("cpu"):
                found = rows(model, samples=6, seed=3, floats=floats)
            np.testing.assert_allclose(found, torch.cat([drawn.start, ws[:, 0], images.flatten(1)], 1), atol=1e-5)


@settings(max_examples=8)
@given(st.booleans(), st.integers(2, 21), st.sampled_from([1, 7, 64]))
def test_a_sample_depends_on_the_seed_and_its_number_alone(foreign, samples, batch_size):
    model = Plain() if foreign else G
    whole, state = rows(model, samples=21, floats=True), torch.get_rng_state()
    np.testing.assert_allclose(
        rows(model, samples=samples, batch_size=batch_size, floats=True), whole[:samples], atol=1e-4
    )
    assert torch.equal(torch.get_rng_state(), state)
    assert model.training == foreign


def test_one_pass_feeds_metrics_of_different_lengths_across_blocks():
    model, drawn = tiny_generator(widths=(4,)), []
    model.synthesis.register_forward_hook(lambda *call: drawn.append(len(call[2])))
    probes = [Probe("long", BLOCK + 9), Probe("short", 5, labels="zero"), Probe("other", 3, seed=1)]
    short, long, other = Evaluator(probes, device="cpu").measure(model)
    assert [result.metric for result in (short, long, other)] == ["short", "long", "other"]
    assert sum(drawn) == BLOCK + 9 + 3
    np.testing.assert_array_equal(long.values[:5], short.values)
    z = torch.cat([block.start for block in seeded_pairs(0, range(BLOCK + 9), 8, 0)])
    np.testing.assert_array_equal(long.values[:, :8], z.float())


def test_a_failure_loses_no_other_metric(lpips):
    metrics = [Probe("broken", fails_at=3), "fid50k,ppl_wend", Probe(), "ppl2_wend"]
    evaluator = Evaluator(metrics, samples=6, batch_size=2, lpips=lpips, device="cpu")
    outcomes = {outcome.metric: outcome for outcome in evaluator.measure(G)}
    for name, cause in {"broken": "the probe broke", "fid50k": "pass --data", "ppl_wend": "face crop"}.items():
        assert cause in str(outcomes.pop(name).error)
    assert list(outcomes.values()) == list(evaluator.measure(G, only=["probe", "ppl2_wend"]))
    for name, result in outcomes.items():
        assert json.loads(json.dumps(evaluator.settings(name))).items() <= result.settings.items()


@pytest.mark.parametrize("floats", [False, True])
def test_an_image_that_is_not_finite_is_an_error(floats):
    broken = tiny_generator()
    broken.mapping.fc0.bias += torch.nan
    for model in (broken, Plain(lambda x: x * torch.nan)):
        (outcome,) = Evaluator(Probe(samples=4, floats=floats), device="cpu").measure(model)
        assert isinstance(outcome, Failure)
        assert isinstance(outcome.error, sf.NonFiniteImageError)


def test_a_conditional_model_gets_the_real_sets_mix_of_classes(tmp_path):
    model, seen = tiny_generator(c_dim=3, widths=(4,)), []
    model.mapping.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[1].mean(0).tolist()))
    np.savez(tmp_path / "real.npz", images=REAL, labels=[0] * 30 + [2] * 10)
    for labels in ("data", "uniform", "zero", 1):
        rows(model, samples=2, labels=labels, data=tmp_path / "real.npz")
    np.testing.assert_allclose(seen, [[0.75, 0, 0.25], [1 / 3] * 3, [0, 0, 0], [0, 1, 0]], atol=0.05)
    assert "data" in Evaluator(Probe(), tmp_path / "real.npz").settings("probe")
    with pytest.raises(sf.InputError, match="do not hold the real images' classes"):
        rows(model, samples=2, statistics=tmp_path)
    with pytest.raises(sf.InputError, match="do not fit the network's 2 classes"):
        rows(tiny_generator(c_dim=2), samples=2, data=open_images(tmp_path / "real.npz"))


@pytest.mark.parametrize(
    ("metrics", "options", "message"),
    [
        ("fid50k", {"sampels": 5}, "called 'sampels'"),
        ("fid50k", {"samples": 1}, "samples is 1"),
        ("fid50k", {"labels": "any"}, "labels is 'any'"),
        ("fid50k", {"feature_precision": "half"}, "choose float32, float16"),
        ([], {}, "'' is not a metric"),
        ([Probe(), Probe(seed=1)], {}, "two different metrics are called probe"),
    ],
)
def test_mistakes_are_refused_at_once(metrics, options, message):
    with pytest.raises(sf.InputError, match=message):
        Evaluator(metrics, **options)


RANK = """
import json, torch
from stylegan_fast.metrics import Evaluator, Failure
from stylegan_fast.ranks import torchrun_ranks
from tests.metrics.features import Probe
from tests.metrics.test_passes import Plain, G, SHARED

torch.manual_seed(0)
foreign = Plain()
with torchrun_ranks() as ranks:
    for model in (G, foreign):
        for it in Evaluator(SHARED, device="cpu", batch_size=2 + ranks.rank).measure(model, ranks=ranks):
            print(json.dumps(str(it.error) if isinstance(it, Failure) else [it.value, it.values[:, ::50].tolist()]))
"""
SHARED = [Probe("a", 2, floats=True), Probe("b", 3, fails_at=2), Probe("c", 13, floats=True)]


def test_two_ranks_get_what_one_would_and_fail_together():
    first, second = ([*map(json.loads, output.splitlines())] for output, *_ in run_two_ranks(RANK))
    alone = [outcome for model in (G, Plain()) for outcome in Evaluator(SHARED, device="cpu").measure(model)]
    for ours, theirs, truth in zip(first, second, alone, strict=True):
        if isinstance(truth, Failure):
            assert (ours, theirs) == ("it failed on 1 other rank, whose output says why", "the probe broke")
        else:
            assert ours == theirs
            assert ours[0] == pytest.approx(truth.value, rel=1e-12)
            np.testing.assert_allclose(ours[1], truth.values[:, ::50], atol=1e-4)
