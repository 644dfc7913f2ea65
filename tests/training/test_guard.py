"""Training in float16, whose rounding a CPU emulates: how often a step waits, and what a flagged sample changes."""

import math
from unittest import mock

import pytest
import torch

from stylegan_fast.models import taped
from stylegan_fast.models.graphs import GraphCache
from stylegan_fast.training import trainer as trainer_module
from stylegan_fast.training.state import State, restore, tensors_of
from tests.support import StandInRecorder, relative_error
from tests.training.support import last_gradient, step, tiny_trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*float16 could not hold")


def half_trainer(precision="float16"):
    trainer = tiny_trainer(mixing=0.5, mirror=True, augment="color,translation,cutout")
    trainer.G.precision = trainer.D.precision = precision
    return trainer


def always_wary(trainer):
    """Each of its networks' calls reads its own flags."""
    trainer.guard.wary_until = dict.fromkeys("GD", math.inf)
    return trainer


@torch.no_grad()
def with_overflow(trainer, name):
    """About the same function, with a layer whose results float16 cannot hold."""
    if name == "G":
        trainer.G.synthesis.b16.conv1.weight.mul_(1e6)
    else:
        trainer.D.b16.conv0.weight.mul_(1e6)
        trainer.D.b16.conv1.weight.div_(1e6)
    return trainer


def assert_same(first, second):
    assert first.counters == second.counters
    assert first.counters.skipped == 0
    torch.testing.assert_close(tensors_of(first), tensors_of(second), rtol=0, atol=0)


@pytest.fixture
def waits(monkeypatch):
    """An entry for each time that the host reads a tensor. Adam keeps its own counts on the host."""
    reads = []

    def counted(method):
        def read(tensor, *arguments):
            reads.append(method)
            return method(tensor, *arguments)

        return read

    for name in ("item", "tolist", "nonzero", "__bool__", "__float__"):
        monkeypatch.setattr(torch.Tensor, name, counted(getattr(torch.Tensor, name)))
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)
    monkeypatch.setattr(trainer_module.Team, "mean", lambda self, numbers: numbers)
    return reads


@pytest.mark.parametrize(
    ("precision", "lod", "count"), [("float16", 0, 3), ("float16", 0.5, 4), ("float32", 0, 2), ("float32", 0.5, 2)]
)
def test_a_step_waits_once_for_each_update_and_for_the_fakes_that_a_graph_draws(waits, precision, lod, count):
    trainer = half_trainer(precision)
    waits.clear()
    step(trainer, lod)
    assert len(waits) == count


@pytest.mark.parametrize("lod", [0, 0.5])
@pytest.mark.parametrize("overflow", [None, "G", "D"])
def test_reading_the_flags_late_changes_no_bit(lod, overflow):
    trainers = half_trainer(), always_wary(half_trainer()), half_trainer("float32")
    late, wary, exact = [with_overflow(it, overflow) for it in trainers] if overflow else trainers
    assert step(late, lod)[0] == step(wary, lod)[0]
    assert_same(late, wary)
    assert {name for name, until in late.guard.wary_until.items() if until > 0} == set(
        {None: "", "G": "G", "D": "GD"}[overflow]
    )
    step(exact, lod)
    for name in "GD":
        assert relative_error(last_gradient(late, name), last_gradient(exact, name)) < 5e-2


@pytest.mark.parametrize("risk", [81.0, math.nan])
def test_one_flagged_samples_gradient_never_reaches_the_weights(monkeypatch, risk):
    """The wrong gradient is finite, so only its flag can give it away."""
    run_taped, flagged = taped.run_taped, []

    def spoiling(links, x, arithmetic, graphs):
        result, risks = run_taped(links, x, arithmetic, graphs)
        if not (arithmetic.guarded and len(result) == 4):
            return result, risks
        flagged.append(last := torch.arange(4) == 3)
        return result * (1 + 99 * last.view(4, 1, 1, 1)), risks.masked_fill(last, risk)

    clean = half_trainer()
    step(clean)
    monkeypatch.setattr("stylegan_fast.models.executor.run_taped", spoiling)
    step(spoilt := half_trainer())
    assert flagged
    for name in "GD":
        assert relative_error(last_gradient(spoilt, name), last_gradient(clean, name)) < 5e-2


def test_an_overflow_on_the_way_back_is_redone(monkeypatch):
    monkeypatch.setattr("stylegan_fast.models.backward.LARGEST_ENTRY", 1e9)
    late, wary = half_trainer(), always_wary(half_trainer())
    assert step(late)[0] == step(wary)[0]
    assert_same(late, wary)
    assert min(late.guard.wary_until.values()) > 0


def test_a_model_that_float16_cannot_hold_is_seldom_run_twice_and_resumes_exactly(monkeypatch):
    monkeypatch.setattr("stylegan_fast.training.guard.WARY_STEPS", 2)
    unbroken, resumed, tries = with_overflow(half_trainer(), "G"), half_trainer(), []
    unbroken.G.mapping.fc0.bias.register_hook(lambda _: tries.append(unbroken.counters.steps))
    step(unbroken)
    restore(resumed, State({}, vars(unbroken.counters), [], {}, tensors_of(unbroken)))
    for _ in range(3):
        assert step(unbroken)[0] == step(resumed)[0]
    assert_same(unbroken, resumed)
    assert tries == [0, 0, 1, 2, 3, 3]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_replayed_updates_are_the_plain_ones(device, monkeypatch):
    def trained():
        trainer = tiny_trainer(device, mixing=0.5, mirror=True, augment="color,cutout", r1_interval=2)
        losses = [step(trainer, lod)[0] for lod in (1, 1, 1, 0.5, *[0] * 8)]
        return trainer, losses

    if device == "cpu":
        monkeypatch.setattr(GraphCache, "recorder_type", StandInRecorder)
    replayed, losses = trained()
    monkeypatch.setattr(trainer_module, "MAX_REPLAYED_VALUES", 0)
    plain, plain_losses = trained()
    assert (len(replayed.guard.graphs), len(plain.guard.graphs)) == (4, 0)
    assert losses == [pytest.approx(found, rel=1e-5) for found in plain_losses]
    torch.testing.assert_close(replayed.G.mapping.w_avg, plain.G.mapping.w_avg)
    for name in "GD":
        assert relative_error(last_gradient(replayed, name), last_gradient(plain, name)) < 1e-4


def test_a_recording_that_runs_out_of_memory_leaves_no_gradient_behind(monkeypatch):
    class Failing(StandInRecorder):
        def record(self, function):
            with mock.patch.object(trainer_module, "scores_and_r1", side_effect=torch.OutOfMemoryError("mock")):
                return super().record(function)

    plain, failed = tiny_trainer(), tiny_trainer()
    wanted = [step(plain)[0] for _ in range(2)]
    monkeypatch.setattr(GraphCache, "recorder_type", Failing)
    with pytest.warns(UserWarning, match="further CUDA graphs"):
        assert [step(failed)[0] for _ in range(2)] == wanted
    assert relative_error(last_gradient(failed, "D"), last_gradient(plain, "D")) < 1e-6
