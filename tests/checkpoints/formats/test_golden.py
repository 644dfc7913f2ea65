"""Every format against outputs that its own project's code computed."""

import pytest
import torch

from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.checkpoints.formats import FORMATS
from stylegan_fast.checkpoints.generators import read_generator
from stylegan_fast.checkpoints.native import save_generator
from stylegan_fast.models.blueprint import build_generator
from tests.checkpoints.support import CASES, expected, golden_file, images, load
from tests.support import relative_error

TOLERANCE = 2e-4
INPUTS = ("z", "c", "psi", "cutoff", "ws_mixed", "w_avg", "noise", "step", "alpha", "fade_")


def outputs(case, given, device="cpu", precision="float32"):
    path = golden_file(case)
    G = load(path, precision=precision).to(device)
    z, c = given["z"], given.get("c")
    options = {"noise_mode": "const"}
    if "noise0" in given:
        per_map = 2 if G.config.noise_per_block else 1
        options = {"noise": [given[f"noise{index // per_map}"] for index in range(G.config.num_layers)]}
        G.mapping.w_avg.copy_(given["w_avg"].flatten())
    found = {"image": G(z, c, **options), "lod": torch.tensor(G.config.lod), "w": G.mapping(z, c)[:, 0]}
    found["image_clamped"] = found["image"].clamp(-1, 1)
    if "psi" in given:
        found["image_psi07"] = G(z, c, given["psi"].item(), given["cutoff"].item(), **options)
        found["image_mixed"] = G.synthesis(given["ws_mixed"], **options)
    if "w_g" in given:
        plain = read_generator(open_checkpoint(path), part="G" if path.suffix == ".pkl" else "generator")
        found["w_g"] = build_generator(plain.blueprint).mapping(z, c)[:, 0]
    if "image_fade" in given:
        small = load(path, resolution=4 << given["fade_step"].item(), precision=precision).to(device)
        found["image_fade"] = small(z, noise=options["noise"][: small.num_ws], lod=1 - given["fade_alpha"].item())
    return found


@pytest.mark.parametrize("case", CASES)
def test_every_generator_key_matches(case):
    given = expected(case)
    found = outputs(case, given)
    for key in given:
        if not key.startswith((*INPUTS, "d_", "mbstd_")):
            torch.testing.assert_close(
                found[key], given[key].float(), rtol=0, atol=TOLERANCE, msg=f"{key}: {{}}".format
            )


def test_all_references_are_found():
    assert len(CASES) == 14


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_images_match_on_a_gpu(case):
    given = expected(case)
    assert (outputs(case, given, "cuda")["image"].cpu() - given["image"]).abs().max() <= TOLERANCE
    assert relative_error(outputs(case, given, "cuda", "auto")["image"], given["image"]) <= 3e-3


@pytest.mark.parametrize("case", CASES)
def test_converting_changes_no_bit(case, tmp_path):
    G = load(golden_file(case))
    save_generator(G, tmp_path / "model.safetensors")
    again = load(tmp_path / "model.safetensors")
    assert again.config == G.config
    assert torch.equal(images(again), images(G))


@pytest.mark.parametrize("case", [case for case in CASES if golden_file(case).suffix != ".pkl"])
def test_readers_declare_over_the_given_parameters(case):
    checkpoint = open_checkpoint(golden_file(case))
    reading = read_generator(checkpoint)
    (format,) = (format for format in FORMATS if format.name == reading.format)
    live = {name: torch.nn.Parameter(tensor) for name, tensor in checkpoint.part(reading.part).items()}
    blueprint = format.read(live, **format.settings(checkpoint, reading.part, None))
    given = {id(parameter) for parameter in live.values()}
    new = [name for name, weight in blueprint.weights.items() if id(weight.stored) not in given]
    assert new == (["synthesis.b4.conv0.bias"] if case == "rosinality" else [])
