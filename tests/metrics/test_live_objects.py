"""Generators, classifiers and images that their owner wraps or changes."""

import numpy as np
import pytest
import torch
from torch import nn

import stylegan_fast as sf
from stylegan_fast.checkpoints.download import CACHE_VARIABLE
from tests.metrics.features import tiny_dinov2
from tests.metrics.support import narrow_lpips
from tests.support import random_discriminator, tiny_generator
from tests.sweeping.support import Brightness

pytestmark = pytest.mark.filterwarnings("ignore:stylegan-fast.(?! not using)")  # few samples


def test_compiling_leaves_the_radius_of_paths_in_z():
    G, options = tiny_generator(normalize_latents=False), {"samples": 4, "crop": False, "lpips": narrow_lpips()}
    plain, compiled = (sf.evaluate(one, "ppl_zend", **options).value for one in (G, torch.compile(G, backend="eager")))
    assert compiled == pytest.approx(plain, rel=0.05)


def test_images_that_change_while_they_are_measured_stay_out_of_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    real = np.random.RandomState(0).randint(0, 256, (8, 16, 16, 3), np.uint8)
    evaluator = sf.metrics.Evaluator("fd_dinov2", data=real, dinov2=tiny_dinov2(), input_size=28, samples=8)
    evaluator.settings("fd_dinov2")
    real //= 4
    (failure,) = evaluator.measure(tiny_generator())
    assert "changed while" in str(failure.error)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_an_adapter_s_dropout_is_off():
    G = tiny_generator()
    plain = sf.evaluate(G, Brightness()).value
    G.mapping.fc1 = nn.Sequential(G.mapping.fc1, nn.Dropout())
    assert sf.evaluate(G.train(), Brightness()).value == pytest.approx(plain, abs=0.01)
    assert G.mapping.fc1.training


@pytest.mark.parametrize("wrap", [lambda D: D, nn.Sequential])
def test_a_sweep_reuses_no_result_of_a_hooked_classifier(tmp_path, wrap):
    sf.save_generator(tiny_generator(), path := tmp_path / "G.safetensors")
    D = random_discriminator(widths=(8, 8, 4), mbstd_features=0)

    def measured():
        options = {"samples": 400, "classifiers": {"a": wrap(D)}, "outdir": tmp_path / "out", "device": "cpu"}
        return sf.sweep(path, "ls_z", **options).measured

    assert [measured(), measured()] == [1, 0]
    D.b8.register_forward_hook(lambda module, inputs, output: -output)
    assert measured() == 1
