"""Generators that are not ours, or not wholly: each is measured by subtraction, and held to our own float64 truth."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

import stylegan_fast as sf
from stylegan_fast.metrics.conventions import described_options
from stylegan_fast.strict import strict_float32
from tests.compat.test_acceleration import MODELS
from tests.metrics.support import exact_distance, our_lengths, random_paths, true_lengths, worst_error
from tests.metrics.textbook import textbook_lengths
from tests.support import ROOT, tiny_generator

TOLERANCE = 3e-2  # float32's rounding, subtracted; a wrong call or a coarser type is off by far more


class Plain(nn.Module):
    """Draws fresh noise, and has a layer that differs in training."""

    def __init__(self, noise=torch.randn_like):
        super().__init__()
        self.noise = noise
        self.body = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, 3 * 16 * 24))

    def forward(self, z):
        x = self.body(z).view(-1, 3, 16, 24)
        return torch.tanh(x + self.noise(x))


class NvidiaSynthesis(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.num_ws = inner, inner.num_ws

    def forward(self, ws, **block_kwargs):
        images = self.inner(ws, block_kwargs["noise_mode"])
        return images if block_kwargs.get("force_fp32") else images.half().float()


class Nvidia(nn.Module):
    def __init__(self, G):
        super().__init__()
        self.z_dim, self.c_dim, self.mapping, self.synthesis = G.z_dim, G.c_dim, G.mapping, NvidiaSynthesis(G.synthesis)


class Genforce(nn.Module):
    def __init__(self, G):
        super().__init__()
        self.inner, self.z_space_dim, self.label_size, self.truncation = G, G.z_dim, G.c_dim, nn.Identity()
        self.truncation.num_layers, self.truncation.w_space_dim = G.num_ws, G.w_dim

    def mapping(self, z, label=None):
        return {"w": self.inner.mapping(z, label)[:, 0]}

    def synthesis(self, wp, lod=None, randomize_noise=False):
        return {"image": self.inner.synthesis(wp, "random" if randomize_noise else "const")}


def hooked(G, part):
    G.get_submodule(part).register_forward_hook(lambda module, inputs, output: 1.5 * output)
    return G


@pytest.mark.parametrize("part", ["synthesis.b8.conv0.affine", "mapping.fc0", "mapping", "synthesis"])
@pytest.mark.parametrize("space", "wz")
def test_hooks_take_part_and_float16_does_not(part, space):
    G, paths = hooked(tiny_generator(), part), random_paths()
    G.precision = "float16"
    assert worst_error(our_lengths(G, *paths, space=space), true_lengths(G, *paths, space=space)) < TOLERANCE
    assert G.precision == "float16"


@pytest.mark.parametrize(
    "wrap", [Nvidia, Genforce, lambda G: nn.DataParallel(Nvidia(G)).cpu(), lambda G: AveragedModel(G.train())]
)
@pytest.mark.parametrize("c_dim", [0, 3])
def test_mapping_and_synthesis(wrap, c_dim, lpips):
    G, paths, options = tiny_generator(c_dim=c_dim), random_paths(), {"noise_mode": "const", "c": torch.eye(3, c_dim)}
    G.precision, mean = "float16", G.mapping.w_avg.clone()
    model = wrap(G).train()
    assert worst_error(our_lengths(model, *paths, **options), true_lengths(G, *paths, **options)) < TOLERANCE
    stored, fresh = (sf.evaluate(model, "ppl2_wend", samples=4, noise_mode=m, lpips=lpips) for m in ("const", "random"))
    assert 0.01 < worst_error(fresh.values, stored.values) < 10
    assert (fresh.settings["estimator"], fresh.settings["precision"]) == ("textbook", "float32")
    assert torch.equal(G.mapping.w_avg, mean)
    assert G.mapping.training


@pytest.mark.filterwarnings("error:stylegan-fast")
@pytest.mark.parametrize("project", MODELS)
def test_accelerated_models_score_as_their_originals(project, lpips):
    model = MODELS[project][0]()
    if project in ("genforce", "interfacegan"):  # what the real ones have and the stand-ins lack
        vars(model.truncation).update(num_layers=12, w_space_dim=len(model.truncation.w_avg))
    fast = sf.accelerate(model, "float16")
    theirs, ours = (sf.evaluate(G, "ppl2_wend", samples=2, lpips=lpips) for G in (model, fast))
    assert worst_error(ours.values, theirs.values) < TOLERANCE


def test_rosinalitys_generator_is_measured_at_the_size_it_was_trained_to(lpips):
    model = MODELS["rosinality"][0]()

    def size(**options):
        return sf.evaluate(model, "ppl2_wend", samples=2, lpips=lpips, **options).settings["image_size"]

    for step, block in enumerate(model.generator.progression.children()):
        block.noise1.weight_orig.data.fill_(step <= 3)
    assert (size(), size(synthesis_options={"step": 2})) == ([32, 32], [16, 16])


@pytest.mark.parametrize("space", "wz")
@pytest.mark.parametrize("kind", ["module", "function", "float64", "float16", "DCGAN"])
def test_a_generator_in_one_piece(kind, space):
    model, paths = Plain(torch.zeros_like).half().float().eval(), random_paths()
    if kind == "DCGAN":
        model = nn.Sequential(nn.ConvTranspose2d(8, 3, 16), nn.Tanh())
    exact = copy.deepcopy(model).double()
    shaped = (lambda z: z[:, :, None, None]) if kind == "DCGAN" else (lambda z: z)
    truth = textbook_lengths(lambda z: z, lambda z: exact(shaped(z)), exact_distance(), *paths, space).detach()
    given = {"function": lambda z: model(z), "float64": exact, "float16": copy.deepcopy(model).half()}.get(kind, model)
    with torch.autocast("cpu"):
        lengths = our_lengths(given, *paths, space=space)
        assert torch.is_autocast_enabled("cpu")
    assert worst_error(lengths, truth) < TOLERANCE


def test_fresh_noise_is_shared_within_a_pair_whatever_the_batch_size(lpips):
    model = Plain()
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    a, b = (sf.evaluate(model, "ppl2_wend", samples=10, batch_size=size, lpips=lpips).values for size in (1, 7))
    assert np.array_equal(a, b)
    assert torch.equal(torch.get_rng_state(), random)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    model.noise = torch.zeros_like
    assert 0.01 < worst_error(a, sf.evaluate(model, "ppl2_wend", samples=10, lpips=lpips).values) < 10


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: Plain(lambda x: torch.tensor(np.random.rand(*x.shape)).to(x)), {}, "rounding or randomness"),
        (lambda: Plain(lambda x: x.half() - x), {}, "rounding or randomness"),
        (Plain, {"noise_mode": "none"}, "no way to be asked for noise_mode 'none'"),
        (lambda: nn.Linear(8, 8), {}, r"returns torch.float32 \[1, 8\]; expected float32 images"),
        (lambda: lambda z: z, {}, "pass z_dim="),
        (lambda: lambda z: z.view(-1, 1, 16, 16).byte(), {"z_dim": 256}, "returns torch.uint8"),
    ],
)
def test_refusals(make, options, message, lpips):
    with pytest.raises(sf.InputError, match=message):
        sf.evaluate(make(), "ppl2_wend", samples=2, lpips=lpips, **options)


# In another process, since there is no way back to PyTorch's untouched settings.
SWITCHES = """
import json, torch
from stylegan_fast.strict import strict_float32
b = torch.backends

