"""A whole optimisation step under one guard."""

import copy

import pytest
import torch

from stylegan_fast.models.graphs import GraphCache
from stylegan_fast.models.replay import ReplayedStep
from tests.support import KERNEL_DEVICE, StandInRecorder, relative_error, tiny_generator


def descent(G):
    def step(ws, targets):
        ws = ws.detach().requires_grad_()
        losses = (G.synthesis(ws, noise_mode="const") - targets).square().mean((1, 2, 3))
        return torch.autograd.grad(losses.sum(), ws)[0], losses[:, None]

    return ReplayedStep(step, [G])


@pytest.fixture
def G(monkeypatch):
    if KERNEL_DEVICE == "cpu":
        monkeypatch.setattr(GraphCache, "recorder_type", StandInRecorder)
    G = tiny_generator(slope=1.0).to(KERNEL_DEVICE)
    G.precision = "float16"
    return G


def check(step, G, ws):
    ws, targets = ws.to(KERNEL_DEVICE), torch.randn(len(ws), 3, 16, 16, device=KERNEL_DEVICE)
    results, truths = step(ws, targets), descent(copy.deepcopy(G).double())(ws.double(), targets.double())
    assert all(relative_error(*pair) < 1e-2 for pair in zip(results, truths, strict=True))
    return results[0]


def test_one_graph_serves_every_step_and_leaves_earlier_results_alone(G):
    step = descent(G)
    results = [(found := check(step, G, torch.randn(2, 6, 8)), found.clone()) for _ in range(4)]
    assert all(torch.equal(*pair) for pair in results)
    assert (len(step.graphs), len(G.synthesis.executor.graphs)) == (1, 0)


@pytest.mark.filterwarnings("ignore:.*could not hold most")
def test_a_sample_that_overflows_is_redone_alone(G):
    step, ws = descent(G), torch.randn(3, 6, 8)
    for _ in range(2):
        check(step, G, ws)
    ws[1, 4] *= 1e6
    check(step, G, ws)
    assert G.synthesis.executor.redone == 1
