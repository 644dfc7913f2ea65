import copy
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stylegan_fast as sf
from stylegan_fast.latents import slerp
from stylegan_fast.metrics import METRICS, PathLength, Result, path_lengths
from stylegan_fast.metrics.pairs import BLOCK
from stylegan_kernels import use_backend
from tests.metrics.support import narrow_lpips, our_lengths, random_paths, small_generator, true_lengths, worst_error
from tests.metrics.textbook import pairs_of, rotate
from tests.models.test_precision import PROGRESSIVE
from tests.perception.support import random_lpips, random_vgg, random_vgg_file
from tests.support import GOLDEN, KERNEL_DEVICE, tiny_generator

CONFIGS = [{}, PROGRESSIVE, {"c_dim": 3}, {"img_channels": 1}, {"lod": 1}, {"lod": 0.4}, {"mapping_widths": ()}]

# name: space, t is drawn, crop, pairs, and the factor that shrinks the images of a 1024 px model
PUBLISHED = {
    "ppl_zfull": ("z", True, True, 100_000, 2),
    "ppl_wfull": ("w", True, True, 100_000, 2),
    "ppl_zend": ("z", False, True, 100_000, 2),
    "ppl_wend": ("w", False, True, 100_000, 2),
    "ppl_zfull_ada": ("z", True, True, 50_000, 4),
    "ppl_wfull_ada": ("w", True, True, 50_000, 4),
    "ppl_zend_ada": ("z", False, True, 50_000, 4),
    "ppl_wend_ada": ("w", False, True, 50_000, 4),
    "ppl2_wend": ("w", False, False, 50_000, 4),
}


@pytest.mark.parametrize("config", CONFIGS, ids=str)
@pytest.mark.parametrize(("space", "crop"), [("w", True), ("z", False)])
def test_each_float32_pair_is_within_a_thousandth(config, space, crop):
    G, paths, protocol = small_generator(**config), random_paths(), {"space": space, "crop": crop}
    lengths = our_lengths(G, *paths, **protocol)
    assert lengths.dtype == torch.float32
    assert worst_error(lengths, true_lengths(G, *paths, **protocol)) < 1e-3


@pytest.mark.parametrize(
    "options",
    [{"noise_mode": "const"}, {"noise_mode": "none"}, {"epsilon": 1e-7}, {"epsilon": 0.3}, {"c": torch.eye(3)}],
    ids=lambda options: str(options)[:22],
)
def test_options(options):
    G, paths = tiny_generator(c_dim=3), random_paths()
    assert worst_error(our_lengths(G, *paths, **options), true_lengths(G, *paths, **options)) < 1e-3


def test_a_float64_model_gives_the_truth(lpips):
    G, paths = tiny_generator().double(), random_paths()
    lengths = our_lengths(G, *paths, space="z", lpips=copy.deepcopy(lpips).double())
    assert lengths.dtype == torch.float64
    assert worst_error(lengths, true_lengths(G, *paths, space="z")) < 1e-8


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_through_the_kernels(lpips):
    G, paths, lpips = tiny_generator(), random_paths(count=1), copy.deepcopy(lpips).to(KERNEL_DEVICE)
    truth, G.precision, lpips.precision = true_lengths(G, *paths, space="z"), "float16", "float16"
    with use_backend("triton"):
        assert worst_error(our_lengths(G.to(KERNEL_DEVICE), *paths, space="z", lpips=lpips), truth) < 0.1
    assert G.synthesis.executor.redone == lpips.executor.redone == 0


def test_slerp_is_the_originals():
    golden = json.loads((GOLDEN / "formulas.json").read_text())["slerp"]
    a, b, t, out = (torch.tensor(golden[name]) for name in ("a", "b", "t", "out"))
    torch.testing.assert_close(slerp(a, b, t), out)
    torch.testing.assert_close(rotate(a, b, t[:, None]), out)


