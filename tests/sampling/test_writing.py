import io
import json
import shutil
import tarfile
import threading
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.sampling import outputs, write_samples
from stylegan_fast.sampling.stream import Look
from tests.sampling.images import assert_same_images, nvidia_images, read_image, read_images, sampled
from tests.support import ROOT, tiny_generator

G = tiny_generator()
LOSSLESS = ["png", "npy", "tar", "grid"]
SMALL = {"batch_size": 3, "shard_size": 4, "workers": 2}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".lock"}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("format", LOSSLESS)
def test_each_format_holds_the_images_and_a_second_run_changes_nothing(tmp_path, format, channels):
    model, calls = tiny_generator(img_channels=channels), []
    report = write_samples(model, tmp_path, "0-7,123", format=format, progress=lambda *c: calls.append(c), **SMALL)
    assert_same_images(read_images(tmp_path, format), nvidia_images(model, [*range(8), 123]))
    assert (report.written, report.skipped, calls[-1]) == (9, 0, (9, 9))
    before = contents(tmp_path)
    assert not any(name.startswith(".") for name in before)
    assert write_samples(model, tmp_path, "0-7,123", format=format, shard_size=4)[1:3] == (0, 9)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("format", ["jpg", "tar-jpg"])
def test_jpegs_are_pillows_at_the_quality_asked_for(tmp_path, format):
    write_samples(G, tmp_path, "0-4", format=format, quality=60, **SMALL)
    for stored, image in zip(read_images(tmp_path, format), sampled(G, "0-4", batch_size=3), strict=True):
        Image.fromarray(image).save(expected := io.BytesIO(), "JPEG", quality=60)
        assert np.array_equal(stored, read_image(expected))


def test_names(tmp_path):
    write_samples(G, tmp_path, "1,12345,1")
    write_samples(G, tmp_path, latents=np.ones((1, 6, 8)), format="JPEG")
    write_samples(G, tmp_path, "7,3,5", format="tar", shard_size=2)
    assert set(contents(tmp_path)) == {
        *("seed0001.png", "seed12345.png", "seed.png.json", "proj00.jpg", "proj.jpg.json"),
        *("shard-000000.tar", "shard-000001.tar", "shard.tar.json"),
    }
    with tarfile.open(tmp_path / "shard-000000.tar") as shard:
        assert shard.getnames() == ["seed0007.png", "seed0003.png"]


@pytest.mark.parametrize(("format", "kept"), [("png", 6), ("npy", 6), ("tar", 4), ("grid", 0)])
def test_an_interrupted_run_resumes(tmp_path, format, kept):
    batches, ws = iter(range(2)), Look.ws

    def interrupt_the_third_batch(*arguments):
        if next(batches, None) is None:
            raise KeyboardInterrupt
        return ws(*arguments)

    options = SMALL | {"format": format, "noise_mode": "random"}
    with mock.patch.object(Look, "ws", interrupt_the_third_batch), pytest.raises(KeyboardInterrupt):
        write_samples(G, tmp_path, "0-15", **options)
    assert not list(tmp_path.glob("*.partial")) + list(tmp_path.glob("images.npy"))
    assert write_samples(G, tmp_path, "0-15", **options | {"batch_size": 5})[1:3] == (16 - kept, kept)
    assert_same_images(read_images(tmp_path, format), sampled(G, "0-15", noise_mode="random"))


