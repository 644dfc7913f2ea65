import json

import pytest

import stylegan_fast as sf
from tests.metrics.support import worst_error
from tests.metrics.test_conventions import Plain
from tests.sampling.test_ranks import run_two_ranks
from tests.support import tiny_generator

RANK = """
import json, os, torch
import stylegan_fast as sf
from stylegan_fast.ranks import torchrun_ranks
from tests.metrics.support import narrow_lpips
from tests.metrics.test_conventions import Plain
from tests.support import tiny_generator

def measure(G, samples=11, **options):
    return sf.evaluate(G, "ppl2_wend", samples=samples, lpips=narrow_lpips(), **options)

torch.manual_seed(0)
G, foreign = tiny_generator(), Plain()
with torchrun_ranks() as ranks:
    torch.manual_seed(ranks.rank)
    if ranks.rank == 0:
        measure(G)  # alone: this would hang or pair up wrongly if it exchanged anything
    for model, samples in ((G, 11), (foreign, 11), (G, 3)):
        shares = []
        result = measure(model, samples, ranks=ranks, batch_size=2 + ranks.rank, progress=lambda *p: shares.append(p))
        print(json.dumps([result.values.tolist(), shares[-1]]), flush=True)
    broken = tiny_generator()
    broken.mapping.fc0.bias += torch.nan if ranks.rank == 1 else 0
    try:
        measure(broken, ranks=ranks)
    except sf.InputError as error:
        print(json.dumps(str(error)), flush=True)
    measure(G, ranks=ranks, progress=lambda *_: os._exit(9) if ranks.rank == 1 else None)
"""


@pytest.fixture(scope="module")
def job():
    """Each rank's (reports, errors, exit status)."""
    return [([*map(json.loads, output.splitlines())], *rest) for output, *rest in run_two_ranks(RANK)]


def test_two_ranks_share_the_work_and_both_get_what_one_would(job, lpips):
    G, foreign, ((first, *_), (second, *_)) = tiny_generator(), Plain(), job
    for at, (model, samples) in enumerate([(G, 11), (foreign, 11), (G, 3)]):
        assert first[at][0] == second[at][0]
        assert worst_error(first[at][0], sf.evaluate(model, "ppl2_wend", samples=samples, lpips=lpips).values) < 1e-3
    assert [[share for _, share in rank[:3]] for rank in (first, second)] == [
        [[4, 4], [4, 4], [0, 0]],
        [[7, 7], [7, 7], [3, 3]],
    ]


def test_one_ranks_bad_pair_is_an_error_on_both(job):
    assert all("pair 4 is not finite" in reports[3] for reports, *_ in job)


def test_a_dead_rank_is_an_error(job):
    (_, errors, survivor), (*_, dead) = job
    assert (survivor, dead) == (1, 9)
    assert "rank 0 lost another rank" in errors