def state():
    found = [part.fp32_precision for part in (b.cuda.matmul, b.cudnn.conv, b.mkldnn.matmul, b.mkldnn.conv)]
    for name in ("b.cuda.matmul.allow_tf32", "b.cudnn.allow_tf32", "torch.get_float32_matmul_precision()"):
        try:
            found.append(eval(name))
        except RuntimeError:
            found.append(None)
    return found

for line in (
    "pass", "b.fp32_precision = 'tf32'", "b.fp32_precision = 'none'; assert state()[0] == 'none'",
    "b.cuda.matmul.allow_tf32 = True", "torch.set_float32_matmul_precision('medium')", "b.cudnn.allow_tf32 = False",
    "b.cudnn.conv.fp32_precision = 'tf32'", "b.mkldnn.conv.fp32_precision = 'bf16'",
):
    exec(line)
    before = state()
    try:
        with strict_float32(torch.device("cpu")):
            raise KeyError(state())
    except KeyError as inside:
        print(json.dumps([before, inside.args[0], state()]))
"""


def test_every_precision_switch_is_turned_off_and_put_back():
    command = [sys.executable, "-c", f"import sys; sys.path.append('kernels')\n{SWITCHES}"]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    assert len(lines) == 8
    for before, inside, after in map(json.loads, lines):
        assert {*inside[:4]} <= {"ieee", "none"}
        assert inside[4:] == [False, False, "highest"]
        assert after == before


@pytest.mark.gpu
def test_strict_float32_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    x = torch.randn(8, 64, 64, 64, device="cuda")
    for product in (lambda x: x @ x, lambda x: nn.functional.conv2d(x, x[:, :, :3, :3])):
        with torch.autocast("cuda"), strict_float32(x.device):
            assert (product(x) - product(x.double())).norm() < 1e-5 * product(x).norm()


@pytest.mark.gpu
def test_noise_is_shared_on_a_gpu(lpips):
    model, lpips = Plain().cuda(), copy.deepcopy(lpips).cuda()
    random = torch.cuda.get_rng_state()
    assert sf.evaluate(model, "ppl2_wend", samples=9, lpips=lpips) == sf.evaluate(
        model, "ppl2_wend", samples=9, lpips=lpips
    )
    assert torch.equal(torch.cuda.get_rng_state(), random)


def test_options_that_differ_in_one_value_are_described_differently():
    plain, spotted = torch.zeros(2, 64, 64)
    spotted[30, 30] = 1e-6
    described = [described_options({"noise": [None, map_], "lod": 1}) for map_ in (plain, spotted, spotted.numpy())]
    assert described[0] != described[1] == described[2]
    assert described[0]["synthesis_options"]["lod"] == "1"