def test_more_seeds_lost_files_and_a_killed_runs_leftovers(tmp_path):
    write_samples(G, tmp_path, "0-3")
    (tmp_path / "seed0001.png").unlink()
    (tmp_path / "seed0002.png").write_bytes(b"")
    (tmp_path / ".seed0004.png.0a1b2c3d.partial").touch()
    assert write_samples(G, tmp_path, "0-5")[1:3] == (4, 2)
    assert_same_images(read_images(tmp_path, "png"), nvidia_images(G, range(6)))
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("format", LOSSLESS)
@pytest.mark.parametrize(
    ("change", "cause"),
    [({"truncation_psi": 0.5}, "psi 1.0, not 0.5"), ({"noise_mode": "none"}, "noise_mode"), ({"G": None}, "network")],
)
def test_other_settings_need_overwrite(tmp_path, format, change, cause):
    changed = {"seeds": "0-3"} | change | {"G": tiny_generator(seed=int("G" in change))}
    write_samples(G, tmp_path, "0-3", format=format)
    before = contents(tmp_path)
    with pytest.raises(sf.InputError, match=f"was made with {cause}.*--overwrite"):
        write_samples(outdir=tmp_path, format=format, **changed)
    assert contents(tmp_path) == before
    write_samples(outdir=tmp_path, format=format, overwrite=True, **changed)
    assert_same_images(read_images(tmp_path, format), sampled(**changed))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *[({"format": format, "seeds": "0-1"}, {"format": format, "seeds": "1,0"}) for format in LOSSLESS[1:]],
        ({"latents": np.ones((1, 6, 8))}, {"latents": np.zeros((1, 6, 8))}),
        ({"seeds": 0, "format": "jpg"}, {"seeds": 0, "format": "jpg", "quality": 50}),
        ({"seeds": 0, "format": "tar"}, {"seeds": 0, "format": "tar-jpg"}),
    ],
)
def test_other_contents_under_the_same_name_are_refused(tmp_path, first, second):
    write_samples(G, tmp_path, **first)
    with pytest.raises(sf.InputError, match="was made with"):
        write_samples(G, tmp_path, **second)


def test_overwrite_neither_deletes_nor_adopts_files_it_would_not_replace(tmp_path):
    write_samples(G, tmp_path, "0-3")
    before = contents(tmp_path)
    with pytest.raises(sf.InputError, match=r"seed0003\.png .* would not replace"):
        write_samples(G, tmp_path, "0-2", truncation_psi=0, overwrite=True)
    assert write_samples(G, tmp_path, "0-2", overwrite=True).written == 3
    assert contents(tmp_path).keys() == before.keys()


@pytest.mark.parametrize(("format", "name"), [("png", "seed0077.png"), ("grid", "grid.png"), ("npy", "images.npy")])
def test_someone_elses_files_are_left_alone(tmp_path, format, name):
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(sf.InputError, match=f"{name} has no manifest"):
        write_samples(G, tmp_path, "0-3", format=format)
    assert contents(tmp_path) == {name: b"mine"}


def test_deleting_the_images_frees_the_folder(tmp_path):
    write_samples(G, tmp_path, "0-3", format="grid").path.unlink()
    assert write_samples(G, tmp_path, "4-7", format="grid").written == 4


def test_a_folder_from_the_first_release_resumes_and_a_newer_one_is_refused(tmp_path):
    shutil.copytree(ROOT / "tests/data/samples-v1", tmp_path, dirs_exist_ok=True)
    demo = sf.load_generator("demo", device="cpu")
    assert write_samples(demo, tmp_path, "0-1")[1:3] == (1, 1)
    assert_same_images(read_images(tmp_path, "png"), sampled(demo, "0-1"))
    manifest = tmp_path / "seed.png.json"
    for text, cause in (
        (json.dumps(json.loads(manifest.read_text()) | {"version": 2}), "has format version 2"),
        ("[", "is damaged"),
    ):
        manifest.write_text(text)
        with pytest.raises(sf.InputError, match=rf"seed\.png\.json {cause}"):
            write_samples(demo, tmp_path, "0-1", overwrite=True)


def test_a_second_run_at_the_same_time_is_refused(tmp_path):
    def second_run(*_):
        with pytest.raises(sf.InputError, match="another run is writing"):
            write_samples(G, tmp_path, 0, truncation_psi=0)

    write_samples(G, tmp_path, 0, progress=second_run)


def test_a_failed_encode_leaves_no_shard_with_a_hole(tmp_path, monkeypatch):
    encode = outputs.TarShards.encode

    def fail_on_the_sixth(self, positions, images):
        if 5 in positions:
            raise OSError("disk full")
        return encode(self, positions, images)

    monkeypatch.setattr(outputs.TarShards, "encode", fail_on_the_sixth)
    with pytest.raises(OSError, match="disk full"):
        write_samples(G, tmp_path, "0-15", format="tar", **SMALL)
    assert set(contents(tmp_path)) == {"shard-000000.tar", "shard.tar.json"}


def test_synthesis_runs_ahead_of_a_stalled_disk_but_not_far(tmp_path, monkeypatch):
    made, unblocked = [], threading.Event()
    monkeypatch.setattr(outputs.ImageFiles, "encode", lambda *_: unblocked.wait())

    def count(*_):
        made.append(unblocked.is_set())
        if len(made) == 2:
            threading.Timer(0.3, unblocked.set).start()

    with G.synthesis.register_forward_hook(count):
        write_samples(G, tmp_path, "0-19", batch_size=1, workers=1)
    assert 2 <= made.count(False) <= 4


