"""Builds the extension and runs the GPU tests if there is a GPU, then runs the benchmarks and saves their results."""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import RESULTS, ROOT

GPU_TESTS = "gpu or doctor or ((kernels or models) and not test_compilation)"  # these use a GPU when there is one


def python(*arguments: str, seconds: float | None = None, **variables: str) -> int:
    """Runs on the checkout, installed or not."""
    path = [str(ROOT), str(ROOT / "kernels"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path), "PYTHONUNBUFFERED": "1", **variables}
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=environment) as process:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            print("\nOut of time; raise --minutes.")
            process.send_signal(signal.SIGINT)  # pytest then reports what it has
            return process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog="Other options go to pytest.", allow_abbrev=False
    )
    parser.add_argument("--compiled", action="store_true", help="only cases with a torch.compile baseline, and it too")
    parser.add_argument("--no-tests", action="store_true", help="leave out the GPU tests")
    parser.add_argument("--minutes", type=float, help="start no case after this long (7; with --compiled, no limit)")
    parser.add_argument("--outdir", type=Path, default=RESULTS, help="where the results go")
    options, for_pytest = parser.parse_known_args()
    minutes = options.minutes or (float("inf") if options.compiled else 7)
    deadline = time.time() + 60 * minutes

    import torch

    gpu, failed = torch.cuda.is_available(), []
    if gpu and python("setup.py", "--quiet", "build_ext", "--inplace", STYLEGAN_FAST_EXTENSION="require"):
        failed.append("the extension's build")
    if gpu and not (options.compiled or options.no_tests):
        workers = ("--numprocesses=auto", "--maxprocesses=12", "--dist=worksteal")  # they mostly compile kernels
        share = 0.4 * 60 * minutes
        if python("-m", "pytest", "-q", "--tb=short", "-k", GPU_TESTS, *workers, seconds=share, OMP_NUM_THREADS="1"):
            failed.append("the GPU tests")

    options.outdir.mkdir(parents=True, exist_ok=True)
    output = options.outdir.resolve() / f"{'gpu' if gpu else 'cpu'}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    arguments = [f"--benchmark-json={output}", f"--deadline={deadline}", *["--compiled"] * options.compiled]
    if python("-m", "pytest", "benchmarks", "-q", "-rfs", "--tb=short", "--benchmark-quiet", *arguments, *for_pytest):
        failed.append("the benchmarks")
    if output.exists() and output.stat().st_size:
        python("-m", "benchmarks.report", "--print", str(output))
        print(f"Saved {output}")
    else:
        output.unlink(missing_ok=True)  # pytest-benchmark makes the file before it has anything to write
    if failed:
        sys.exit(f"error: {' and '.join(failed)} failed; see above")


if __name__ == "__main__":
    main()
