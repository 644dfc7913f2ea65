import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stylegan_fast as sf
from stylegan_fast.latents import seeds_to_z
from tests.sampling.images import assert_same_images, nvidia_images, sampled
from tests.support import tiny_generator

G = tiny_generator()


@given(
    seeds=st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=5),
    truncation_psi=st.floats(-1.5, 1.5),
    truncation_cutoff=st.none() | st.integers(0, 7),
    noise_mode=st.sampled_from(["const", "none"]),
    batch_size=st.integers(1, 4),
)
def test_images_are_those_of_a_plain_loop(seeds, batch_size, **options):
    assert_same_images(sampled(G, seeds, batch_size=batch_size, **options), nvidia_images(G, seeds, **options))


def test_random_noise_depends_on_the_seed_alone():
    images = sampled(G, "0-8", noise_mode="random", batch_size=7)
    assert_same_images(sampled(G, [8, 3], noise_mode="random", batch_size=1), images[[8, 3]])
    assert not np.array_equal(images, sampled(G, "0-8"))


def test_class_labels():
    conditional = tiny_generator(c_dim=3)
    assert_same_images(sampled(conditional, [4], label=2), nvidia_images(conditional, [4], torch.eye(3)[2:]))
    for label in (None, 3, -1):
        with pytest.raises(sf.InputError, match="from 0 to 2"):
            sf.sample(conditional, 0, label=label)


@pytest.mark.parametrize("seeds", ["0-999999999", range(10**9), itertools.count()], ids=["text", "range", "endless"])
def test_seeds_are_read_as_needed_and_batches_are_the_callers(seeds):
    batches = list(itertools.islice(sf.sample(G, seeds, batch_size=2), 3))
    assert (batches[0].dtype, batches[0].shape) == (torch.uint8, (2, 16, 16, 3))
    assert_same_images(torch.cat(batches), nvidia_images(G, range(6)))


def test_a_model_in_training_is_left_as_it_was():
    training = tiny_generator().train().requires_grad_(True)
    for _ in sf.sample(training, "0-3", batch_size=2):
        assert torch.is_grad_enabled()
    assert training.training
    assert torch.equal(training.mapping.w_avg, G.mapping.w_avg)


def test_stored_w_is_truncated_as_a_seed_is():
    ws = G.mapping(seeds_to_z([1, 2], G.z_dim))
    options = {"truncation_psi": -0.5, "truncation_cutoff": 3}
    assert_same_images(sampled(G, latents=ws, **options), nvidia_images(G, [1, 2], **options))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seeds": None}, "either seeds"),
        ({"latents": np.zeros((1, 6, 8))}, "not both"),
        ({"truncation_psi": float("nan")}, "finite"),
        ({"truncation_cutoff": -1}, "cutoff"),
        ({"noise_mode": "loud"}, "choose random"),
        ({"batch_size": 0}, "batch size"),
        ({"label": 0}, "no classes"),
        ({"space": "w"}, "seeds always give z"),
        ({"seeds": None, "latents": np.zeros((1, 6, 8)), "label": 0}, "stored w"),
    ],
)
def test_mistakes_are_refused_at_the_call(options, cause):
    with pytest.raises(sf.InputError, match=cause):
        sf.sample(G, **{"seeds": "0-3"} | options)


@pytest.mark.gpu
@pytest.mark.parametrize("noise_mode", ["const", "random"])
def test_overlapped_copies_and_replays_give_the_cpus_images(noise_mode):
    on_gpu = tiny_generator().cuda()
    on_gpu.precision = "float32"
    expected = sampled(G, "0-99", noise_mode=noise_mode)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        assert_same_images(sampled(on_gpu, "0-99", noise_mode=noise_mode, batch_size=8), expected)
    kept = list(sf.sample(on_gpu, "0-99", noise_mode=noise_mode, batch_size=8, on_device=True))
    assert kept[0].is_cuda
    assert_same_images(torch.cat(kept).cpu(), expected)
