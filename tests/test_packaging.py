"""The wheel, the optional extension and the set-up scripts. Real nvcc builds are CI's own install."""

import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile

import pytest
from PIL import Image

from stylegan_fast.extras import EXTRAS
from tests.support import ROOT

SOURCES = ("stylegan_fast", "kernels", "csrc", "scripts", "setup.py", "pyproject.toml", "MANIFEST.in", "LICENSE")
WORKING_NVCC = 'for last; do :; done; echo "$@" > "$last"'
FAILING_NVCC = 'for last; do :; done; echo half > "$last"; echo unsupported GNU version >&2; exit 1'


def copy_checkout(folder):
    folder.mkdir()
    for name in (*SOURCES, "README.md"):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path / "a checkout")


def program(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def run(*command, cwd, **variables):
    unset = ("PYTHONPATH", "STYLEGAN_FAST_EXTENSION", "TRITON_INTERPRET")
    environment = {name: value for name, value in os.environ.items() if name not in unset} | variables
    return subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)


def build(folder, kind, nvcc=None, mode="auto"):
    compiler = program(folder.parent / "nvcc", nvcc) if nvcc else "no-such-nvcc"
    code = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    return run(sys.executable, "-c", code, cwd=folder, CUDACXX=compiler, STYLEGAN_FAST_EXTENSION=mode)


def extensions_in(folder):
    (path,) = folder.glob("dist/*.whl")
    with zipfile.ZipFile(path) as wheel:
        return [wheel.read(name).decode() for name in wheel.namelist() if name.startswith("stylegan_kernels/_C.c")]


def test_wheel_from_the_sdist_is_whole_and_samples_with_no_compiler(checkout, tmp_path):
    assert build(checkout, "sdist").returncode == 0
    with tarfile.open(next(checkout.glob("dist/*.tar.gz"))) as sdist:
        sdist.extractall(tmp_path / "sdist", filter="data")
    (source,) = (tmp_path / "sdist").iterdir()
    assert {path.name for path in source.glob("csrc/*")} == {path.name for path in checkout.glob("csrc/*")}

    assert build(source, "wheel").returncode == 0
    site = tmp_path / "site"
    with zipfile.ZipFile(next(source.glob("dist/*-py3-none-any.whl"))) as wheel:
        wheel.extractall(site)
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    packages = (checkout / "stylegan_fast", checkout / "kernels" / "stylegan_kernels")
    assert shipped == {str(p.relative_to(top.parent)) for top in packages for p in top.rglob("*") if p.is_file()}

    job = ("-m", "stylegan_fast", "sample", "--seeds", "0-3", "--format", "grid", "--outdir", "out")
    result = run(sys.executable, *job, cwd=tmp_path, PYTHONPATH=str(site), PATH="")
    assert result.returncode == 0, result.stderr
    with Image.open(tmp_path / "out" / "grid.png") as grid:
        assert grid.size == (128, 128)
        assert all(low < high for low, high in grid.getextrema())


def test_extension_is_built_for_three_generations_and_dropped_when_a_rebuild_fails(checkout):
    assert build(checkout, "wheel", WORKING_NVCC).returncode == 0
    (arguments,) = extensions_in(checkout)
    for wanted in (
        "code=sm_80",
        "code=sm_86",
        "code=sm_90a",
        "code=compute_90",
        "-cudart=static",
        ".cu ",
        "bindings.cpp",
    ):
        assert wanted in arguments

    result = build(checkout, "wheel", FAILING_NVCC)
    assert result.returncode == 0
    assert "could not build the CUDA kernels" in result.stderr
    assert extensions_in(checkout) == []


def test_extension_can_be_skipped(checkout):
    assert build(checkout, "wheel", WORKING_NVCC, "skip").returncode == 0
    assert extensions_in(checkout) == []


