import json

import numpy as np
import pytest
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.checkpoints.download import CACHE_VARIABLE
from tests.cli.test_image_commands import G, run  # noqa: F401 (a fixture)
from tests.metrics.segmentation.support import EXPECTED, MASKS, SIDES
from tests.perception.tiny_segmenters import save_model

READY = "--real real --generated generated --masks"


@pytest.fixture
def segstats(request, monkeypatch, tmp_path):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return lambda line: request.getfixturevalue("run")(f"segstats --device cpu {line}")


def grey(mask):
    return Image.fromarray(mask.astype(np.uint8))


def palette(mask):
    picture = grey(mask)
    picture.putpalette(np.random.default_rng(0).bytes(768))
    return picture


def write_masks(folder, case="unequal_sizes", picture=grey):
    for side in SIDES:
        (folder / side).mkdir()
        (folder / side / "notes.txt").write_text("stray")
        for number, mask in enumerate(MASKS[f"{case}_{side}"]):
            picture(mask).save(folder / side / f"{number}.PNG")


@pytest.mark.parametrize(
    ("case", "picture"),
    [
        ("dropped_classes", grey),
        ("unequal_sizes", palette),
        ("rank_deficient", lambda mask: grey(mask).convert("RGB")),
        ("sparse_336", lambda mask: Image.fromarray(mask.astype(np.uint16))),
    ],
)
def test_folders_of_masks_give_the_authors_fsd(segstats, tmp_path, case, picture):
    write_masks(tmp_path, case, picture)
    found = json.loads(segstats(f"{READY} --classes {EXPECTED[case]['num_classes']} --json"))
    assert found["fsd"] == pytest.approx(EXPECTED[case]["fsd"], abs=1e-4)
    assert 0 in [change["number"] for change in found["classes"]] or not EXPECTED[case]["mean_real"][0]


def test_saved_tallies_and_arrays_give_the_same_side_by_side(segstats, tmp_path):
    write_masks(tmp_path)
    np.save(tmp_path / "stack.npy", MASKS["unequal_sizes_generated"])
    (tmp_path / "names.txt").write_text("\n".join(f"thing {number}" for number in range(12)))
    line = f"{READY} --generated stack.npy --classes names.txt --unlabelled 0 --outdir out"
    assert "thing 3" in segstats(line)
    first, second = json.loads((tmp_path / "out/segstats.json").read_text())["models"]
    assert first | {"generated": "stack.npy"} == second
    assert [change["number"] for change in first["classes"]] == EXPECTED["unequal_sizes"]["plot_classes"]
    assert Image.open(tmp_path / "out/segstats.png").width > 1000
    again = json.loads(segstats("--real out/real.tally.npz --generated out/2-stack.tally.npz --json"))
    assert again | {"real": "real", "generated": "generated"} == first
    assert "already exists" in segstats(line)


def test_a_void_value_is_named_and_can_be_declared(segstats, tmp_path):
    write_masks(tmp_path, picture=lambda mask: grey(np.where(mask == 11, 255, mask.astype(int))))
    message = segstats(f"{READY} --classes 11")
    assert all(part in message for part in ("real/", ".PNG", "value 255", "--unlabelled"))
    found = json.loads(segstats(f"{READY} --classes 11 --unlabelled 255 --json"))
    assert found["fsd"] == pytest.approx(EXPECTED["unequal_sizes"]["fsd"], abs=1e-4)
    assert 11 not in [change["number"] for change in found["classes"]]


def test_unreadable_masks_are_skipped_on_request_and_counted(segstats, tmp_path):
    write_masks(tmp_path)
    (tmp_path / "real/junk.png").write_bytes(b"junk")
    np.save(tmp_path / "wide.npy", MASKS["unequal_sizes_generated"].astype(np.int64))  # masks, though not pictures
    line = "--real real --generated wide.npy --masks --classes 12 --json"
    assert "junk.png" in segstats(line)
    found = json.loads(segstats(f"{line} --skip-unreadable"))
    assert found["fsd"] == pytest.approx(EXPECTED["unequal_sizes"]["fsd"], abs=1e-4)
    assert (found["real_skipped"], "generated_skipped" in found) == (1, False)


def test_a_network_is_measured_as_metrics_and_sweep_measure_it(segstats, tmp_path, request):
    save_model(tmp_path / "model")
    np.save(tmp_path / "real.npy", np.concatenate(list(sf.sample(G, range(4), label=0))))
    common = "--data real.npy --segmenter model --samples 3 --seed 5 --class 1 --json"
    found = json.loads(segstats(f"{common} --network tiny.safetensors"))
    measured = request.getfixturevalue("run")(f"metrics {common} --network tiny.safetensors --metrics fsd --device cpu")
    assert json.loads(measured)["results"]["fsd"]["value"] == pytest.approx(found["fsd"])
    assert found["fsd"] > 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--real real", "--generated or --network"),
        (READY, "need --classes"),
        (f"{READY} --classes 0", "number of classes is 0"),
        (f"{READY} --classes twelve", "a number or a file of names"),
        (f"{READY} --classes 12 --samples 1", "samples is 1"),
        (f"{READY} --classes 12 --segmenter model", "need no segmenter"),
        (f"{READY} --classes 12 --network demo", "--masks does not go"),
        (f"{READY} --classes 12 --outdir real/out", "into the input"),
        ("--real real --generated generated --classes 12", "--masks"),
        ("--real real --generated absent", "absent does not exist"),
        ("--real real --generated generated --segmenter real/absent", "expected a folder"),
    ],
)
def test_mistakes_get_one_message(segstats, tmp_path, line, cause):
    for side in SIDES:
        (tmp_path / side).mkdir()
        grey(np.eye(8)).save(tmp_path / side / "0.png")
    assert cause in segstats(line)


def test_a_failed_run_can_be_repeated_but_other_tallies_are_kept(segstats, tmp_path):
    write_masks(tmp_path)
    (tmp_path / "generated/junk.png").write_bytes(b"junk")
    line = f"{READY} --classes 12 --outdir out --json"
    assert "junk.png" in segstats(line)
    assert (tmp_path / "out/real.tally.npz").exists()
    found = json.loads(segstats(f"{line} --skip-unreadable"))
    assert found["fsd"] == pytest.approx(EXPECTED["unequal_sizes"]["fsd"], abs=1e-4)
    for name in ("segstats.json", "segstats.png"):
        (tmp_path / "out" / name).unlink()
    assert "real.tally.npz already exists" in segstats(line)


def test_the_advice_for_black_and_white_masks_keeps_the_foreground(segstats, tmp_path):
    write_masks(tmp_path, picture=lambda mask: grey(255 * (mask > 3).astype(int)))
    message = segstats(f"{READY} --classes 2")
    assert ("--classes 256" in message, "--unlabelled" in message) == (True, False)
    assert {change["number"] for change in json.loads(segstats(f"{READY} --classes 256 --json"))["classes"]} == {0, 255}