def test_a_non_finite_image_is_never_saved(tmp_path):
    broken = tiny_generator()
    broken.synthesis.b8.conv1.weight.fill_(torch.nan)
    with pytest.raises(sf.NonFiniteImageError, match="seed0007"):
        write_samples(broken, tmp_path, "7-9")
    assert not list(tmp_path.glob("*.png"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "bmp"}, "choose png"),
        ({"format": "grid", "seeds": "0-999999999"}, "at most 262144 images"),
        ({"format": "grid", "columns": 0}, "columns"),
        ({"format": "npy", "seeds": "0-4294967295", "G": tiny_generator(widths=(4,) * 9)}, "GB free"),
        ({"format": "tar", "shard_size": 0}, "shard size"),
        ({"format": "jpg", "quality": 101}, "quality"),
        ({"format": "jpg", "G": tiny_generator(img_channels=4)}, "4 channels"),
        ({"workers": 0}, "workers"),
        ({"outdir": __file__}, "is a file"),
    ],
)
def test_mistakes_are_refused_before_any_image_is_made(tmp_path, options, cause):
    with pytest.raises(sf.InputError, match=cause):
        write_samples(**{"G": G, "outdir": tmp_path, "seeds": "0-3"} | options)
    assert all(name.endswith(".json") for name in contents(tmp_path))


@pytest.mark.gpu
@pytest.mark.parametrize("format", LOSSLESS)
def test_pinned_buffers_are_not_reused_while_they_are_being_written(tmp_path, format):
    on_gpu = tiny_generator().cuda()
    write_samples(on_gpu, tmp_path, "0-1023", format=format, batch_size=16, shard_size=100)
    expected = torch.cat(list(sf.sample(on_gpu, "0-1023", batch_size=16, on_device=True)))
    assert_same_images(read_images(tmp_path, format), expected.cpu())


@pytest.mark.parametrize(
    ("format", "change"),
    [("npy", {"seeds": "0-4294967295"}), ("png", {"truncation_psi": 1e39}), ("png", {"truncation_psi": 1e29})],
)
def test_an_overwrite_that_cannot_succeed_deletes_nothing(tmp_path, format, change):
    model = tiny_generator(instance_norm=False)
    write_samples(model, tmp_path, "0-2", format=format)
    before = contents(tmp_path)
    with pytest.raises(sf.InputError):
        write_samples(model, tmp_path, **{"seeds": "0-2"} | change, format=format, overwrite=True)
    assert contents(tmp_path) == before


def test_images_edited_by_a_hook_are_never_taken_for_others(tmp_path):
    write_samples(G, tmp_path, "0-1")
    with G.synthesis.b8.register_forward_hook(lambda module, inputs, x: -x):
        with pytest.raises(sf.InputError, match="hooks"):
            write_samples(G, tmp_path, "0-1")
        assert write_samples(G, tmp_path, "0-1", overwrite=True).written == 2
        with pytest.raises(sf.InputError, match="hooks"):
            write_samples(G, tmp_path, "0-1")


def test_a_folder_may_start_with_a_tilde_and_other_models_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_samples(G, "~draft", "0")
    assert (tmp_path / "~draft" / "seed0000.png").exists()
    with pytest.raises(sf.InputError, match="not a Linear"):
        sf.sample(torch.nn.Linear(1, 1), [0])


def test_a_model_with_a_foreign_module_never_resumes_but_a_compiled_one_does(tmp_path):
    model = tiny_generator()
    write_samples(model, tmp_path, "0-1")
    model.compile()
    assert write_samples(model, tmp_path, "0-1").skipped == 2
    torch.nn.utils.parametrize.register_parametrization(model.synthesis.b8.conv1, "weight", torch.nn.Identity())
    write_samples(model, tmp_path, "0-1", overwrite=True)
    with pytest.raises(sf.InputError, match="hooks"):
        write_samples(model, tmp_path, "0-1")


def test_numpy_s_numbers_serve_as_options(tmp_path):
    options = {"format": "tar-jpg", "quality": np.int64(90), "shard_size": np.int64(2)}
    assert write_samples(G, tmp_path, "0-2", **options).written == 3
