"""Real processes: one that is killed while another shares its folder, and two ranks."""

import json
import os
import subprocess
import sys

import pytest

import stylegan_fast as sf
from tests.sampling.test_ranks import run_two_ranks
from tests.support import ROOT
from tests.sweeping.support import METRICS, records, snapshot, values, write_run

STALLED = """
import sys, time
import stylegan_fast as sf
from tests.sweeping.support import METRICS

def stall(name, result):
    if "000001" in name:
        print("stalled", flush=True)
        time.sleep(100)

sf.sweep(sys.argv[1], METRICS, outdir=sys.argv[2], on_result=stall)
"""
RANK = """
import contextlib, json, os, sys
import stylegan_fast as sf
from stylegan_fast.ranks import torchrun_ranks
from stylegan_fast.sweeping import running
from tests.sweeping.support import METRICS, Brightness, values

running._publish = lambda found, folder: folder.write(f"by-{ranks.rank}", b"")
run, out = sys.argv[1:]
with torchrun_ranks() as ranks:
    for spread, name in (("checkpoints",) * 2, ("samples",) * 2, ("auto",) * 2, ("auto", "samples")):
        drawn = []
        bars = lambda _: contextlib.nullcontext(lambda done, total: drawn.append(total * (done == 0)))
        found = sf.sweep(run, METRICS, outdir=f"{out}/{name}", ranks=ranks, spread=spread, progress=bars)
        print(json.dumps([[*values(found).values()], found.measured, [row.name for row in found.failed], sum(drawn)]))
    for own in (dict(outdir=out, seed=ranks.rank), dict(outdir=f"{out}/{ranks.rank}"), dict(outdir=out, sample=1)):
        try:
            sf.sweep(run, METRICS, ranks=ranks, **own)
        except sf.InputError as error:
            print(json.dumps(str(error)), flush=True)
    die = lambda *_: os._exit(9) if ranks.rank == 1 else None
    sf.sweep(run, METRICS, outdir=f"{out}/died", ranks=ranks, spread="checkpoints", on_result=die)
"""


def test_two_sweeps_share_the_work_and_a_kill_loses_only_what_was_in_hand(run, out):
    env, order = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")])}, []
    with subprocess.Popen([sys.executable, "-c", STALLED, run, out], env=env, stdout=subprocess.PIPE) as other:

        def note(name, result):
            order.append((name[22], result.metric))
            if len(order) == 2:
                other.kill()

        try:
            assert other.stdout.readline() == b"stalled\n"
            with (out / "results.jsonl").open("a") as file:
                file.write('{"kind": "stylegan-fast sweep", "vers')
            found = sf.sweep(run, METRICS, outdir=out, on_result=note)
        finally:
            other.kill()
    assert order == [("2", "brightness"), ("2", "more"), ("1", "more")]
    assert len(records(out)) == 6
    assert values(found) == pytest.approx(values(sf.sweep(run, METRICS)), rel=1e-4)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The run, the output folder, and each rank's (reports, errors, exit status). Of five files, the second is bad."""
    run, out = write_run(tmp_path_factory.mktemp("run"), 5), tmp_path_factory.mktemp("out")
    snapshot(run, 1).write_text("<html>")
    ranks = run_two_ranks(RANK, run, out)
    return run, out, *(([*map(json.loads, output.splitlines())], *rest) for output, *rest in ranks)


def test_every_spread_gives_both_ranks_what_one_process_gets(job):
    run, out, *ranks = job
    alone = list(values(sf.sweep(run, METRICS)).values())
    for reports, errors, _ in ranks:
        assert len(reports) >= 4, errors
        for (found, measured, failed, _), new in zip(reports[:4], (8, 8, 8, 0), strict=True):
            assert (found, measured, failed) == (pytest.approx(alone, rel=1e-4), new, [snapshot(run, 1).name])
    assert [[report[3] for report in reports[:4]] for reports, *_ in ranks] == [[30, 20, 25, 0], [10, 20, 15, 0]]
    for spread in ("checkpoints", "samples", "auto"):
        assert len(records(out / spread)) == 10
        assert [path.name for path in (out / spread).glob("by-*")] == ["by-0"]


def test_ranks_that_disagree_all_stop(job):
    for reports, *_ in job[2:]:
        causes = ["the ranks differ in their metrics", "that all the ranks share", "called 'sample'"]
        assert all(cause in message for cause, message in zip(causes, reports[4:], strict=True))


def test_a_dead_rank_is_an_error_and_what_was_finished_is_kept(job):
    run, out, (_, errors, survivor), (*_, dead) = job
    assert (survivor, dead) == (1, 9)
    assert "rank 0 lost another rank" in errors
    assert sf.sweep(run, METRICS, outdir=out / "died").measured == 1
