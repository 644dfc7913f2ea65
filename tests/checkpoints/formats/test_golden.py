"""Every format against outputs that its own project's code computed."""

import re

import pytest
import torch

from stylegan_fast import CheckpointError, load_discriminator
from stylegan_fast.checkpoints import convert
from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.checkpoints.formats import FORMATS
from stylegan_fast.checkpoints.generators import read_generator
from stylegan_fast.checkpoints.native import save_generator
from stylegan_fast.models.blueprint import build_generator
from tests.checkpoints.support import CASES, expected, golden_file, images, load
from tests.support import relative_error

TOLERANCE = 2e-4
WITH_D = [case for case in CASES if "d_input" in expected(case)]
# Any other key of a reference is an output, which must match.
INPUT = re.compile(r"z|c|psi|cutoff|ws_mixed|w_avg|noise\d+|step|alpha|fade_step|fade_alpha|d_input8?|d_c8?")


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


def discriminator_outputs(source, given, device="cpu", precision="float32"):
    D = load_discriminator(source, device, precision)
    found = {"mbstd_group": torch.tensor(float(D.config.mbstd_group or len(given["d_input"])))}
    for size in ("", "8") if "d_input8" in given else ("",):
        found[f"d_score{size}"] = D(given[f"d_input{size}"], given.get(f"d_c{size}"))
        found[f"d_label_logits{size}"] = D.logits(given[f"d_input{size}"])[:, 1:]
    reals = given["d_input"].clone().requires_grad_()
    (gradient,) = torch.autograd.grad(D(reals, given.get("d_c")).sum(), reals)
    return found | {"d_grad_sqnorm": gradient.square().sum((1, 2, 3))}


@pytest.mark.parametrize("case", CASES)
def test_every_key_matches(case):
    given = expected(case)
    found = outputs(case, given) | (discriminator_outputs(golden_file(case), given) if case in WITH_D else {})
    for key in given:
        if not INPUT.fullmatch(key):
            torch.testing.assert_close(
                found[key], given[key].float(), rtol=0, atol=TOLERANCE, msg=f"{key}: {{}}".format
            )


def test_all_references_are_found():
    assert (len(CASES), len(WITH_D)) == (14, 11)


@pytest.mark.parametrize("case", sorted({*CASES} - {*WITH_D}))
def test_a_file_with_no_discriminator_says_so(case):
    with pytest.raises(CheckpointError, match="holds no StyleGAN or Progressive GAN discriminator"):
        load_discriminator(golden_file(case))


@pytest.mark.gpu
@pytest.mark.parametrize("case", WITH_D)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", TOLERANCE), ("auto", 5e-3)])
def test_scores_match_on_a_gpu(case, precision, tolerance):
    given = expected(case)
    found = discriminator_outputs(golden_file(case), given, "cuda", precision)
    assert (found["d_score"].cpu() - given["d_score"]).abs().max() <= tolerance


@pytest.mark.parametrize("case", WITH_D)
def test_converting_keeps_the_discriminator(case, tmp_path):
    convert(golden_file(case), tmp_path / "both")
    found = [discriminator_outputs(source, expected(case)) for source in (golden_file(case), tmp_path / "both")]
    torch.testing.assert_close(*found, rtol=0, atol=0)
    assert torch.equal(images(load(tmp_path / "both")), images(load(golden_file(case))))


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
