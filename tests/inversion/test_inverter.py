"""The methods, on tiny generators. Most use no VGG, which costs a hundred times more than they do."""

import copy
import gc

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from stylegan_fast.errors import InputError
from stylegan_fast.inversion import METHODS, Inverter, inverter
from stylegan_fast.inversion.objective import Objective, perceptual_view
from stylegan_fast.inversion.optimiser import EPSILON, MOMENTUM, SQUARE_DECAY, Optimiser, schedule
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_fast.perception import unpaired
from tests.models.test_graphs import StandInRecorder
from tests.perception.support import random_lpips
from tests.support import KERNEL_DEVICE, relative_error, tiny_generator

PROGRESSIVE = {"mapping_widths": (), "const_input": False, "styles": False, "noise": False, "blur": False}
PROGRESSIVE |= {"pixel_norm": True, "instance_norm": False}
KINDS = {
    "style": {},
    "progressive": PROGRESSIVE,
    "conditional": {"c_dim": 3},
    "grey": {"img_channels": 1},
    "fading": {"lod": 0.5},
    "coarse": {"lod": 1.25, "widths": (8, 8, 4, 4)},
}


@pytest.fixture(autouse=True, scope="module")
def _few_statistics():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inverter, "STATISTICS_SEEDS", range(1000, 1256))
        yield


class RoughEncoder(nn.Module):
    """Always guesses one latent, nudged by the image. In training mode it would mix the batch."""

    def __init__(self, G):
        super().__init__()
        self.register_buffer("guess", SplitGenerator(G).draw_latents([77]).float())
        self.norm = nn.BatchNorm1d(1)

    def forward(self, images):
        return self.guess + 0.1 * self.norm(images.mean((1, 2, 3))[:, None])


def make(G, method, **options):
    encoder = {"encoder": RoughEncoder(G)} if METHODS[method].start == "encoder" else {}
    return Inverter(G, method, **{"perceptual_weight": 0} | encoder | options)


def drawn(G, count=3):
    split = SplitGenerator(G)
    return split(split.draw_latents(range(count))).clamp(-1, 1).detach()


