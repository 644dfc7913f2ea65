"""Two real processes, joined over gloo."""

import json

import pytest
import torch

from stylegan_fast.training.state import STATE_NAME, read_state
from tests.sampling.test_ranks import run_two_ranks

RANK = """
import contextlib, hashlib, json, os, signal, sys, torch
import stylegan_fast as sf
from stylegan_fast.models.guard import left_to_caller
from stylegan_fast.ranks import torchrun_ranks
from stylegan_fast.training import reports
from stylegan_fast.training.state import tensors_of
from stylegan_fast.training.team import team_of
from stylegan_fast.training.trainer import Trainer
from stylegan_fast.devices import resolve_device
from tests.training.support import EVERYTHING, SMALL, pictures

os.environ["LOCAL_RANK"] = os.environ["RANK"]
torch.distributed.distributed_c10d._unpickler = None  # what would load another rank's pickle
reports.save_losses, step, device = lambda *_: None, Trainer.step, resolve_device(sys.argv[2])

def watched(self, batch, moment):
    if self.counters.steps == 12 and ranks.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if self.counters.steps == 6 and ranks.rank == 1:
        signal.raise_signal(signal.SIGTERM)
    found = step(self, batch, moment)
    digest = hashlib.sha256(b"".join(t.numpy().tobytes() for t in tensors_of(self).values())).hexdigest()
    print(json.dumps([digest, self.counters.skipped, found, int(batch.images.sum())]), flush=True)
    return found

def flagged(self, *arguments, gradients=Trainer._generator_gradients):
    found, nan = gradients(self, *arguments), torch.full((1,), torch.nan, device=device)
    if self.counters.steps == 4 and ranks.rank == 1 and left_to_caller(nan):  # it alone redoes this, and none skips
        self.G.mapping.fc0.bias.grad += nan
    return found

def spoilt(self, *arguments, gradients=Trainer._discriminator_gradients):
    found = gradients(self, *arguments)
    if self.counters.steps == 2 and ranks.rank == 1:
        self.D.b4.out.bias.grad += torch.nan
    return found

Trainer.step, Trainer._generator_gradients, Trainer._discriminator_gradients = watched, flagged, spoilt
with torchrun_ranks() as ranks:
    with team_of(ranks, device) as team:
        values = torch.arange(6.0, device=device).reshape(2, 3).T * (1 + 2 * ranks.rank)
        team.average([values])
        print(values.tolist(), flush=True)
    for kimg in (1, 3, 3):
        options = SMALL | EVERYTHING | {"device": device, "kimg": kimg, "ranks": ranks}
        with contextlib.suppress(KeyboardInterrupt, SystemExit):  # both stop after one's signal, and no step is redone
            sf.train(pictures(), f"{sys.argv[1]}/{ranks.rank}", **options)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_ranks_keep_equal_weights_skip_alike_and_notice_a_death(tmp_path, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs a GPU for each rank")
    results = run_two_ranks(RANK, str(tmp_path), device)
    (average, *first), (_, *second) = ([*map(json.loads, output.splitlines())] for output, *_ in results)
    assert average == [[0, 6], [2, 8], [4, 10]]
    assert [report[:3] for report in first] == [report[:3] for report in second]
    assert len({digest for digest, *_ in first}) == 12
    assert "saved at 1.4 kimg" in results[0][1]
    assert [report[1] for report in first] == [0, 0] + [1] * 10
    assert [report[3] for report in first] != [report[3] for report in second]

    (_, errors, status), (*_, killed) = results
    assert (status, killed) == (1, -9)
    assert "rank 0 lost another rank" in errors
    assert read_state(tmp_path / "0" / STATE_NAME).counters["images"] == 2000
    assert not (tmp_path / "1").exists()