@pytest.mark.parametrize(
    ("nvcc", "mode", "message"),
    [
        (None, "require", "no-such-nvcc could not build"),
        (FAILING_NVCC, "require", "unsupported GNU version"),
        (WORKING_NVCC, "yes", "choose auto, require or skip"),
    ],
    ids=["absent", "failing", "unknown mode"],
)
def test_build_fails_when_asked_to(checkout, nvcc, mode, message):
    result = build(checkout, "wheel", nvcc, mode)
    assert result.returncode != 0
    assert message in result.stderr


# `python -m venv` finds this first. Its Python logs each call, and its pip does whatever $PIP says.
FAKE_VENV = r"""
import pathlib, shutil, sys
python = pathlib.Path(sys.argv[-1], "bin", "python")
if "--clear" in sys.argv:
    shutil.rmtree(sys.argv[-1], ignore_errors=True)
python.parent.mkdir(parents=True)
python.write_text('#!/bin/sh\necho "$*" >> "$LOG"\nif [ "$2" = pip ]; then eval "$PIP"; fi\n')
python.chmod(0o755)
"""


@pytest.fixture
def script(checkout, tmp_path):
    """Runs one of scripts/ from another folder. Returns its status, and what it asked the venv's Python to run."""
    (checkout / "venv.py").write_text(FAKE_VENV)
    log = tmp_path / "log"

    def call(name, *arguments, pip="true", **variables):
        log.write_text("")
        command = (checkout / "scripts" / name, *arguments)
        status = run(*command, cwd=tmp_path, PYTHON=sys.executable, LOG=str(log), PIP=pip, **variables).returncode
        return status, [line.partition("-m ")[2].split()[0] for line in log.read_text().splitlines()]

    return call


def test_scripts_install_only_when_something_changed(script, checkout):
    assert script("run", "info") == (0, ["pip", "stylegan_fast"])
    assert script("run", "info") == (0, ["stylegan_fast"])
    assert script("test") == (0, ["pip", "pytest"])
    assert script("run", "info") == (0, ["stylegan_fast"])
    (checkout / "csrc" / "new.cuh").write_text("// new")
    assert script("benchmark") == (0, ["pip", "benchmarks"])


def test_extras_are_installed_once_and_stay(script, tmp_path):
    assert script("run", STYLEGAN_FAST_EXTRAS="video") == (0, ["pip", "stylegan_fast"])
    assert script("run", STYLEGAN_FAST_EXTRAS="DINOv2, video,") == (0, ["pip", "stylegan_fast"])
    assert "--editable .[dinov2,video]" in (tmp_path / "log").read_text()
    assert script("run") == script("run", STYLEGAN_FAST_EXTRAS="dinov2") == (0, ["stylegan_fast"])
    assert script("run", STYLEGAN_FAST_EXTRAS="vidoe") == (1, [])


def test_every_extra_is_documented_and_tested_with_its_own_bounds():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    dev = set(extras.pop("dev"))
    for name, requirements in extras.items():
        assert dev.issuperset(requirements)
        assert f"| `{name}` |" in (ROOT / "docs/install.md").read_text()


@pytest.mark.parametrize("ending", ["exit 1", "kill -9 $PPID"])
def test_interrupted_set_up_starts_afresh(script, checkout, ending):
    status, calls = script("run", pip=f"touch .venv/half-written; {ending}")
    assert status != 0
    assert calls == ["pip"]
    assert script("run") == (0, ["pip", "stylegan_fast"])
    assert not (checkout / ".venv" / "half-written").exists()


def test_a_venv_made_by_hand_is_never_emptied(script, checkout):
    run(sys.executable, "venv.py", ".venv", cwd=checkout)
    (checkout / ".venv" / "mine").touch()
    assert script("run", pip="exit 1")[0] != 0
    assert script("run") == (0, ["pip", "stylegan_fast"])
    assert (checkout / ".venv" / "mine").exists()


def test_errors_name_the_packages_of_each_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {name: packages for name, packages in extras.items() if name != "dev"} == EXTRAS