@pytest.mark.parametrize("name", PUBLISHED)
def test_presets_follow_their_sources(name, lpips, monkeypatch):
    space, drawn, crop, samples, factor = PUBLISHED[name]
    G = tiny_generator(widths=(8, 8, 4, 4, 4, 4), c_dim=2)
    monkeypatch.setattr("stylegan_fast.metrics.path_length.VGG_SIZE", G.img_resolution // 4)  # as 256 is to 1024
    result = sf.evaluate(G, name, samples=2, seed=5, lpips=lpips)
    start, end, t, c, noise_seeds = pairs_of(PathLength(sampling="full", seed=5), G, range(2))
    protocol = {"space": space, "crop": crop, "factor": factor, "c": c if samples == 50_000 else None}
    truth = true_lengths(G, start, end, t * drawn, noise_seeds=noise_seeds, **protocol)
    assert worst_error(result.values, truth) < 1e-3
    assert result.value == pytest.approx(truth.mean().item(), rel=1e-3)
    assert METRICS[name].samples == samples


def test_there_are_no_other_presets():
    assert [name for name in METRICS if name.startswith("ppl")] == list(PUBLISHED)


def test_large_images_shrink_to_256_px():
    G, paths = tiny_generator(widths=(4,) * 8), random_paths(count=1)
    assert worst_error(our_lengths(G, *paths), true_lengths(G, *paths, factor=2)) < 1e-3


@settings(max_examples=6)
@given(st.integers(2, 11), st.integers(1, 12), st.booleans())
def test_a_pair_depends_on_the_seed_and_its_number_alone(samples, batch_size, hooked):
    G, lpips = tiny_generator(), narrow_lpips()
    if hooked:
        G.synthesis.b8.register_forward_hook(lambda *_: None)
    whole = sf.evaluate(G, "ppl_zfull", crop=False, samples=11, lpips=lpips)
    before = torch.get_rng_state()
    part = sf.evaluate(G, "ppl_zfull", crop=False, samples=samples, batch_size=batch_size, lpips=lpips)
    assert worst_error(part.values, whole.values[:samples]) < (5e-2 if hooked else 1e-3)
    assert torch.equal(torch.get_rng_state(), before)


def test_seeds_and_classes_matter(lpips):
    G = tiny_generator(c_dim=2)
    changes = [{}, {"seed": 1}, {"labels": 0}, {"labels": 1}, {"labels": "zero"}, {"noise_mode": "const"}]
    assert len({sf.evaluate(G, "ppl2_wend", samples=6, lpips=lpips, **change).value for change in changes}) == 6


def test_a_result_has_its_settings_and_goes_into_json(lpips):
    steps = []
    options = {"samples": np.int64(5), "batch_size": 2, "progress": lambda *step: steps.append(step)}
    result = sf.evaluate(small_generator(), " PPL-wend", lpips=lpips, **options)
    assert steps == [(0, 5), (2, 5), (4, 5), (5, 5)]
    assert Result(**json.loads(json.dumps(result.to_dict()))) == result
    assert (result.metric, float(result), result.seconds > 0) == ("ppl_wend", result.values.mean(), True)
    assert result.settings.pop("lpips") != sf.evaluate(
        small_generator(), "ppl_wend", samples=2, lpips=narrow_lpips(8)
    ).settings.pop("lpips")
    assert result.settings == {
        **{"space": "w", "sampling": "end", "crop": True, "resize_by": "crop", "labels": "zero", "epsilon": 1e-4},
        **{"noise_mode": "random", "samples": 5, "seed": 0, "image_size": [32, 32], "vgg_size": [16, 16]},
        **{"synthesis_options": {}, "estimator": "paired", "precision": "auto", "device": "cpu"},
        "percentiles": [1, 99],
    }
    assert str(Result("ppl", 197.22661, 0.3449, {})) == "ppl 197.227 +/- 0.34"


def test_it_follows_the_weights_and_changes_nothing():
    G, paths = tiny_generator().train().requires_grad_(), random_paths()
    before = our_lengths(G, *paths)
    G.mapping.fc1.weight.data *= 2
    state = copy.deepcopy(G.state_dict())
    with torch.autocast("cpu"):
        after = our_lengths(G, *paths)
    assert worst_error(after, true_lengths(G, *paths)) < 1e-3 < worst_error(after, before)
    torch.testing.assert_close(G.state_dict(), state, rtol=0, atol=0)
    assert (G.training, G.mapping.training, after.requires_grad) == (True, True, False)


def test_arrays_lists_one_t_and_no_pairs(lpips):
    G, (start, end, t) = tiny_generator(), random_paths()
    assert torch.equal(our_lengths(G, start.numpy(), end.tolist(), 0.3), our_lengths(G, start, end, 0 * t + 0.3))
    assert our_lengths(G, start[:0], end[:0], 0).shape == (0,)
    assert not our_lengths(G, start, start, t).any()
    with torch.inference_mode():
        assert not torch.equal(*(path_lengths(G, start, end, t, lpips=lpips) for _ in "12"))  # fresh noise


def test_many_pairs_go_through_in_batches(lpips, monkeypatch):
    sizes, measure = [], lpips.of_difference
    monkeypatch.setattr(lpips, "of_difference", lambda *both: sizes.append(len(both[0])) or measure(*both))
    G, paths = tiny_generator(), random_paths(count=BLOCK + 3)
    lengths, last = our_lengths(G, *paths), range(BLOCK - 2, BLOCK + 3)
    assert worst_error(lengths[last], true_lengths(G, *(part[last] for part in paths), noise_seeds=last)) < 1e-3
    assert (sum(sizes), max(sizes)) == (BLOCK + 3, 64)


@pytest.mark.parametrize(
    ("config", "metric", "options", "message"),
    [
        (
            {},
            "ppl_wend",
            {},
            r"16 x 16 px, and 8 x 8 after the face crop, but VGG needs at least 16; use the metric ppl2_wend",
        ),
        ({"widths": (8, 8)}, "ppl2_wend", {}, r"8 x 8 px, but VGG needs at least 16$"),
        ({"img_channels": 4}, "ppl2_wend", {}, r"\[4, 16, 16\]; VGG takes"),
        ({}, "ppl", {}, "'ppl' is not a metric; choose one of ppl_zfull, "),
        ({}, None, {}, "None is not a metric"),
        ({}, "ppl2_wend", {"samples": 1}, "samples is 1; expected a whole number from 2"),
        ({}, "ppl2_wend", {"samples": 10**12}, "samples is 1000000000000"),
        ({}, "ppl2_wend", {"seed": -1}, "seed -1"),
        ({}, "ppl2_wend", {"epsilon": 0}, "epsilon is 0"),
        ({}, "ppl2_wend", {"space": "w+"}, "choose z, w"),
        ({}, "ppl2_wend", {"noise_mode": "off"}, "noise_mode is 'off'"),
        ({}, "ppl2_wend", {"batch_size": 0}, "batch size is 0"),
        ({}, "ppl2_wend", {"labels": 1}, "has no classes"),
    ],
)
def test_refusals(config, metric, options, message, lpips):
    with pytest.raises(sf.InputError, match=message):
        sf.evaluate(tiny_generator(**config), metric, lpips=lpips, **options)


def test_misshapen_paths():
    G, (start, end, t) = tiny_generator(), random_paths()
    for arguments, message in [
        ((G, start, end[:2], t), r"shapes \[3, 8\] and \[2, 8\]"),
        ((G, start[:, :5], end[:, :5], t), r"start has shape \[3, 5\]; expected \[3, 8\]"),
        ((G, start, end, t[:2]), r"t has shape \[2\]; expected \[3\]"),
        (("demo", start, end, t), "not a generator; to open a file or a name, use load_generator"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            our_lengths(*arguments)


def test_a_length_that_is_not_finite_stops_the_work(lpips):
    G, (start, end, t) = tiny_generator(), random_paths()
    end[1] = -start[1]
    with pytest.raises(sf.InputError, match="pair 1 is not finite"):
        our_lengths(G, start, end, t, space="z")
    G.synthesis.b8.conv1.weight[0] = torch.nan
    steps = []
    with pytest.raises(sf.InputError, match="pair 0 is not finite: check the weights"):
        sf.evaluate(G, "ppl2_wend", lpips=lpips, progress=lambda *step: steps.append(step))
    assert steps == [(0, 50_000)]


@pytest.mark.gpu
@pytest.mark.parametrize("hooked", [False, True])
def test_on_a_gpu(hooked, lpips):
    G, lpips = small_generator(), copy.deepcopy(lpips)
    truth = sf.evaluate(G, "ppl_zfull", samples=3 * BLOCK, lpips=lpips)  # enough for every graph to be replayed
    if hooked:
        G.synthesis.b8.register_forward_hook(lambda *_: None)
    lpips.precision = "auto"
    with torch.autocast("cuda"):
        result = sf.evaluate(G.cuda(), "ppl_zfull", samples=3 * BLOCK, batch_size=256, lpips=lpips.cuda())
    assert result.value == pytest.approx(truth.value, rel=5e-3)
    assert np.median(abs(result.values / truth.values - 1)) < 0.05


@pytest.mark.filterwarnings("ignore:.*ImageNet")
@pytest.mark.parametrize("precision", ["float16", "float32", "float64"])
def test_a_named_vgg_follows_the_generators_precision(precision):
    G, lpips = tiny_generator(), random_lpips()
    if precision == "float64":
        G, lpips = G.double(), lpips.double()
    else:
        G.precision = lpips.precision = precision
    named = sf.evaluate(G, "ppl2_wend", samples=2, vgg=random_vgg_file())
    assert named == sf.evaluate(G, "ppl2_wend", samples=2, lpips=lpips)


@pytest.mark.filterwarnings("ignore:.*ImageNet")
def test_a_vgg_file_that_was_replaced_is_read_again(tmp_path):
    path, values = tmp_path / "vgg.safetensors", []
    for seed in (0, 1):
        safetensors.torch.save_file(random_vgg(seed), path)
        values.append(sf.evaluate(tiny_generator(), "ppl2_wend", samples=2, vgg=path).value)
    assert (
        values[0]
        != values[1]
        == sf.evaluate(tiny_generator(), "ppl2_wend", samples=2, lpips=sf.LPIPS(vgg_path=path)).value
    )
