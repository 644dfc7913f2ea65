"""The pieces of the recipe, against the original code's numbers and against their definitions."""

import copy
import dataclasses
import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import stylegan_fast as sf
from stylegan_fast.training import trainer as trainer_module
from stylegan_fast.training.augment import AUGMENTATIONS, augmentation_draws, augmented
from stylegan_fast.training.networks import new_generator, pretrained, view
from stylegan_fast.training.schedule import Schedule, first_lod
from stylegan_fast.training.settings import Settings
from stylegan_fast.training.trainer import as_floats, scores_and_r1
from tests.support import GOLDEN, relative_error
from tests.training.support import last_gradient, step, tiny_trainer

FORMULAS = json.loads((GOLDEN / "formulas.json").read_text())


def watch(monkeypatch, module_type):
    """The (arguments, result) of each call of such a module."""
    calls, forward = [], module_type.forward

    def watched(self, *arguments, **options):
        calls.append((arguments, options, forward(self, *arguments, **options)))
        return calls[-1][-1]

    monkeypatch.setattr(module_type, "forward", watched)
    return calls


def test_the_schedule_is_the_papers():
    schedule = Schedule(1024, first_lod(1024))
    for row in FORMULAS["training_schedule"]["rows"]:
        wanted = row["lod"], row["resolution"], row["minibatch"], row["lr"]
        assert schedule.at(1000 * row["kimg"]) == pytest.approx(wanted, abs=1e-12)
    eight = Schedule(1024, 8, ranks=8)
    assert [eight.at(1_200_000 * doublings).batch_size for doublings in range(9)] == [512, 256, 128, 64, *[32] * 5]


@given(st.floats(0, 7), st.integers(0, 10**5), st.integers(1, 12))
def test_growth_starts_where_the_checkpoint_is_and_never_jumps(start, images, ranks):
    schedule = Schedule(1024, start, phase_kimg=5, ranks=ranks)
    assert schedule.at(0).lod == pytest.approx(start, abs=1e-12)
    assert 0 <= schedule.at(images).lod - schedule.at(images + 50).lod <= 0.01 + 1e-12
    assert schedule.at(images).batch_size % (4 * ranks) == 0
    assert dataclasses.replace(schedule, grow=False).at(images).lod == start


def test_reals_fade_as_in_the_original():
    case = FORMULAS["process_reals"]
    reals = as_floats(torch.tensor(case["x"], dtype=torch.uint8).permute(0, 2, 3, 1), case["lod"] % 1)
    torch.testing.assert_close(F.interpolate(reals, scale_factor=2), torch.tensor(case["out"]), rtol=0, atol=1e-6)


@pytest.mark.parametrize("case", ["stylegan", "conditional", "traditional", "lod", "dense-input", "progan"])
def test_r1_at_the_current_size_is_the_originals(case):
    given = np.load(GOLDEN / f"nvlabs-{case}" / "expected.npz")
    D = sf.load_discriminator(GOLDEN / f"nvlabs-{case}" / "network.pkl", "cpu")
    lod = D.config.lod
    reals = F.avg_pool2d(torch.from_numpy(given["d_input"]), 2 ** math.floor(lod))
    scores, penalty = scores_and_r1(view(D, 0, reals.shape[2]), reals, given.get("d_c"), lod)
    np.testing.assert_allclose(scores.detach(), given["d_score"], atol=1e-4)
    np.testing.assert_allclose(penalty.detach(), given["d_grad_sqnorm"], rtol=1e-4)


