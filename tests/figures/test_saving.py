import sys
import weakref

import numpy as np
import pytest
from PIL import Image, ImageSequence

from stylegan_fast import InputError
from stylegan_fast.figures import save_figure, save_video

imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")

COLORS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]


def frames(size=(33, 17)):
    return (Image.new("RGB", size, color) for color in COLORS)


def test_a_gif_loops_keeps_time_and_has_a_palette_for_each_frame(tmp_path):
    save_video(frames(), tmp_path / "a.gif", fps=30)
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.info["loop"] == 0
        found = [
            (frame.convert("RGB").getpixel((5, 5)), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)
        ]
    assert found == list(zip(COLORS, [30, 40, 30], strict=True))


def test_a_gif_keeps_every_level_of_grey(tmp_path):
    ramp = Image.linear_gradient("L")
    save_video([ramp], tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        np.testing.assert_array_equal(gif.convert("RGB"), ramp.convert("RGB"))


def test_an_mp4_keeps_its_colours_at_any_size_and_name(tmp_path):
    path = tmp_path / "-a b: 100%d" / "é.MP4"
    save_video(frames(), path, fps=10)
    about, *decoded = imageio_ffmpeg.read_frames(str(path))
    assert (about["size"], about["fps"], about["codec"]) == ((34, 18), 10, "h264")
    np.testing.assert_allclose([np.frombuffer(f, np.uint8).reshape(18, 34, 3)[5, 5] for f in decoded], COLORS, atol=5)


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_frames_are_not_kept(tmp_path, name):
    made = []

    def watched():
        for shade in range(20):
            assert sum(frame() is not None for frame in made) <= 3
            frame = Image.new("RGB", (16, 16), (shade, 0, 0))
            made.append(weakref.ref(frame))
            yield frame

    save_video(watched(), tmp_path / name)
    assert len(made) == 20


@pytest.mark.parametrize(
    ("name", "given", "options", "cause"),
    [
        ("a.avi", frames(), {}, r"\.gif or \.mp4"),
        ("a.gif", frames(), {"fps": 60}, "0.1 to 50"),
        ("a.mp4", [], {}, "at least one frame"),
        ("a.mp4", [*frames(), *frames((8, 8))], {}, "frame 3 has size"),
    ],
)
def test_a_video_that_fails_leaves_nothing(tmp_path, name, given, options, cause):
    with pytest.raises(InputError, match=cause):
        save_video(given, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_a_failing_or_absent_ffmpeg_is_reported(tmp_path, monkeypatch):
    with pytest.raises(OSError, match="ffmpeg could not write"):
        save_video(frames((20000, 16)), tmp_path / "a.mp4")  # wider than H.264 allows
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(InputError, match="pip install 'imageio-ffmpeg"):
        save_video(frames(), tmp_path / "a.mp4")
    assert not list(tmp_path.iterdir())


def test_a_figure_is_replaced_only_on_request(tmp_path):
    first, second, _ = frames()
    save_figure(first, path := tmp_path / "a.png")
    with pytest.raises(InputError, match="already exists"):
        save_figure(second, path)
    save_figure(second, path, overwrite=True)
    with Image.open(path) as saved:
        assert saved.getpixel((0, 0)) == COLORS[1]
