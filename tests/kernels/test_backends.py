import os
import subprocess
import sys
import warnings

import pytest
import torch

from stylegan_kernels import BackendError, backend_problems, backends, best_backend, seeded_noise, to_rgb, use_backend
from stylegan_kernels.noise import triton as noise_kernel
from tests.support import KERNEL_DEVICE


@pytest.fixture
def broken_compiler(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(backends, "_failures", {})
    monkeypatch.setattr(noise_kernel, "run", fail)


def noise(**options):
    return seeded_noise(torch.arange(2, device=KERNEL_DEVICE), 0, 4, 4, **options)


def test_a_broken_compiler_gives_one_warning_and_the_same_result(broken_compiler, monkeypatch):
    monkeypatch.setattr(backends, "best_backend", lambda device: "triton")  # as on a GPU
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert all(torch.equal(noise(), noise(backend="reference")) for _ in range(2))
    assert ["C compiler" in str(warning.message) for warning in caught] == [True]
    assert "C compiler" in backend_problems(KERNEL_DEVICE)["triton"]


def test_a_forced_backend_never_falls_back(broken_compiler):
    with use_backend("triton"), pytest.raises(RuntimeError, match="C compiler"):
        noise()
    with use_backend("cuda"), pytest.raises(BackendError, match="needs a CUDA device"):
        best_backend("meta")


def test_a_forced_kernel_refuses_to_drop_a_gradient():
    x = torch.ones(1, 2, 4, 4, device=KERNEL_DEVICE, requires_grad=True)
    with pytest.raises(BackendError, match="only the reference has gradients"):
        to_rgb(x, x.new_ones(3, 2, 1, 1), x.new_ones(3), backend="triton")


def test_an_unknown_name_says_where_it_came_from(monkeypatch):
    monkeypatch.setenv("STYLEGAN_FAST_BACKEND", "tritn")
    with pytest.raises(BackendError, match="STYLEGAN_FAST_BACKEND: unknown backend 'tritn'"):
        noise()


def test_sampling_needs_no_compiler_and_no_triton():
    script = (
        "import sys; sys.modules['triton'] = None; import torch, stylegan_fast as sf; G = sf.load_generator();"
        "print(bool(G(torch.randn(1, G.z_dim)).std() > 0.05), 'torch._dynamo' in sys.modules)"
    )
    environment = os.environ | {"PATH": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == [
        "True",
        "False",
    ]


def test_a_call_that_no_backend_can_make_turns_none_off(broken_compiler, monkeypatch):
    monkeypatch.setattr("stylegan_kernels.noise.reference.run", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        noise()
    assert backend_problems(KERNEL_DEVICE)["triton"] is None