@pytest.mark.parametrize(("lod", "interval"), [(0.0, 1), (0.25, 4), (1.0, 1), (1.5, 1)])
def test_a_step_has_the_gradients_of_the_papers_losses_on_full_size_images(monkeypatch, lod, interval):
    trainer = tiny_trainer(mixing=1, r1_interval=interval)
    G, D = copy.deepcopy(trainer.G).eval(), copy.deepcopy(trainer.D).requires_grad_()
    mapped, drawn = watch(monkeypatch, type(G.mapping)), watch(monkeypatch, type(G.synthesis))
    found, images = step(trainer, lod)

    def fakes(call):
        (ws,), options, _ = drawn[call]
        cut = int((ws[0] == ws[0, 0]).all(1).sum())
        assert 1 <= cut < G.num_ws - 2 * math.floor(lod)
        first, second = G.mapping(mapped[call][0][0]).chunk(2)
        return G.synthesis(torch.cat([first[:, :cut], second[:, cut:]], 1), noise_seeds=options["noise_seeds"], lod=lod)

    reals = F.interpolate(as_floats(images, lod % 1), 16).requires_grad_()
    scores = D(reals, lod=lod)
    r1 = torch.autograd.grad(scores.sum(), reals, create_graph=True)[0].square().sum((1, 2, 3)).mean()
    d_loss = F.softplus(D(fakes(0), lod=lod)).mean() + F.softplus(-scores).mean()
    g_loss = F.softplus(-D(fakes(1), lod=lod)).mean()
    for name, network, loss in (("D", D, d_loss + 5 * interval * r1), ("G", G, g_loss)):
        gradients = torch.autograd.grad(loss, list(network.parameters()), allow_unused=True)
        wanted = torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])
        assert relative_error(last_gradient(trainer, name), wanted[None]) < 1e-4
    assert [found["d_loss"], found["g_loss"], found["r1"]] == pytest.approx(
        [d_loss.item(), g_loss.item(), r1.item()], 1e-4
    )
    assert ["r1" in step(trainer, lod)[0] for _ in range(4)] == [interval == 1] * 3 + [True]


@pytest.mark.parametrize(
    ("seen", "settings", "half_life"),
    [(200_000, {}, 10_000), (2000, {}, 100), (12_000, {"warmup_kimg": 10}, 100), (100, {"ema_rampup": 0}, 10_000)],
)
def test_the_averages_follow_at_the_papers_rates_after_a_ramp(monkeypatch, seen, settings, half_life):
    trainer = tiny_trainer(**settings)
    trainer.counters.images = seen - 100
    w_avg, mapped = trainer.G.mapping.w_avg.clone(), watch(monkeypatch, type(trainer.G.mapping))
    trainer.Gs.mapping.fc0.bias.add_(1)
    step(trainer, batch=100)
    assert (trainer.Gs.mapping.fc0.bias - trainer.G.mapping.fc0.bias).tolist() == pytest.approx(
        [0.5 ** (100 / half_life)] * 8
    )
    assert len(mapped) == 2
    for *_, ws in mapped:
        w_avg = 0.995 * w_avg + 0.005 * ws[:, 0].mean(0)
    torch.testing.assert_close(trainer.Gs.mapping.w_avg, w_avg)


def test_adam_starts_afresh_when_a_fade_starts_or_ends():
    trainer, steps = tiny_trainer(), []
    for lod in (1.0, 1.0, 0.9, 0.1, 0.0):
        step(trainer, lod)
        steps.append(trainer.optimizers["G"].state[trainer.G.mapping.fc0.bias]["step"].item())
    assert steps == [1, 2, 1, 2, 1]


