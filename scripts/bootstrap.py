"""Makes the checkout's .venv, or brings it up to date: `bootstrap.py [dev]`. Returns at once if it is ready.

STYLEGAN_FAST_EXTRAS names extras to add, with commas.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STAMP = VENV / "stylegan-fast.stamp"
# Exists from the making of .venv until its first install ends. Only such a .venv is ever emptied.
UNFINISHED = ROOT / ".venv.unfinished"
LOCK = ROOT / ".venv.lock"


def fingerprint() -> str:
    """Of all that an editable install does not follow by itself."""
    nvcc = shutil.which(os.environ.get("CUDACXX") or "nvcc")
    digest = hashlib.sha256(repr((ROOT, nvcc, os.environ.get("STYLEGAN_FAST_EXTENSION"))).encode())
    for path in [ROOT / "pyproject.toml", ROOT / "setup.py", *sorted(ROOT.glob("csrc/*.*"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def installed_extras() -> set[str] | None:
    """None unless .venv is up to date."""
    made_from, *extras = (STAMP.read_text().split() if PYTHON.exists() and STAMP.exists() else None) or [""]
    return set(extras) if made_from == fingerprint() else None


def is_ready(extras: set[str]) -> bool:
    installed = installed_extras()
    return installed is not None and extras <= installed


def wanted_extras() -> set[str]:
    import tomllib  # only once Python's version is checked

    extras = {*sys.argv[1:], *os.environ.get("STYLEGAN_FAST_EXTRAS", "").lower().replace(",", " ").split()}
    known = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    if unknown := extras - known.keys():  # pip would only warn
        sys.exit(f"error: there is no extra {min(unknown)!r}; choose among {', '.join(known)}")
    return extras


def install(extras: set[str], lock: int) -> None:
    def run(*command: object) -> None:
        # The child shares the lock, so that a pip that outlives this process still keeps others out.
        if subprocess.run([str(part) for part in command], cwd=ROOT, stdout=sys.stderr, pass_fds=[lock]).returncode:
            sys.exit("error: the set-up failed, for the reason above; the same command will try again")

    print(f"Setting up {VENV}. The first time, this fetches PyTorch and takes minutes.", file=sys.stderr)
    names = sorted(extras | (installed_extras() or set()))
    stamp = " ".join([fingerprint(), *names])
    STAMP.unlink(missing_ok=True)
    if not VENV.exists():
        UNFINISHED.touch()
    if UNFINISHED.exists():  # pip may take a half-written package for a whole one
        run(sys.executable, "-m", "venv", "--clear", VENV)
    elif not PYTHON.exists():
        sys.exit(f"error: {VENV} has no working Python; remove it and run this again")
    run(PYTHON, "-m", "pip", "install", "--editable", f".[{','.join(names)}]" if names else ".")
    UNFINISHED.unlink(missing_ok=True)
    STAMP.write_text(stamp)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (any python3 may be running this)
        sys.exit(f"error: {sys.executable} is older than Python 3.11; name a newer one, as in PYTHON=python3.12")
    extras = wanted_extras()
    if is_ready(extras):
        return
    with LOCK.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another set-up of {VENV}.", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_ready(extras):
            install(extras, lock.fileno())


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
