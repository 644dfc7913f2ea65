"""Graph replay. Without a GPU a stand-in recorder, which like a graph refills fixed outputs, tests the cache."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from stylegan_fast.models import rehearsal
from stylegan_fast.models.graphs import IDLE_CALLS, MAX_GRAPHS, GraphCache
from stylegan_kernels import use_backend
from tests.support import KERNEL_DEVICE, StandInRecorder, relative_error, tiny_generator


@pytest.fixture
def G(monkeypatch):
    if KERNEL_DEVICE == "cpu":
        monkeypatch.setattr(GraphCache, "recorder_type", StandInRecorder)
    return tiny_generator(widths=(32, 32, 32, 16)).to(KERNEL_DEVICE)


def check(G, batch=2, **options):
    z = torch.randn(batch, 8)
    images = G(z, **options)
    assert relative_error(images, copy.deepcopy(G).double()(z, **options)) < 3e-3
    return images


def test_replays_follow_their_inputs_and_leave_earlier_outputs_alone(G):
    results = [(images := check(G, noise_seeds=[call, 9]), images.clone()) for call in range(4)]
    assert len(G.synthesis.executor.graphs) == len(G.mapping.graphs) == 1
    assert all(torch.equal(*pair) for pair in results)


def test_other_settings_and_moved_weights_get_other_graphs(G):
    for _ in range(3):
        check(G, noise_mode="const")
        check(G, noise_mode="none")
    G.synthesis.b8.conv0.weight = torch.nn.Parameter(torch.randn_like(G.synthesis.b8.conv0.weight), False)
    for _ in range(3):
        check(G, noise_mode="const")
    assert len(G.synthesis.executor.graphs) == 3


def test_graphs_share_the_copies_of_their_inputs(G):
    for mode in ("const", "none") * 3:
        check(G, noise_mode=mode)
    first, second = G.synthesis.executor.graphs._graphs.values()
    assert first.inputs[1] is second.inputs[1] is not None


def test_models_whose_caches_share_memory_keep_their_own_results(G):
    other = tiny_generator(1, widths=(32, 32, 32, 16)).to(KERNEL_DEVICE)
    other.synthesis.executor.graphs = GraphCache(beside=G.synthesis.executor.graphs)
    for model in (G, other) * 3:
        check(model, noise_mode="const")
    (first,), (second,) = (model.synthesis.executor.graphs._graphs.values() for model in (G, other))
    assert first.inputs[1] is second.inputs[1] is not None


def test_the_cache_is_bounded_and_not_copied(G):
    for batch in range(1, MAX_GRAPHS + 3):
        for _ in range(2):
            G(torch.randn(batch, 8))
    assert len(G.synthesis.executor.graphs) == MAX_GRAPHS
    assert len(copy.deepcopy(G).synthesis.executor.graphs) == 0


def test_a_full_cache_records_again_only_when_a_graph_has_long_been_idle(G, monkeypatch):
    recorded, record = [], GraphCache.recorder_type.record
    monkeypatch.setattr(GraphCache.recorder_type, "record", lambda *given: recorded.append(1) or record(*given))
    for batch in [*range(1, MAX_GRAPHS + 3)] * 6:
        G.mapping(torch.randn(batch, 8))
    assert len(recorded) == MAX_GRAPHS
    for _ in range(IDLE_CALLS + 2):
        G.mapping(torch.randn(99, 8))
    assert len(recorded) == MAX_GRAPHS + 1


def test_a_failed_recording_still_gives_the_images(G, monkeypatch):
    def fail(recorder, function):
        raise torch.OutOfMemoryError("no room for a graph")

    monkeypatch.setattr(GraphCache.recorder_type, "record", fail)
    check(G, noise_mode="const")
    with pytest.warns(UserWarning, match="no room for a graph"):
        check(G, noise_mode="const")
    for _ in range(3):
        check(G, noise_mode="const")


def test_moving_a_model_frees_its_graphs(G):
    for _ in range(2):
        G.to(KERNEL_DEVICE)(torch.randn(2, 8))
    assert len(G.synthesis.executor.graphs) == len(G.mapping.graphs) == 1
    G.double()
    assert len(G.synthesis.executor.graphs) == len(G.mapping.graphs) == 0


def test_threads_never_record(G):
    with ThreadPoolExecutor(3) as pool:
        images = list(pool.map(lambda _: G(torch.randn(2, 8, device=KERNEL_DEVICE)), range(9)))
    assert torch.cat(images).isfinite().all()
    assert len(G.synthesis.executor.graphs) == 0


def test_a_graph_recorded_in_inference_mode_serves_outside_it(G):
    with torch.inference_mode():
        for _ in range(2):
            G(torch.randn(2, 8), noise_mode="const")
    assert not check(G, noise_mode="const").is_inference()


def test_a_first_call_is_rehearsed_once_and_still_right(monkeypatch):
    rehearsals, rehearse = [], rehearsal.rehearse
    monkeypatch.setattr(rehearsal, "_rehearsed", set())
    monkeypatch.setattr(rehearsal, "_compiles", lambda device: True)
    monkeypatch.setattr(rehearsal, "rehearse", lambda function: rehearsals.append(rehearse(function)))
    G, z = tiny_generator(widths=(4,)).to(KERNEL_DEVICE), torch.randn(1, 8)
    with use_backend("triton"):
        images = [G(z, noise_seeds=[0]) for _ in range(2)]
    assert len(rehearsals) == 1
    assert relative_error(images[0], G.double()(z, noise_seeds=[0])) < 3e-3


@pytest.mark.gpu
def test_side_stream(G):
    z = torch.randn(2, 8, device="cuda")
    expected, stream = G(z, noise_mode="const"), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        assert all(torch.equal(G(z, noise_mode="const"), expected) for _ in range(4))


@pytest.mark.gpu
def test_inside_a_callers_graph(G):
    z, graph = torch.randn(2, 8, device="cuda"), torch.cuda.CUDAGraph()
    G(z, noise_mode="const", force_fp32=True)
    with torch.cuda.graph(graph):
        images = G(z, noise_mode="const")
    z.normal_()
    graph.replay()
    assert relative_error(images, G(z, noise_mode="const")) < 3e-3


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one(G):
    z = torch.randn(2, 8)
    expected, other = G(z, noise_mode="const").cpu(), copy.deepcopy(G).to("cuda:1")
    assert all(relative_error(other(z, noise_mode="const"), expected) < 3e-3 for _ in range(3))
    assert torch.cuda.current_device() == 0
