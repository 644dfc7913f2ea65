"""Between the forms that a picture takes: bytes, a network's floats, Pillow images and Matplotlib charts."""

import io
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, PngImagePlugin
from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# In the header of each figure that we save, so that an image set knows it under any name. Stored files rely on it.
FIGURE_MARK = "stylegan-fast figure"
_CONTEXT = 6  # letters on either side of a difference


def to_floats(pixels: Tensor) -> Tensor:
    """uint8 [N, H, W, C] as [N, C, H, W] in [-1, 1]. `stylegan_kernels.to_uint8` goes back."""
    return pixels.permute(0, 3, 1, 2) / 127.5 - 1


def to_pillow(image: np.ndarray) -> Image.Image:
    """From uint8 [H, W, C]."""
    return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)


def chart_image(figure: "Figure") -> Image.Image:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # `savefig` would draw twice
    return Image.frombytes("RGBA", size, pixels).convert("RGB")


def marked_png(figure: Image.Image) -> bytes:
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", FIGURE_MARK)
    figure.save(file := io.BytesIO(), "PNG", pnginfo=text)
    return file.getvalue()


def shortened(label: str, length: int) -> str:
    """Without its middle, since files' names differ most at their ends."""
    return label if len(label) <= length else f"{label[: length // 3]}…{label[length // 3 + 1 - length :]}"


def shortened_apart(labels: Sequence[str], length: int) -> list[str]:
    """Labels that `shortened` would confuse also keep the stretch in which they differ."""
    shorts, apart = [shortened(label, length) for label in labels], []
    for label, short in zip(labels, shorts, strict=True):
        alike = {other for other, same in zip(labels, shorts, strict=True) if same == short}
        if len(alike) > 1:
            first = max(0, _shared_start(alike) - _CONTEXT)
            after = max(0, _shared_start({other[first:][::-1] for other in alike}) - _CONTEXT)
            short = short.replace("…", f"…{label[first : len(label) - after]}…", 1)
        apart.append(short)
    return apart


def _shared_start(texts: set[str]) -> int:
    return len(list(itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))))
