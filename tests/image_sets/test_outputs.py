"""What our commands write never joins the real images, and no image is on both sides."""

from pathlib import Path

import pytest
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.data import open_images
from stylegan_fast.inversion import write_inversions
from stylegan_fast.sampling import write_samples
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
