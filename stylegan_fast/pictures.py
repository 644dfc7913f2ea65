"""Between the forms that a picture takes: bytes, a network's floats, Pillow images and Matplotlib charts."""

import io
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, PngImagePlugin
from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# In the header of each figure that we save, so that an image set knows it under any name. Stored files rely on it.
FIGURE_MARK = "stylegan-fast figure"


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
