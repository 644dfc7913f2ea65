"""No job passes silently over what a generator's own call does."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import stylegan_fast as sf
from stylegan_fast import figures
from tests.metrics.features import REAL, cache, tiny_dinov2  # noqa: F401 (a fixture)
from tests.metrics.support import narrow_lpips
from tests.support import tiny_generator


def frechet(G, **options):
    return sf.evaluate(G, "fd_dinov2", samples=30, dinov2=tiny_dinov2(), input_size=28, data=REAL, **options).value


def path_length(G):
    z = torch.randn(2, 2, G.z_dim, generator=torch.Generator().manual_seed(0))
    return sf.metrics.path_lengths(G, *z, 0.5, lpips=narrow_lpips())


JOBS = {
    "sample": lambda G: next(sf.sample(G, [0])),
    "mix": lambda G: figures.mix(G, [0], [1]),
    "invert": lambda G: sf.invert(G, Image.new("RGB", (16, 16)), method="w+", steps=1, perceptual_weight=0),
    "path length": path_length,
    "FID": frechet,
}


@pytest.mark.parametrize("job", JOBS)
def test_a_hook_on_the_whole_generator_may_look_but_not_edit(job):
    G = tiny_generator()
    G.register_forward_hook(lambda module, inputs, images: None)
    JOBS[job](G)
    G.register_forward_hook(lambda module, inputs, images: images.neg_())
    with pytest.raises(sf.InputError, match="changes the images after its synthesis"):
        JOBS[job](G)


def test_a_figure_of_stored_w_is_refused_too(tmp_path):
    G = tiny_generator()
    np.savez(path := tmp_path / "projected_w.npz", w=G.mapping(torch.randn(2, G.z_dim)).numpy())
    G.register_forward_hook(lambda module, inputs, images: -images)
    with pytest.raises(sf.InputError, match="changes the images"):
        figures.mix(G, path, path)


def test_our_generator_may_have_other_defaults_and_hooks_on_its_halves():
    G = tiny_generator(c_dim=3)
    G.mapping.register_forward_pre_hook(lambda module, inputs: (-inputs[0], *inputs[1:]))
    G.synthesis.register_forward_hook(lambda module, inputs, images: images.flip(2))
    expected, state = next(sf.sample(G, [0], label=1)), torch.get_rng_state()
    G.forward = functools.partial(G.forward, truncation_psi=0.5, force_fp32=True)
    assert torch.equal(next(sf.sample(G, [0], label=1)), expected)
    assert torch.equal(torch.get_rng_state(), state)
    assert len(G.mapping._forward_pre_hooks) == len(G.synthesis._forward_hooks) == 1


def test_a_subclass_that_edits_w_is_refused():
    class Shifted(sf.Generator):
        def forward(self, z):
            return self.synthesis(self.mapping(z) + 1)

    with pytest.raises(sf.InputError, match="Shifted, or a hook on it, changes w between"):
        sf.sample(Shifted(tiny_generator().config), [0])


class Halves(nn.Module):
    z_dim = 8

    def __init__(self, before=nn.Identity(), between=nn.Identity(), after=nn.Identity()):  # noqa: B008
        super().__init__()
        self.steps = before, between, after
        self.mapping = nn.Sequential(nn.RMSNorm(8), nn.Linear(8, 8))
        self.synthesis = nn.Sequential(nn.Linear(8, 3 * 16 * 16), nn.Unflatten(1, (3, 16, 16)))

    def forward(self, z):
        before, between, after = self.steps
        return after(self.synthesis(between(self.mapping(before(z)))))


@pytest.mark.parametrize("job", [path_length, frechet])
@pytest.mark.parametrize(
    ("step", "cause"), [({"after": torch.tanh}, "the images"), ({"before": torch.abs}, "z before its mapping")]
)
def test_another_generator_with_a_further_step_is_refused(job, step, cause):
    for wrap in (lambda G: G, functools.partial(torch.compile, backend="eager")):
        with pytest.raises(sf.InputError, match=f"changes {cause}"):
            job(wrap(Halves(**step)))


def test_truncating_clamping_and_normalising_again_change_no_metric():
    plain, other = Halves(), Halves(F.normalize, lambda w: 0.7 * w, lambda images: images.clamp(-1, 1))
    other.load_state_dict(plain.state_dict())
    assert frechet(other) == frechet(plain)


def test_a_function_is_measured_whole():
    G = Halves(after=torch.tanh)
    whole = frechet(lambda z: G(z), z_dim=8)
    G.synthesis.append(nn.Tanh())
    G.steps = (nn.Identity(),) * 3
    assert frechet(G) == pytest.approx(whole)


@pytest.mark.parametrize(
    "forward",
    [
        lambda G, z, c: -sf.Generator.forward(G, z, c),
        lambda G, z: G.synthesis(ws=G.mapping(z=z) + 1),
    ],
)
def test_a_step_is_seen_however_the_calls_are_written(forward):
    with pytest.raises(sf.InputError, match="changes"):
        sf.sample(type("Edited", (sf.Generator,), {"forward": forward})(tiny_generator().config), [0])


@pytest.mark.parametrize(
    "forward",
    [
        lambda G, z: G.synthesis(G.mapping(z).lerp(G.mapping(torch.randn(64, 8)).mean(0), 0.3)),
        lambda G, z: G.synthesis(G.mapping(z) + 0 * G.mapping(torch.randn_like(z))),
        lambda G, z: (w := G.mapping(z), G.synthesis(w)),
    ],
)
def test_a_forward_may_map_twice_or_return_more(forward):
    plain, other = Halves(), type("Other", (Halves,), {"forward": forward})()
    other.load_state_dict(plain.state_dict())
    assert torch.equal(path_length(other), path_length(plain))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripted_halves_are_measured():
    expected = path_length(G := Halves())
    G.synthesis = torch.jit.script(G.synthesis)
    torch.testing.assert_close(path_length(G), expected)
