"""Two real processes, joined over the loopback as `torchrun` would join them, but with nothing to kill a survivor."""

import os
import socket
import subprocess
import sys

import pytest

from stylegan_fast.sampling import write_samples
from tests.sampling.images import assert_same_images, read_images, sampled
from tests.support import ROOT, tiny_generator

FORMATS = ("png", "npy", "tar", "grid")
RANK = f"""
import os, sys
from stylegan_fast.sampling import torchrun_ranks, write_samples
from tests.support import tiny_generator

G, options = tiny_generator(), dict(seeds="0-15", shard_size=5, noise_mode="random")
with torchrun_ranks() as ranks:
    options |= dict(ranks=ranks, batch_size=3 + ranks.rank)
    for format in {FORMATS}:
        shares = []
        report = write_samples(G, sys.argv[1], format=format, progress=lambda *p: shares.append(p), **options)
        print(format, report.written, *(shares or [(0, 0)])[-1], flush=True)
    die = lambda *_: os._exit(9) if ranks.rank == 1 else None
    write_samples(G, sys.argv[1] + "/died", format="npy", progress=die, **options)
"""


def run_two_ranks(code, *arguments):
    """Each rank's (output, errors, exit status)."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    env |= {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")]), "OMP_NUM_THREADS": "1"}
    env |= {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen([sys.executable, "-c", code, *arguments], env=env | {"RANK": rank}, **pipes) for rank in "01"
    ]
    try:
        return [(*rank.communicate(timeout=120), rank.returncode) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    return folder, run_two_ranks(RANK, folder)


@pytest.mark.parametrize("format", FORMATS)
def test_two_ranks_write_what_one_would(job, format):
    assert_same_images(read_images(job[0], format), sampled(tiny_generator(), "0-15", noise_mode="random"))


def test_the_work_is_divided_and_counted(job):
    assert [output.splitlines() for output, *_ in job[1]] == [
        ["png 16 9 9", "npy 16 9 9", "tar 16 10 10", "grid 16 16 16"],
        ["png 16 7 7", "npy 16 7 7", "tar 16 6 6", "grid 16 0 0"],
    ]


def test_a_dead_rank_stops_the_other_and_one_process_can_finish_the_job(job):
    folder, ((_, errors, survivor), (*_, dead)) = job
    assert (survivor, dead) == (1, 9)
    assert "rank 0 lost another rank" in errors
    assert not (folder / "died/images.npy").exists()
    report = write_samples(tiny_generator(), folder / "died", "0-15", format="npy", noise_mode="random")
    assert (report.written, report.skipped) == (7, 9)
    assert_same_images(read_images(folder / "died", "npy"), read_images(folder, "npy"))


GOING_ON = """
import sys, pathlib
import stylegan_fast as sf
from stylegan_fast.sampling import torchrun_ranks, write_samples
from tests.support import tiny_generator
from tests.training.support import SMALL, pictures

def broken_log(*_):
    if ranks.rank == 0:
        raise BrokenPipeError("the log is gone")

G, root = tiny_generator(), pathlib.Path(sys.argv[1])
with torchrun_ranks() as ranks:
    for job in (
        lambda: write_samples(G, root / "taken", "0-15", format="npy", batch_size=2, ranks=ranks),
        lambda: sf.train(pictures(), root / "taken" / "images.npy", **SMALL | {"kimg": 1}, ranks=ranks),
        lambda: write_samples(G, root / "cut", "0-15", format="npy", batch_size=2, ranks=ranks, progress=broken_log),
        lambda: write_samples(G, root / "free", "0-15", format="npy", batch_size=2, ranks=ranks),
    ):
        try:
            print(job().written)
        except (sf.InputError, OSError) as error:
            print(error)
"""


def test_what_one_rank_refuses_all_refuse_and_later_jobs_are_whole(tmp_path):
    write_samples(tiny_generator(), tmp_path / "taken", "0-15", format="npy", truncation_psi=0.5)
    outputs, _, statuses = zip(*run_two_ranks(GOING_ON, tmp_path), strict=True)
    (*causes, written), second = map(str.splitlines, outputs)
    assert statuses == (0, 0)
    assert (len(causes), written) == (3, "16")
    assert not (tmp_path / "cut" / "images.npy").exists()
    assert second == [*(f"rank 0: {cause}" for cause in causes), written]
    assert_same_images(read_images(tmp_path / "free", "npy"), sampled(tiny_generator(), "0-15"))