def test_updates_that_are_not_finite_are_skipped_and_counted(monkeypatch):
    monkeypatch.setattr(trainer_module, "MAX_SKIPS_IN_A_ROW", 2)
    trainer = tiny_trainer()
    trainer.D.b4.fc.weight.requires_grad_().register_hook(lambda gradient: gradient * torch.inf)
    before = copy.deepcopy(trainer.D.state_dict())
    assert step(trainer)[0].keys() == {"g_loss"}
    assert (trainer.counters.skipped, len(trainer.optimizers["D"].state)) == (1, 0)
    torch.testing.assert_close(trainer.D.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(sf.InputError, match="diverged"):
        step(trainer)


def test_mirroring_flips_about_half_of_the_reals(monkeypatch):
    scored = watch(monkeypatch, sf.Discriminator)
    reals = as_floats(step(tiny_trainer(mirror=True, r1_gamma=0), batch=64)[1])
    kept, flipped = ((scored[1][0][0] == x).flatten(1).all(1) for x in (reals, reals.flip(3)))
    assert (kept ^ flipped).all()
    assert 16 < flipped.sum() < 48


def test_reals_and_both_sets_of_fakes_are_augmented(monkeypatch):
    scored = watch(monkeypatch, sf.Discriminator)
    step(tiny_trainer(augment="cutout", r1_gamma=0))
    assert [bool((arguments[0] == 0).flatten(1).any(1).all()) for arguments, *_ in scored] == [True] * 3


@given(st.sampled_from([4, 8, 32]), st.sampled_from([1, 3]), st.integers(0, 99))
def test_each_augmentation_does_what_it_says(size, channels, seed):
    random = torch.Generator().manual_seed(seed)
    x = torch.rand(3, channels, size, size, generator=random, dtype=torch.float64).add(1).requires_grad_()
    color, moved, cut = (augmented(x, name, augmentation_draws(3, size, name, random)) for name in AUGMENTATIONS)
    assert all(torch.autograd.grad(y.sum(), x)[0].any() for y in (color, moved, cut))
    assert ((color - x).mean((1, 2, 3)).abs() <= 0.5).all()
    assert ((cut == x) | (cut == 0)).all()
    assert all(1 / 16 <= share <= 1 / 4 for share in (cut == 0).double().mean((1, 2, 3)))
    reach = max(1, size // 8)
    windows = F.pad(x, [reach] * 4).unfold(2, size, 1).unfold(3, size, 1)
    assert (windows == moved[:, :, None, None]).all((1, 4, 5)).any((1, 2)).all()


@pytest.mark.parametrize(
    ("config", "case", "layers"), [("B", "traditional", None), ("c", "dense-input", 2), (None, "stylegan", None)]
)
def test_the_configurations_are_the_originals(config, case, layers):
    theirs = sf.load_generator(GOLDEN / f"nvlabs-{case}" / "network.pkl", "cpu").config
    ours = new_generator(Settings(config, layers, theirs.z_dim, fmap_max=4), 8, 0).config
    assert dataclasses.replace(ours, widths=theirs.widths) == theirs


def test_fine_tuning_keeps_the_function_and_takes_the_papers_gains():
    path = GOLDEN / "rosinality" / "train_step-6.model"
    (G, D, _), theirs, z = pretrained(path, Settings()), sf.load_generator(path, "cpu"), torch.randn(1, 16)
    assert theirs.config.gains
    assert G.config.gains == D.config.gains == ()
    images = theirs(z, noise_mode="const")
    assert relative_error(G.eval()(z, noise_mode="const"), images) < 1e-4
    assert relative_error(D(images), sf.load_discriminator(path, "cpu")(images)) < 1e-4


@pytest.mark.gpu
def test_mixed_precision_gives_the_gradients_of_float32():
    trainers = [tiny_trainer("cuda", mixing=0.9, mirror=True, augment="color,translation,cutout") for _ in range(2)]
    trainers[1].G.precision = trainers[1].D.precision = "float32"
    for lod in (1.0, 0.5, 0.5, 0.5, 0.0):
        assert step(trainers[0], lod, 32)[0] == pytest.approx(step(trainers[1], lod, 32)[0], rel=1e-2, abs=1e-2)
        for name in "GD":
            assert relative_error(*(last_gradient(trainer, name) for trainer in trainers)) < 5e-2


def test_settings_take_numpys_numbers_and_hold_pythons():
    given = {"resolution": np.int64(8), "channels": np.int64(1), "r1_gamma": np.int64(2), "mixing": np.float32(0.5)}
    stored = json.loads(json.dumps(dataclasses.asdict(Settings(**given))))
    assert Settings(**stored) == Settings(resolution=8, channels=1, r1_gamma=2, mixing=0.5)
