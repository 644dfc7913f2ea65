import importlib.util
import os
import shlex
import subprocess
import sysconfig

import pybind11
import pytest
import torch
from hypothesis import settings

from stylegan_fast.cli import main
from stylegan_kernels import backends
from tests.support import ROOT

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read once, when Triton is imported

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STYLEGAN_FAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def command_line(monkeypatch, capsys):
    def run(line):
        """What the command printed, or its error message."""
        monkeypatch.setattr("sys.argv", ["stylegan-fast", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or capsys.readouterr().out

    return run


@pytest.fixture(scope="session")
def emulated_extension(tmp_path_factory):
    """csrc/ built for the host."""
    path = tmp_path_factory.mktemp("emulator") / "_C.so"
    includes = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    flags = ["-std=c++17", "-O1", "-march=native", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-shared", "-fPIC"]
    sources = [*(ROOT / "csrc").glob("*.cu"), *(ROOT / "csrc").glob("*.cpp")]
    subprocess.run(["g++", *flags, *includes, "-x", "c++", *sources, "-o", path], check=True)
    spec = importlib.util.spec_from_file_location("_C", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def with_extension(request, monkeypatch):
    """Makes the cuda backend usable on `KERNEL_DEVICE`."""
    if not torch.cuda.is_available():
        module = request.getfixturevalue("emulated_extension")
        monkeypatch.setattr(backends, "extension", lambda: module)
    elif backends.extension() is None:
        pytest.skip("the extension is not built")
