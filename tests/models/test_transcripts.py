"""On a CPU, a repeated call replays its PyTorch calls. That must never show, except in its speed."""

import copy
import dataclasses
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from stylegan_fast.models import transcripts
from stylegan_fast.models.graphs import MAX_TRANSCRIPTS
from stylegan_fast.models.transcripts import transcribe
from stylegan_fast.scopes import assigned
from tests.support import random_discriminator, tiny_generator

OPTIONS = "const_input", "noise", "noise_per_block", "blur", "bias_before_blur", "pixel_norm", "instance_norm"


def transcripts_of(owner):
    return [entry.transcript for entry in owner.graphs._graphs.values() if entry.transcript is not None]


def warmed(call):
    for _ in range(2):
        call()


def agrees(model, *arguments, **options):
    """A copy has no transcripts."""
    return torch.equal(model(*arguments, **options), copy.deepcopy(model)(*arguments, **options))


@given(
    st.fixed_dictionaries({name: st.booleans() for name in OPTIONS}),
    st.lists(st.integers(1, 9), min_size=1, max_size=3),
    st.integers(1, 3),
    st.sampled_from(["random", "const", "none"]),
    st.booleans(),
)
def test_a_generators_replay_gives_the_same_bits(options, widths, batch, mode, uint8):
    G, z = tiny_generator(widths=tuple(widths), **options), torch.randn(3, batch, 8)
    for call in range(3):
        assert agrees(G, z[call], noise_mode=mode, noise_seeds=range(call, call + batch), uint8=uint8)
    assert len(transcripts_of(G.synthesis.executor)) == len(transcripts_of(G.mapping)) == 1


@given(st.booleans(), st.booleans(), st.sampled_from([1, 2, 8]))
def test_a_discriminators_replay_gives_the_same_bits(blur, pool_last, batch):
    D = random_discriminator(widths=(6, 5, 3), blur=blur and not pool_last, pool_last=pool_last)
    assert all(agrees(D, torch.randn(batch, 3, 16, 16)) for _ in range(3))
    assert len(transcripts_of(D.executor)) == len(transcripts_of(D.b4)) == 1


def gradients(model, x, *, penalised=False, **options):
    result = model(x := x.clone().requires_grad_(), **options).mul_(2)
    loss = (
        torch.autograd.grad(result.sum(), x, create_graph=True)[0].square().sum() if penalised else result.sin().sum()
    )
    return torch.autograd.grad(loss, [x, *(p for p in model.parameters() if p.requires_grad)], materialize_grads=True)


def gradients_agree(model, x, **options):
    return all(map(torch.equal, gradients(model, x, **options), gradients(copy.deepcopy(model), x, **options)))


@settings(max_examples=15)
@given(st.fixed_dictionaries({name: st.booleans() for name in OPTIONS[:-2]}), st.booleans(), st.integers(1, 3))
def test_a_generators_gradients_are_replayed_to_the_bit(options, instance_norm, batch):
    G = tiny_generator(widths=(5, 3), instance_norm=instance_norm, pixel_norm=not instance_norm, **options)
    for thawed in (False, True):
        G.requires_grad_(thawed)
        assert all(gradients_agree(G, torch.randn(batch, 8), noise_seeds=range(at, at + batch)) for at in range(3))
    assert len(transcripts_of(G.synthesis.executor)) == 3  # forwards, and backwards in two ways


@pytest.mark.parametrize("penalised", [False, True])
def test_a_discriminators_gradients_are_replayed_and_follow_its_weights(penalised):
    D = random_discriminator(widths=(6, 5, 3)).requires_grad_()
    for _ in range(4):
        D.b8.conv0.weight.data.mul_(1.5)
        assert gradients_agree(D, torch.randn(2, 3, 16, 16), penalised=penalised)
    assert len(transcripts_of(D.executor)) == len(D.executor.graphs) >= 2


def test_two_pending_gradients_share_no_memory():
    G, z = tiny_generator(), torch.randn(4, 2, 8, requires_grad=True)
    (together,) = torch.autograd.grad(sum(G(one, noise_mode="const").sin().sum() for one in z), z)
    apart = [torch.autograd.grad(copy.deepcopy(G)(one, noise_mode="const").sin().sum(), z)[0] for one in z]
    assert torch.equal(together, sum(apart))


def test_a_result_may_be_written_to_a_view_of_its_argument():
    def function(x):
        y = x.clone()
        torch.add(y[0], y[1], alpha=2, out=y[2]).mul_(3)
        return y

    _, transcript = transcribe(lambda: function(first), [first := torch.randn(3, 4)])
    assert torch.equal(transcript.replay([second := torch.randn(3, 4)]), function(second))


