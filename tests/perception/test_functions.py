"""A function's fingerprint follows all that it refers to, even what no fixed image reveals."""

import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import stylegan_fast as sf
from stylegan_fast.perception.functions import ONE_OFF, function_fingerprint, probe_images
from tests.perception.test_segmenters import pictures
from tests.support import tiny_generator

PRELUDE = "import collections, dataclasses, enum, functools, re, types, numpy as np, torch\n"


def fingerprint(text):
    exec(PRELUDE + text, namespace := {"__name__": "__main__"})  # as a notebook's cell, with no source file
    return function_fingerprint(namespace["f"], lambda: torch.zeros(1))


@pytest.mark.parametrize(
    "text",
    [
        "def g(x): return x > @\ndef f(x): return [g(y) for y in x] or f(x)",
        "K = ([{'a': {@}}], re.compile('a'))\ndef f(x): return K",
        "K = torch.tensor([@], dtype=torch.bfloat16)\ndef f(x, *, k=K): return torch.sigmoid(k)",
        "K = np.full(9999, 0); K[5000] = @\nf = functools.partial(np.add, K)",
        "@@torch.no_grad()\n@@functools.cache\ndef g(): return @\nf = (lambda h: lambda x: h())(g)",
        "m = types.ModuleType('mine'); m.g = lambda: @\ndef f(x): return m.g()",
        "@@dataclasses.dataclass\nclass A:\n k: int = 0\n @@property\n def p(s): return @\n def f(s): s.p\nf = A().f",
        "class A(enum.Enum): B = @\nP = collections.namedtuple('P', 'a')(A.B)\ndef f(x): return P",
        "class A(torch.nn.Conv2d):\n def forward(s, x): return x * @\nf = torch.nn.Sequential(A(1, 1, 1).apply("
        "lambda m: [p.data.zero_() for p in m.parameters()]))",
    ],
)
def test_an_edit_anywhere_changes_it_and_nothing_else_does(text):
    first, again, edited = (fingerprint(text.replace("@@", "\0").replace("@", k).replace("\0", "@")) for k in "112")
    assert first == again != edited


def test_a_file_that_it_names_counts(tmp_path):
    found = set()
    for value in (1, 1, 2):
        np.save(tmp_path / "k.npy", value)
        found.add(fingerprint(f"def f(x): return np.load({str(tmp_path / 'k.npy')!r})"))
    assert len(found) == 2


@pytest.mark.parametrize(
    "text", ["K = (k for k in 'a')\nf = lambda x: K", "f = lambda x: eval(x)", "def f(): import mine"]
)
def test_what_cannot_be_followed_is_never_known_again(text):
    assert ONE_OFF.fullmatch(first := fingerprint(text))
    assert fingerprint(text) != first


def test_the_probes_survive_a_blur():
    blurred = F.avg_pool2d(probe_images(64).permute(0, 3, 1, 2).float(), 9, 1)
    assert (blurred > 230).all(1).any()
    assert (blurred < 25).all(1).any()


def test_a_sweep_reuses_a_result_only_while_it_is_true(tmp_path):
    sf.save_generator(tiny_generator(), path := tmp_path / "G.safetensors")
    held = [0.0]
    segmenter = sf.metrics.Segmenter(lambda images: images[:, 0] > held[0], 2, size=16, device="cpu")

    def sweep(folder="out"):
        options = {"data": pictures(8), "segmenter": segmenter, "samples": 8, "device": "cpu"}
        found = sf.sweep(path, "fsd", outdir=folder and tmp_path / folder, **options)
        assert not found.caution
        return found.measured, found.rows[0].results["fsd"].value

    _, before = sweep()
    assert sweep() == (0, before)
    held[0] = 0.5
    assert sweep() == sweep(None) != (1, before)
    held.append(threading.Lock())
    with pytest.warns(UserWarning, match="cannot be hashed"):
        assert [sweep()[0], sweep()[0]] == [1, 1]
