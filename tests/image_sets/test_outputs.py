"""What our commands write never joins the real images, and no image is on both sides."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.data import open_images
from stylegan_fast.data.outputs import SERIES
from stylegan_fast.figures import save_figure
from stylegan_fast.inversion import write_inversions
from stylegan_fast.sampling import write_samples
from tests.image_sets.support import IMAGES, as_folder, encoded, read, refusal
from tests.support import tiny_generator

SEGMENTER = sf.metrics.Segmenter(lambda images: images[:, 0] > 0, 2, size=8, device="cpu")


def paint(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for shade, name in enumerate(names):
        Image.new("RGB", (16, 16), (80 * shade, 0, 0)).save(folder / name)


def names(source):
    images = open_images(source)
    return [Path(images.name(index)).name for index in range(len(images))]


def test_outputs_are_passed_over_unless_they_are_all_there_is(tmp_path, capsys):
    G, own = tiny_generator(), ["a.png", "curves.png", "seed0009.png"]  # with no record, these names mean nothing
    paint(tmp_path, *own)
    before = open_images(tmp_path).fingerprint()
    write_inversions(G, tmp_path / "a.png", tmp_path, steps=1, perceptual_weight=0)
    write_inversions(G, tmp_path, tmp_path / "inv", steps=1, perceptual_weight=0)
    write_samples(G, tmp_path / "out/fakes", range(2))
    paint(tmp_path / "out/run", "reals.png", "fakes-000001.png", "losses.png")
    (tmp_path / "out/run/training-state.safetensors").touch()
    assert names(tmp_path) == names(tmp_path / "**/*.png") == own
    assert open_images(tmp_path).fingerprint() == before
    assert "Passed over 13 pictures" in capsys.readouterr().err
    assert names(tmp_path / "out") == names(tmp_path / "out/fakes") == ["seed0000.png", "seed0001.png"]
    assert names(tmp_path / "inv/*/proj.png") == ["proj.png"] * 3
    paint(tmp_path / "out/fakes", "b.png")
    assert names(tmp_path) == ["a.png", "curves.png", "b.png", "seed0009.png"]
    with pytest.raises(sf.InputError, match=r"several sets \(b.png, seed\*.png\)"):
        open_images(tmp_path / "out/fakes")


@pytest.mark.parametrize(
    "command",
    [
        "mix --rows 0 --columns 1",
        "truncate --seeds 0",
        "noise --seeds 0 --shown 1 --realizations 2",
        "interpolate --steps 1",
        "interpolate --steps 1 --format gif",
        "sample --seeds 0-3 --format grid",
    ],
)
def test_a_figure_joins_no_set_under_any_name(command, tmp_path, command_line, capsys):
    paint((photos := tmp_path / "photos") / "a", "mix.png", "noise.png")  # the user's own
    paint(photos / "b", "grid.png")
    before = open_images(photos).fingerprint()
    sf.save_generator(tiny_generator(), network := tmp_path / "G.safetensors")
    command_line(f"{command} --network {network} --outdir {photos}")
    (figure,) = [*photos.glob("*.png"), *photos.glob("*.gif")]
    shutil.copy(figure, photos / "b" / f"Best of 2027{figure.suffix.upper()}")
    archives = [shutil.make_archive(tmp_path / "set", kind, tmp_path, "photos") for kind in ("zip", "tar")]
    for source in (photos, photos / "**/*", *archives):
        assert names(source) == ["mix.png", "noise.png", "grid.png"]
        assert "Passed over 2 pictures" in capsys.readouterr().err
    assert open_images(photos).fingerprint() == before
    assert open_images(archives[0]).labels.tolist() == [0, 0, 1]


@pytest.mark.parametrize("format", ["png", "grid", "npy", "tar"])
def test_samples_are_the_set_of_a_folder_that_every_command_wrote_to(format, tmp_path):
    G = tiny_generator()
    write_samples(G, tmp_path, range(3), format=format)
    save_figure(sf.figures.truncate(G, 0), tmp_path / "truncate.png")
    expected = next(sf.sample(G, range(3))).numpy()
    assert (read(tmp_path / "*") == expected).all()
    write_inversions(G, expected[:1], tmp_path, steps=1, perceptual_weight=0)
    assert (read(tmp_path) == expected).all()


def test_figures_alone_count_only_when_asked_for(tmp_path):
    save_figure(Image.new("RGB", (8, 8)), tmp_path / "mix.png")
    assert "holds no images" in refusal(tmp_path)
    assert names(tmp_path / "*.png") == names(tmp_path / "mix.png") == ["mix.png"]


def test_samples_that_a_pattern_mixes_in_are_announced(tmp_path, capsys):
    write_samples(tiny_generator(), tmp_path, range(2))
    assert len(names(tmp_path / "*.png")) == 2
    assert not capsys.readouterr().err
    paint(tmp_path, "a.png")
    assert len(names(tmp_path / "*.png")) == 3
    assert "Counted 2 pictures" in capsys.readouterr().err


def test_a_numbered_set_is_listed_without_opening_its_files(tmp_path, monkeypatch):
    as_folder(tmp_path, {f"{index // 500:05d}/img{index}.png": encoded(IMAGES[0]) for index in range(SERIES)})
    save_figure(Image.new("RGB", (8, 8)), tmp_path / "00000/mix1.png")
    opened, original = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *mode: opened.append(path.name) or original(path, *mode))
    assert len(open_images(tmp_path)) == SERIES
    assert opened == ["mix1.png"]


def test_a_set_inside_the_other_is_refused(tmp_path):
    paint(outer := tmp_path / "photos", "a.png", "b.png")
    paint(outer / "fakes", "c.png", "d.png", "e.png")
    (inner := tmp_path / "link").symlink_to(outer / "fakes")
    for real, generated in ((outer, inner), (inner, outer)):
        with pytest.raises(sf.InputError, match=r"3 images, .* both real"):
            sf.evaluate(open_images(generated), "fsd", data=real, segmenter=SEGMENTER)
        with pytest.raises(sf.InputError, match=r"3 images, .* both real"):
            sf.metrics.compare_segmentations(real, generated, SEGMENTER)
    same = sf.evaluate(open_images(outer), "fsd", data=outer, segmenter=SEGMENTER, samples=5, real_samples="all")
    assert same.value == pytest.approx(0, abs=1e-6)


def test_a_figure_does_not_displace_the_folders_that_a_pattern_finds(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.new("RGB", (4, 4)).save(tmp_path / name / "photo.png")
    save_figure(Image.new("RGB", (4, 4)), tmp_path / "mix.png")
    assert len(open_images(tmp_path / "*")) == 2
