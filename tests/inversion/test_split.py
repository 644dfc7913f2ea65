import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast import InputError
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_fast.latents import seeds_to_z
from stylegan_fast.models.executor import Executor
from tests.checkpoints.support import CASES, golden_file, load
from tests.support import relative_error, tiny_generator

SEEDS = [3, 4, 11]


def whole_images(G):
    labels = torch.eye(G.c_dim)[[seed % G.c_dim for seed in SEEDS]] if G.c_dim else None
    return G(seeds_to_z(SEEDS, G.z_dim), labels, noise_mode="const")


@pytest.mark.parametrize("case", CASES)
def test_every_format_splits_after_the_8x8_layers(case):
    G = load(golden_file(case))
    split = SplitGenerator(G)
    latent = split.draw_latents(SEEDS)
    r = split.early(latent)
    assert r.shape == (3, G.config.widths[1], 8, 8)
    assert split.latent_name == ("w" if G.mapping.num_layers else "z")
    assert relative_error(split.late(r, latent), whole_images(G)) < 1e-4


@given(st.sampled_from([0, 0.5, 1, 1.25, 2]), st.sampled_from([0, 3]), st.booleans(), st.data())
def test_the_parts_make_the_whole_at_any_cut_and_lod(lod, c_dim, styles, data):
    plain = {} if styles else {"styles": False, "const_input": False, "mapping_widths": (), "label_mode": "concat"}
    G = tiny_generator(lod=lod, c_dim=c_dim, **plain).double()
    split = SplitGenerator(G, data.draw(st.integers(1, {0: 6, 0.5: 4, 1: 4, 1.25: 2, 2: 2}[lod])))
    latent, truth = split.draw_latents(SEEDS), whole_images(G)
    zeros = [latent.new_zeros(3, *shape) for shape in split.perturbation_shapes]
    for images in (split(latent), split(latent, zeros), split.late(split.early(latent), latent)):
        assert relative_error(images, truth) < 1e-6


def test_the_length_of_z_counts_only_where_the_generator_reads_it():
    plain = {"styles": False, "const_input": False, "mapping_widths": (), "instance_norm": False}
    z = 3 * torch.randn(2, 8)
    for G in (tiny_generator(**plain), tiny_generator(**plain, normalize_latents=False, slope=0.0)):  # and WGAN-GP
        assert relative_error(SplitGenerator(G)(z), G(z, noise_mode="const")) < 1e-5


def test_perturbations_are_added_to_the_layers_outputs():
    G = tiny_generator()
    split = SplitGenerator(G)
    perturbations = [torch.randn(3, *shape) for shape in split.perturbation_shapes]
    images = split(split.draw_latents(SEEDS), perturbations)
    for layer, perturbation in zip(G.synthesis.layers[:3], perturbations, strict=True):
        layer.register_forward_hook(lambda module, inputs, output, added=perturbation: output + added)
    assert relative_error(images, whole_images(G)) < 1e-5


def test_the_late_part_is_one_run(monkeypatch):
    split = SplitGenerator(tiny_generator(widths=(8, 8, 4, 4)), 3)
    latent = split.draw_latents(SEEDS)
    r, runs, execute = split.early(latent), [], Executor.__call__
    monkeypatch.setattr(Executor, "__call__", lambda self, run, *rest: runs.append(run) or execute(self, run, *rest))
    split.late(r, latent)
    assert [[step.layer for step in run.steps] for run in runs] == [[3, 4, 5, 6, 7]]


def test_drawing_latents_leaves_a_training_generator_alone():
    G = tiny_generator().train()
    before = G.mapping.w_avg.clone()
    SplitGenerator(G).draw_latents(SEEDS)
    assert torch.equal(G.mapping.w_avg, before)


@pytest.mark.parametrize("cut", [0, 7, -1, 2.5, "4"])
def test_a_bad_cut_is_refused(cut):
    with pytest.raises(InputError, match=r"cut is .* from 1 to 6"):
        SplitGenerator(tiny_generator(), cut)


@pytest.mark.gpu
def test_a_call_can_be_captured():
    split = SplitGenerator(tiny_generator().cuda())
    latent, graph = split.draw_latents(SEEDS), torch.cuda.CUDAGraph()
    perturbations = [latent.new_zeros(3, *shape) for shape in split.perturbation_shapes]
    split.G.precision = "float32"
    split(latent, perturbations)
    with torch.cuda.graph(graph):
        images = split(latent, perturbations)
    perturbations[1].normal_()
    graph.replay()
    assert relative_error(images, split(latent, perturbations)) < 1e-5
