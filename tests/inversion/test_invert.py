"""`invert` as users call it: what it takes, what it writes, and what reads that."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import stylegan_fast as sf
from stylegan_fast import figures
from stylegan_fast.data import image_set
from stylegan_fast.figures.origins import few_origins, origin_ws
from stylegan_fast.inversion import inverter, write_inversions
from stylegan_fast.inversion.folders import folder_names, is_finished
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_fast.sampling.stream import Look
from stylegan_kernels import to_uint8
from tests.inversion.test_inverter import PROGRESSIVE, RoughEncoder
from tests.perception.support import real_lpips
from tests.support import ROOT, tiny_generator

G = tiny_generator()
PIXELS = next(sf.sample(G, range(4))).numpy()
QUICK = {"steps": 3, "perceptual_weight": 0}
INVERT = "invert --network tiny.safetensors --device cpu --steps 3 --perceptual-weight 0"


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.setattr(inverter, "STATISTICS_SEEDS", range(1000, 1064))
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name, image in zip("abcd", PIXELS, strict=True):
        Image.fromarray(image).save(f"photos/{name}.png")


@pytest.fixture
def run(command_line):
    sf.save_generator(G, "tiny.safetensors")
    return command_line


def read(path):
    with Image.open(path) as image:
        return np.atleast_3d(image).astype(int)


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("[!.]*.*")}


def test_every_form_of_an_image_gives_one_result():
    floats, tensor = (
        G(torch.from_numpy(np.random.RandomState(0).randn(1, 8)), noise_mode="const"),
        torch.tensor(PIXELS[0]),
    )
    expected = sf.invert(G, "photos/a.png", **QUICK)
    assert expected.names == ["photos/a.png"]
    assert torch.equal(expected.targets[0], tensor)
    arrays = [PIXELS[0], PIXELS[:1], tensor, tensor.permute(2, 0, 1), floats, floats[0], [floats[0]], floats.numpy()]
    for form in [Path("photos/a.png"), ["photos/a.png"], Image.fromarray(PIXELS[0]), *arrays]:
        assert torch.equal(sf.invert(G, form, **QUICK).ws, expected.ws)


@pytest.mark.parametrize("batch_size", [1, 3, 4, 5])
def test_each_image_is_decoded_once(monkeypatch, batch_size):
    decoded, decode = [], image_set.to_pixels
    monkeypatch.setattr(image_set, "to_pixels", lambda *given: decoded.append(1) or decode(*given))
    found = sf.invert(G, "photos", batch_size=batch_size, **QUICK)
    assert [Path(name).stem for name in found.names] == list("abcd")
    assert np.array_equal(found.targets, PIXELS)
    assert len(decoded) == 4


@pytest.mark.parametrize("floats", [PIXELS / 255, PIXELS * 1.0, PIXELS - 128.0, PIXELS * np.nan])
def test_floats_in_another_range_are_refused(floats):
    with pytest.raises(sf.InputError, match="range may not be"):
        sf.invert(G, floats, **QUICK)


def test_a_tagged_jpeg_equals_its_upright_twin():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.fromarray(PIXELS[0]).save("tagged.jpg", exif=exif)
    with Image.open("tagged.jpg") as stored:
        Image.fromarray(np.asarray(stored)[::-1, ::-1]).save("upright.png")
    assert torch.equal(*(sf.invert(G, name, **QUICK).ws for name in ("tagged.jpg", "upright.png")))


def test_batches_are_joined_in_order_and_progress_reaches_the_end():
    calls = []
    options = QUICK | {"encoder": RoughEncoder(G), "batch_size": 3, "progress": lambda *call: calls.append(call)}
    result = sf.invert(G, "photos", "layerwise", **options)
    assert result.names == [f"photos/{name}.png" for name in "abcd"]
    assert np.array_equal(result.targets, PIXELS)
    redrawn = to_uint8(SplitGenerator(G)(result.ws[:, 0], result.perturbations))
    assert (redrawn.int() - result.images).abs().max() <= 1
    assert calls == [(done, 12) for done in (3, 6, 9, 10, 11, 12)]


@pytest.mark.parametrize("config", [{}, PROGRESSIVE, {"c_dim": 3}, {"img_channels": 1}, {"lod": 0.5}])
@pytest.mark.parametrize("method", ["w", "w+"])
def test_sample_redraws_a_projection(run, config, method):
    network = tiny_generator(**config)
    sf.save_generator(network, "tiny.safetensors", overwrite=True)
    assert "pixel error" in run(f"{INVERT} photos/a.png --method {method}")
    assert np.load("out/projected_w.npz")["w"].shape == (1, network.num_ws, network.w_dim)
    run("sample --network tiny.safetensors --device cpu --latents out/projected_w.npz --outdir again")
    assert np.abs(read("again/proj00.png") - read("out/proj.png")).max() <= 1


def test_mix_and_interpolate_draw_projections_as_they_are(run):
    run(f"{INVERT} photos")
    a, b = "out/a/projected_w.npz", "out/b/projected_w.npz"
    origins = few_origins(G, [a, "5", Path(b)])
    assert [origin.label for origin in origins] == ["a", "seed 5", "b"]
    assert np.array_equal(origin_ws(G, origins, Look(0.5))[2:], np.load(b)["w"])
    first, *_, last = figures.interpolation_frames(G, [a, b], steps=2, loop=False, caption=False, size=16)
    assert max(np.abs(first - read("out/a/proj.png")).max(), np.abs(last - read("out/b/proj.png")).max()) <= 1
    for line, expected in {
        f"mix --latents {a} --columns {b}": figures.mix(G, a, b),
        f"mix --latents {a} --rows 3 --columns 4": figures.mix(G, [a, 3], 4),
        f"interpolate --latents {a} --latents {b}": figures.interpolate(G, [a, b]),
        f"interpolate --latents {a}": figures.interpolate(G, [a, "0-3"]),
    }.items():
        path = run(f"{line} --network tiny.safetensors --device cpu --overwrite").strip()
        assert np.array_equal(read(path), expected)
    assert "has no z" in run(f"interpolate --network tiny.safetensors --latents {a} --space z --overwrite")


def test_a_layerwise_result_is_stored_whole_and_not_as_a_projection():
    write_inversions(G, "photos/a.png", "out", "layerwise", encoder=RoughEncoder(G), video="gif", **QUICK)
    stored = {key: torch.tensor(value) for key, value in np.load("out/layerwise.npz").items()}
    split = SplitGenerator(G)
    perturbed = split(stored["latent"], [stored[f"perturbation{index}"] for index in range(3)])
    for images in (perturbed, split.late(stored["features"], stored["latent"])):
        assert np.abs(to_uint8(images)[0].numpy() - read("out/proj.png")).max() <= 1
    assert not Path("out/projected_w.npz").exists()
    with pytest.raises(sf.InputError, match="expected an array named w"):
        sf.sample(G, latents="out/layerwise.npz")
    with Image.open("out/proj.gif") as film:
        assert (film.n_frames, film.size) == (4, (32, 16))


def test_inputs_with_one_stem_are_kept_apart(run):
    Path("more").mkdir()
    Image.fromarray(PIXELS[1]).save("more/A.bmp")
    rows = json.loads(run(f"{INVERT} photos/a.png more photos/a.png --json"))["images"]
    assert [read(Path(row["folder"], "target.png")).tolist() for row in rows] == PIXELS[[0, 1, 0]].tolist()


@given(st.lists(st.text("aA./\\ []1é:", max_size=6) | st.just("é" * 200), max_size=6))
def test_folder_names_are_plain_and_distinct(names):
    folders = folder_names(names, [f"{index:08x}" for index in range(len(names))])
    assert len({folder.casefold() for folder in folders}) == len(names)
    assert all(Path(folder).name == folder and folder[0] != "." and len(folder.encode()) < 255 for folder in folders)


def test_an_interrupted_run_keeps_what_is_finished_and_resumes():
    def interrupt(done, total):
        if done > total // 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_inversions(G, "photos", "out", batch_size=2, progress=interrupt, **QUICK)
    kept = contents("out/a")
    Path("out/b/proj.png").unlink()  # as if killed between two files
    assert [one.skipped for one in write_inversions(G, "photos", "out", **QUICK)] == [True, False, False, False]
    assert contents("out/a") == kept
    pictures = np.stack([read(f"out/{name}/proj.png") for name in "abcd"])
    assert np.abs(pictures - sf.invert(G, "photos", **QUICK).images.numpy()).max() <= 1


def test_nothing_is_overwritten_unasked(run):
    run(f"{INVERT} photos/a.png --video gif")
    kept = contents("out")
    assert "already there" in run(f"{INVERT} photos/a.png")
    assert "photos/a.png with target" in run(f"{INVERT} photos/b.png")
    assert "with method w+, not w;" in run(f"{INVERT} photos/a.png --method w")
    assert contents("out") == kept
    run(f"{INVERT} photos/b.png --overwrite")
    assert np.array_equal(read("out/target.png"), PIXELS[1])
    assert not Path("out/proj.gif").exists()  # it showed the other image
    Path("out/inversion.json").unlink()
    assert "target.png already exists" in run(f"{INVERT} photos/b.png")


def test_inputs_are_never_replaced_and_results_never_become_inputs(run):
    shutil.copy("photos/a.png", "target.png")
    assert "would replace the input" in run(f"{INVERT} target.png --outdir . --overwrite")
    run(f"{INVERT} photos --outdir photos/out")
    assert [row["skipped"] for row in json.loads(run(f"{INVERT} photos --outdir photos/out --json"))["images"]] == [
        True
    ] * 4


def test_an_unreadable_image_is_named_before_any_work(run):
    Path("photos/z.png").write_bytes(Path("photos/a.png").read_bytes()[:60])
    assert "photos/z.png" in run(f"{INVERT} photos")
    assert not Path("out").exists()
    assert run(f"{INVERT} photos --skip-unreadable").count("pixel error") == 4


def test_a_first_version_record_still_opens_and_a_newer_one_is_refused():
    record = json.loads((ROOT / "tests/data/inversion-v1.json").read_text())
    Path("inversion.json").write_text(json.dumps(record))
    assert is_finished(Path(), record["settings"], [])
    write_inversions(G, "photos/a.png", "out", **QUICK)
    assert json.loads(Path("out/inversion.json").read_text())["settings"].keys() == record["settings"].keys()
    Path("inversion.json").write_text(json.dumps(record | {"version": 2}))
    with pytest.raises(sf.InputError, match="version 2"):
        is_finished(Path(), record["settings"], [])


def test_a_broken_network_gives_an_error_and_no_black_picture():
    broken = tiny_generator()
    broken.synthesis.b16.conv1.bias.fill_(torch.nan)
    with pytest.raises(sf.NonFiniteImageError, match=r"photos/a\.png"):
        write_inversions(broken, "photos/a.png", "out", **QUICK)
    assert not contents("out")


@pytest.mark.real_weights
def test_layerwise_recovers_a_generated_image_of_the_demo(monkeypatch):
    monkeypatch.setattr(inverter, "STATISTICS_SEEDS", range(1000, 2000))
    demo = sf.load_generator("demo")
    split = SplitGenerator(demo)
    latent = split.draw_latents([123])
    result = sf.invert(demo, split(latent), "layerwise", steps=60, lpips=real_lpips())
    for found, truth, least in ((result.images, result.targets, 0.99), (result.features, split.early(latent), 0.95)):
        assert np.corrcoef(found.flatten(), truth.detach().cpu().flatten())[0, 1] > least


def test_numpys_numbers_make_the_same_record_as_pythons():
    conditional, numpys = tiny_generator(c_dim=2), {"label": np.int64(1), "cut": np.int64(2)}
    write_inversions(conditional, "photos/a.png", "out", steps=np.int64(1), perceptual_weight=np.float32(0), **numpys)
    (again,) = write_inversions(conditional, "photos/a.png", "out", steps=1, perceptual_weight=0, label=1, cut=2)
    assert again.skipped