@pytest.mark.parametrize(
    "change",
    [
        lambda G: G.synthesis.b8.conv0.weight.data.mul_(-1),
        lambda G: G.load_state_dict(tiny_generator(1).state_dict()),
        lambda G: G.load_state_dict(tiny_generator(1).state_dict(), assign=True),
        lambda G: G.to(memory_format=torch.contiguous_format),
        lambda G: setattr(G.mapping.fc0, "slope", 0.5),
        lambda G: setattr(G.mapping, "config", dataclasses.replace(G.config, normalize_latents=False)),
        lambda G: G.synthesis.b8.conv1.register_forward_hook(lambda module, inputs, x: -x),
    ],
)
def test_a_replay_follows_the_model(change):
    G, z = tiny_generator(), torch.randn(2, 8)
    warmed(lambda: G(z, noise_mode="const"))
    change(G)
    assert all(agrees(G, z, noise_mode="const") for _ in range(3))


def test_inputs_may_part_and_change_their_layout():
    G, ws = tiny_generator(widths=(4,)), torch.randn(2, 2, 8)
    warmed(lambda: G.synthesis(ws, noise=[torch.randn(2, 1, 4, 4)] * 2))
    assert agrees(G.synthesis, ws, noise=list(torch.randn(2, 2, 1, 4, 4)))
    assert agrees(G.synthesis, torch.randn(8, 2, 2).permute(2, 1, 0), noise=list(torch.randn(2, 2, 1, 4, 4).mT))


def test_tied_weights_may_part():
    G, z = tiny_generator(), torch.randn(2, 8)
    own, G.mapping.fc1.weight = G.mapping.fc1.weight, G.mapping.fc0.weight
    warmed(lambda: G.mapping(z))
    G.mapping.fc1.weight = own
    assert agrees(G.mapping, z)


def test_whatever_watches_or_alters_products_gets_no_replay(monkeypatch):
    G, z = tiny_generator(), torch.randn(2, 8)
    warmed(lambda: G(z))
    monkeypatch.setattr(transcripts.Transcript, "replay", lambda *_: pytest.fail("replayed"))
    settings = assigned([torch.backends.mkldnn.matmul], "fp32_precision", "bf16")
    for context in (torch.autocast("cpu"), FlopCounterMode(display=False), torch.device("cpu"), settings):
        with context:
            assert agrees(G, z, noise_mode="const")
            G(z)
    assert G(z.requires_grad_()).requires_grad


def test_a_compiled_layer_is_really_called():
    G, z = tiny_generator(), torch.randn(2, 8)
    expected = G.mapping(z)
    G.mapping.fc0.compile(backend="eager", fullgraph=True)
    for _ in range(3):
        torch.testing.assert_close(G.mapping(z), expected)
    assert not transcripts_of(G.mapping)


def test_threads_share_a_model():
    G, z = tiny_generator(), torch.randn(24, 1, 8)
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(lambda row: G(z[row], noise_seeds=[row]), range(len(z))))
    assert transcripts_of(G.synthesis.executor)
    assert all(torch.equal(image, copy.deepcopy(G)(z[row], noise_seeds=[row])) for row, image in enumerate(images))


def test_transcripts_are_few_and_hold_no_tensor():
    G = tiny_generator()
    for batch in [*range(1, MAX_TRANSCRIPTS + 3)] * 2:
        G(torch.randn(batch, 8))
    kept, memory = transcripts_of(G.synthesis.executor), weakref.ref(G.synthesis.b8.conv0.weight.untyped_storage())
    del G
    gc.collect()
    assert len(kept) == MAX_TRANSCRIPTS
    assert memory() is None


def test_views_follow_their_base_and_writes_through_them():
    def function(x):
        y = x[1:].T * 2
        first, second = y.unbind(1)
        second[1:].add_(first[:-1])
        return [(torch.cat([y.flatten(), x[2, 1:]]), y.max(1).indices)]

    recorded, later = torch.randn(2, 3, 4)
    _, transcript = transcribe(lambda: function(recorded), [recorded])
    torch.testing.assert_close(transcript.replay([later]), function(later), rtol=0, atol=0)


def test_a_replay_frees_what_it_no_longer_needs():
    @torch.overrides.wrap_torch_function(lambda x: [x])
    def doubled(x):
        made.append(weakref.ref(y := x * 2))
        alive.append(sum(one() is not None for one in made))
        return y

    x, made, alive = torch.ones(3), [], []
    transcript = transcribe(lambda: doubled(doubled(doubled(doubled(x)))), [x])[1]
    transcript.replay([x])
    assert alive[4:] == [1, 2, 2, 2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x[0].item(),
        lambda x: x if x.sum() > 0 else -x,
        lambda x: torch.tensor(x.numpy() * 2),
        lambda x: x + torch.from_numpy(np.ones(3, np.float32)),
        lambda x: sum(x for _ in range(transcripts.MAX_STEPS + 1)),
    ],
)
def test_what_cannot_be_replayed_still_gives_its_result(function):
    x = torch.randn(3)
    result, transcript = transcribe(lambda: function(x), [x])
    assert transcript is None
    assert torch.equal(result, function(x))
