"""Saving a figure, or a stream of frames of which one is held at a time."""

import contextlib
import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import GifImagePlugin, Image

from stylegan_fast.errors import InputError
from stylegan_fast.extras import import_extra
from stylegan_fast.files import atomic_path, user_path
from stylegan_fast.pictures import FIGURE_MARK, marked_png

_MAX_FPS = {".gif": 50, ".mp4": 240}  # browsers slow a GIF down if its frames are shorter than 20 ms


def save_figure(figure: Image.Image, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Writes a .png file, whole or not at all, marked so that no image set takes it for one of its images."""
    with _writing(path, [".png"], overwrite) as partial:
        partial.write_bytes(marked_png(figure))


def save_video(
    frames: Iterable[Image.Image], path: str | os.PathLike[str], *, fps: float = 25, overwrite: bool = False
) -> None:
    """Writes frames of one size as a looping .gif, or as an H.264 .mp4, which needs the `video` extra."""
    with _writing(path, _MAX_FPS, overwrite) as partial:
        suffix = Path(path).suffix.lower()
        if not 0.1 <= fps <= _MAX_FPS[suffix]:
            raise InputError(f"fps is {fps:g}; {suffix} takes 0.1 to {_MAX_FPS[suffix]}")
        (_write_gif if suffix == ".gif" else _write_mp4)(_uniform(frames), partial, fps)


def _writing(
    path: str | os.PathLike[str], suffixes: Iterable[str], overwrite: bool
) -> contextlib.AbstractContextManager[Path]:
    path = user_path(path)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} should end in {' or '.join(suffixes)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return atomic_path(path, overwrite=overwrite)


def _uniform(frames: Iterable[Image.Image]) -> Iterator[Image.Image]:
    size = None
    for index, frame in enumerate(frames):
        if not isinstance(frame, Image.Image):
            raise InputError(f"frame {index} is a {type(frame).__name__}; pass Pillow images, as Image.fromarray makes")
        if frame.size != (size := size or frame.size):
            raise InputError(f"frame {index} has size {frame.size}, but the first has {size}")
        yield frame.convert("RGB")
    if size is None:
        raise InputError("a video needs at least one frame")


def _write_gif(frames: Iterator[Image.Image], path: Path, fps: float) -> None:
    # Pillow's `save_all` would keep every frame until the last arrives.
    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            indexed = frame.quantize(256, Image.Quantize.MEDIANCUT)  # the octree, Pillow's default, bands smooth tones
            if index == 0:
                file.writelines(GifImagePlugin.getheader(indexed, info={"loop": 0, "comment": FIGURE_MARK})[0])
            ticks = round(100 * (index + 1) / fps) - round(100 * index / fps)  # hundredths of a second, without drift
            file.writelines(GifImagePlugin.getdata(indexed, duration=10 * ticks, include_color_table=True))
        file.write(b";")


def _write_mp4(frames: Iterator[Image.Image], path: Path, fps: float) -> None:
    executable = import_extra("imageio_ffmpeg", "video", "MP4, unlike GIF,").get_ffmpeg_exe()
    first = next(frames)
    # imageio's own writer ignores ffmpeg's exit status, so a full disk would leave a broken file and no error.
    arguments = (
        f"-v error -f rawvideo -pix_fmt rgb24 -s {first.width}x{first.height} -r {fps} -i - "
        "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2,scale=out_color_matrix=bt709 -colorspace bt709 "
        "-c:v libx264 -crf 17 -pix_fmt yuv420p -movflags +faststart -f mp4"
    )
    command = [executable, *arguments.split(), f"file:{path}"]
    with tempfile.TemporaryFile() as log:
        with (
            contextlib.suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as ffmpeg,
        ):
            assert ffmpeg.stdin is not None
            ffmpeg.stdin.writelines(frame.tobytes() for frame in itertools.chain([first], frames))
        if ffmpeg.wait():
            log.seek(0)
            raise OSError(f"ffmpeg could not write the video: {log.read(500).decode(errors='replace').strip()}")