@pytest.mark.parametrize("method", ["w+", "layerwise"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_error_falls_and_the_result_redraws_the_picture(kind, method):
    G = tiny_generator(**KINDS[kind])
    targets = drawn(G)
    start, fit = (make(G, method, steps=steps).fit(targets) for steps in (0, 50))
    assert (fit.pixel_errors < 0.9 * start.pixel_errors).all()
    split = SplitGenerator(G)
    redrawn = split(fit.latents, fit.perturbations) if fit.perturbations else G.synthesis(fit.ws, noise_mode="const")
    assert relative_error(fit.images, redrawn) < 1e-5
    assert torch.allclose(fit.pixel_errors, (redrawn.clamp(-1, 1) - targets).abs().mean((1, 2, 3)), atol=1e-5)


def test_each_method_changes_only_what_it_may():
    G = tiny_generator()
    targets, split = drawn(G), SplitGenerator(G)
    fits = {method: make(G, method, steps=4).fit(targets) for method in METHODS}
    for method, fit in fits.items():
        assert bool((fit.ws == fit.ws[:, :1]).all()) == (method != "w+")
        assert [p.shape[1:] for p in fit.perturbations] == (split.perturbation_shapes if method == "layerwise" else [])
        if method != "w+":
            assert relative_error(split.late(fit.features, fit.latents), fit.images) < 1e-5
    assert torch.equal(fits["encoder"].latents, RoughEncoder(G).eval()(targets))
    assert not torch.equal(fits["encoder-start"].latents, fits["encoder"].latents)
    assert not torch.equal(make(G, "random-start", steps=4, seed=1).fit(targets).ws, fits["random-start"].ws)


def test_layerwise_holds_z_fixed():
    G = tiny_generator(**PROGRESSIVE)
    start, fit = (make(G, "layerwise", steps=steps).fit(drawn(G)) for steps in (0, 4))
    assert torch.equal(start.latents, fit.latents)


def test_a_class_sets_the_start():
    G = tiny_generator(c_dim=3)
    means = [G.mapping(torch.randn(500, 8), torch.eye(3)[label].expand(500, -1)).mean(0)[0] for label in range(3)]
    for label in range(3):
        start = make(G, "w", steps=0, label=label).fit(drawn(G, 1)).latents
        assert (torch.stack(means) - start).norm(dim=1).argmin() == label


@settings(max_examples=8)
@given(st.sampled_from(list(METHODS)), st.permutations(range(4)), st.integers(1, 3))
def test_a_result_depends_on_its_image_alone(method, order, batch_size):
    G = tiny_generator().double()
    targets = drawn(G, 4)
    whole = make(G, method, steps=4).fit(targets)
    parts = make(G, method, steps=4, batch_size=batch_size).fit(targets[order[:3]])
    assert relative_error(parts.images, whole.images[order[:3]]) < 1e-5  # the encoder works in float32


def test_lpips_does_not_tie_a_batch_together():
    G = tiny_generator(img_channels=1)
    fitter, targets = make(G, "w+", steps=3, perceptual_weight=1, lpips=random_lpips()), drawn(G, 2)
    assert relative_error(fitter.fit(targets[1:]).images, fitter.fit(targets).images[1:]) < 1e-3
    assert relative_error(fitter.fit(targets).images, make(G, "w+", steps=3).fit(targets).images) > 1e-3


def test_a_batch_that_runs_out_of_memory_is_split():
    G = tiny_generator()
    fitter, targets = make(G, "w", steps=3, batch_size=8), drawn(G, 7)
    expected, step = fitter.fit(targets), fitter.optimiser.step.function

    def within(most):
        def limited(*tensors):
            if len(tensors[0]) > most:
                raise torch.OutOfMemoryError
            return step(*tensors)

        return limited

    fitter.optimiser.step.function = within(2)
    rows = []
    fit = fitter.fit(targets, lambda done, search: rows.extend(search.rows if done == 3 else ()))
    assert relative_error(fit.images, expected.images) < 1e-4
    assert rows == list(range(7))
    fitter.optimiser.step.function = within(0)
    with pytest.raises(torch.OutOfMemoryError):
        fitter.fit(targets)


def test_nothing_piles_up_over_200_images():
    G = tiny_generator()
    fitter, targets, counts = make(G, "layerwise", steps=2), drawn(G, 10), []
    for batch in range(20):
        fitter.fit(targets)
        if batch in (1, 19):
            gc.collect()
            counts.append(sum(type(item) is torch.Tensor for item in gc.get_objects()))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    "mode", [torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_generator_and_mode_do_not_matter_and_are_left_alone(mode):
    G = tiny_generator()
    targets, encoder = drawn(G), RoughEncoder(G)
    expected = make(G, "layerwise", steps=3).fit(targets)
    before, random = copy.deepcopy(G.train().requires_grad_().state_dict()), torch.get_rng_state()
    with mode():
        fit = Inverter(G, "layerwise", steps=3, encoder=encoder, perceptual_weight=0).fit(targets.clone())
    assert torch.equal(fit.images, expected.images)
    assert not fit.images.requires_grad
    assert G.training
    assert encoder.training
    assert all(p.requires_grad and p.grad is None for p in G.parameters())
    assert all(torch.equal(before[name], tensor) for name, tensor in G.state_dict().items())
    assert torch.equal(random, torch.get_rng_state())


class StepRecorder(StandInRecorder):
    def record(self, function):
        replay, results = super().record(lambda: function()[0])  # float32 has no risks
        return replay, (results, None)


def test_one_recorded_step_serves_every_step_and_batch():
    G = tiny_generator()
    batches = drawn(G, 4).split(2)
    expected = [make(G, "layerwise", steps=5).fit(targets).images for targets in batches]
    fitter = make(G, "layerwise", steps=5)
    fitter.optimiser.step.graphs.recorder_type = StepRecorder
    for targets, images in zip(batches, expected, strict=True):
        assert relative_error(fitter.fit(targets).images, images) < 1e-5
    assert len(fitter.optimiser.step.graphs) == 1


def test_a_step_on_the_kernels_in_float16_goes_the_true_way(monkeypatch):
    G, method = tiny_generator(widths=(16, 16, 16)), "layerwise"
    targets = drawn(G, 1)
    start, truth = (make(copy.deepcopy(G).double(), method, steps=steps).fit(targets).features for steps in (0, 1))
    fitter = make(G.to(KERNEL_DEVICE), method, steps=1)
    fitter.G.precision = "float16"
    monkeypatch.setenv("STYLEGAN_FAST_BACKEND", "triton")
    assert relative_error(fitter.fit(targets).features.cpu() - start, truth - start) < 0.1


def test_with_one_entry_a_sample_the_optimiser_is_adam():
    def loss(variables, constants):
        return (variables[0] - constants[0]).pow(4).sum(1)

    goal, steps = torch.randn(5, 1, dtype=torch.float64), 30
    *_, (ours,) = Optimiser(loss, [0.1], [nn.Linear(1, 1)]).descend([torch.zeros_like(goal)], [goal], steps)
    theirs = torch.zeros_like(goal, requires_grad=True)
    adam = torch.optim.Adam([theirs], betas=(MOMENTUM, SQUARE_DECAY), eps=EPSILON)
    for count, (share, _) in enumerate(schedule(steps).tolist(), 1):
        adam.param_groups[0]["lr"] = 0.1 * share * (1 - MOMENTUM**count)
        adam.zero_grad()
        loss([theirs], [goal]).sum().backward()
        adam.step()
    assert torch.allclose(ours, theirs, atol=1e-9)


def test_kept_features_give_the_distance_and_gradient_of_lpips():
    lpips, (images, targets) = random_lpips(), torch.rand(2, 2, 3, 16, 16) * 2 - 1
    objective = Objective(lpips, 0.5)
    prepared = objective.prepare(targets)
    images.requires_grad_()
    truth = (images - targets).abs().mean((1, 2, 3)) + 0.5 * lpips(images, targets).flatten()
    gradient = torch.autograd.grad(truth.sum(), images)[0]
    for known in (prepared, prepared[:2]):  # as on a CPU, and as on a GPU
        losses = objective(images, known)
        assert torch.allclose(losses, truth, rtol=1e-4)
        assert relative_error(torch.autograd.grad(losses.sum(), images)[0], gradient) < 1e-3


def test_overshoot_counts_unless_the_target_is_saturated_that_way():
    images, targets = torch.tensor([[1.5, -1.5, 1.5, -1.5, 0.5], [1, -1, 0.5, 1, 1]]).view(2, 5, 1, 1, 1)
    assert Objective(None, 0)(images, [targets]).tolist() == [0, 0, 1, 2.5, 0.5]


def test_lpips_sees_16_to_256_pixels():
    large = torch.randn(1, 1, 512, 512)
    assert torch.allclose(perceptual_view(large), F.interpolate(large, 256, mode="area"), atol=1e-6)
    assert perceptual_view(large[..., :8, :8]).shape[2:] == (16, 16)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "z"}, "choose w\\+, w, layerwise"),
        ({"steps": -1}, "steps is -1"),
        ({"steps": 2.5}, "steps is 2.5"),
        ({"batch_size": 0}, "batch size is 0"),
        ({"perceptual_weight": float("nan")}, "perceptual weight is nan"),
        ({"encoder": "e.safetensors"}, "uses no encoder"),
        ({"method": "layerwise", "label": 1}, "takes no class"),
        ({"label": 1}, "has no classes"),
        ({"cut": 99}, "cut is 99"),
        ({"method": "layerwise", "cut": 1}, "no layer to perturb"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        Inverter(tiny_generator(**PROGRESSIVE), **{"perceptual_weight": 0} | options)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["w+", "layerwise"])
def test_a_gpu_replays_one_graph_and_does_as_well_as_a_cpu(method):
    G = tiny_generator(widths=(32, 32, 32, 16))
    options, targets = {"steps": 30, "perceptual_weight": 1, "lpips": random_lpips()}, drawn(G)
    expected, fitter = make(G, method, **options).fit(targets), make(G.cuda(), method, **options)
    assert torch.allclose(fitter.fit(targets).pixel_errors.cpu(), expected.pixel_errors, rtol=0.1)
    held = []
    for _ in range(4):
        fitter.fit(targets)
        held.append(torch.cuda.memory_allocated())
    assert held[1] == held[-1]
    assert len(fitter.optimiser.step.graphs) == 1


@pytest.mark.parametrize("method", ["w+", "layerwise"])
def test_a_cpu_takes_the_targets_through_vgg_once(monkeypatch, method):
    G, passes, features = tiny_generator(), [], unpaired.features
    monkeypatch.setattr(unpaired, "features", lambda plan, x: passes.append(x.requires_grad) or features(plan, x))
    encoder = RoughEncoder(G) if method == "layerwise" else None
    Inverter(G, method, steps=3, encoder=encoder, lpips=random_lpips("float32")).fit(torch.zeros(1, 3, 16, 16))
    assert passes == [False, True, True, True, False]  # the targets, each step, and the result
