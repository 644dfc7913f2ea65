"""Hopper's kernel, at sizes far under those for which it is chosen."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stylegan_kernels import RISK_LIMIT, BackendError, Deferred, LayerOptions, Weight, synthesis_layer
from stylegan_kernels.launching import is_hopper
from stylegan_kernels.layer import folding
from tests.kernels import test_secant
from tests.kernels.test_discriminator_ops import check_down
from tests.kernels.test_layer import ABSENT, OPTIONS, arguments, check, randn, textbook
from tests.support import KERNEL_DEVICE, relative_error

LAYERS = [(False, 16, 16), (False, 32, 32), (False, 96, 128), (False, 8, 64), (True, 32, 16), (True, 24, 16)]
FEW = settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(autouse=True)
def _always_folded(with_extension, monkeypatch):
    if KERNEL_DEVICE == "cuda" and not is_hopper(torch.device("cuda")):
        pytest.skip("needs Hopper")
    monkeypatch.setattr(folding, "is_hopper", lambda device: True)
    monkeypatch.setattr(folding, "_pays", lambda *_: True)
    monkeypatch.setattr("stylegan_kernels.layer.thin.run", None)
    monkeypatch.setattr("stylegan_kernels.layer.folded.multiprocessors", lambda device: 1)  # many tiles a block


@pytest.mark.parametrize(("upsample", "inputs", "outputs"), LAYERS)
@FEW
@given(OPTIONS, st.booleans(), st.booleans(), ABSENT, st.sampled_from([(5, 4), (1, 8), (3, 12)]))
def test_any_options(upsample, inputs, outputs, options, norm, shared, absent, size):
    torch.manual_seed(0)
    options = options._replace(upsample=upsample)
    check(arguments(inputs, outputs, *size, options, torch.float16, 2, absent, norm, shared), "cuda")


@pytest.mark.parametrize(
    ("upsample", "inputs", "outputs", "height", "width"),
    [(False, 16, 16, 33, 68), (False, 64, 192, 16, 32), (True, 32, 16, 17, 32), (True, 64, 32, 16, 17)],
)
def test_tiles_meet_without_seams(upsample, inputs, outputs, height, width):
    given = arguments(inputs, outputs, height, width, LayerOptions(upsample, True, True), torch.float16, batch=1)
    assert (check(given, "cuda").activation() - textbook(**given)).abs().max() < 0.02


@pytest.mark.parametrize(("upsample", "inputs", "outputs"), LAYERS[::2])
@FEW
@given(OPTIONS, st.booleans(), ABSENT, test_secant.STEPS)
def test_pairs(upsample, inputs, outputs, options, norm, absent, step):
    torch.manual_seed(0)
    options, width = options._replace(upsample=upsample), 36 if inputs == 16 else 9
    given = arguments(inputs, outputs, 5, width, options, torch.float16, 2, absent, norm)
    test_secant.check(given, step, "cuda", 1e-3 if options.slope == 1 else None)


def test_split_products():
    given = arguments(32, 64, 17, 9, LayerOptions(), torch.float32)
    check(given, "cuda", split=True)
    test_secant.check(given, 1e-4, "cuda", split=True)


@pytest.mark.parametrize("blur", [False, True])
@pytest.mark.parametrize(("inputs", "outputs", "height", "width"), [(16, 32, 34, 8), (32, 64, 4, 36), (8, 16, 6, 16)])
def test_downsampling(inputs, outputs, height, width, blur):
    check_down(Deferred(randn(2, inputs, height, width).half(), randn(2, 2, inputs)), outputs, "cuda", blur)


@pytest.mark.parametrize("upsample", [False, True])
def test_declared_layout_is_applied(upsample):
    given = arguments(32, 16, 4, 4, LayerOptions(upsample), torch.float16)
    stored, gain = given["weight"].stored.flip(2, 3).permute(2, 3, 1, 0).contiguous(), given["weight"].gain
    declared = synthesis_layer(**given | {"weight": Weight(stored, gain, (3, 2, 0, 1), True)}, backend="cuda")
    assert relative_error(declared.activation(), textbook(**given)) < 1e-3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about the overflow
def test_variance_survives_a_large_mean_and_an_overflow_is_flagged():
    given = arguments(32, 16, 6, 6, LayerOptions(True), torch.float16, 3, ["style"])
    given["noise"][1, 0, 2, 2] = given["noise"][2, 0, 0, 5] = 1e8
    assert (synthesis_layer(**given, backend="cuda").risk() <= RISK_LIMIT).tolist() == [True, False, False]
    result = synthesis_layer(**given | {"bias": torch.full_like(given["bias"].stored, 2000)}, backend="cuda")
    deviation = result.raw[0].double().std((1, 2), correction=0)
    torch.testing.assert_close(result.affine[0, 0].double(), 1 / deviation, rtol=1e-4, atol=0)


def test_a_wide_layer_is_not_folded_along_its_rows():
    with pytest.raises(BackendError, match="no kernel for these widths"):
        synthesis_layer(**arguments(200, 512, 4, 4, LayerOptions(), torch.float16), backend="cuda")
