"""Any layer as one plain 3x3 convolution, by folding neighbouring pixels into channels.

Upsampling, the convolution and the blur together reach one input pixel to each side. So they are a 3x3 convolution
whose outputs are the channels of 2x2 pixels, and the downsampling layer is one whose inputs are. That takes four times
the products, but one pass over memory. A thin layer also folds pixels of a row, until it fills the tensor cores' tile.
"""

from typing import NamedTuple

import torch

from stylegan_kernels.launching import is_hopper
from stylegan_kernels.layer.options import LayerCall

# As in csrc/folded_tiles.cuh.
TILE_ROWS, TILE_PIXELS, TILE_INPUTS, TILE_OUTPUTS, WARP_OUTPUTS = 16, 256, 32, 64, 16

MAX_ROW_FOLDED_CHANNELS = 128  # the weight grows with the square of the fold

# Measured on an H100.
MIN_TILES = 100
MAX_RESIZED_CHANNELS = 32  # on the finer side
THIN_IS_FASTER = ((False, 16, 16), (False, 32, 32), (True, 64, 32))  # (upsample, inputs, outputs), with no secant


class Fold(NamedTuple):
    rows: int
    columns: int
    channels: int

    @property
    def depth(self) -> int:
        return self.rows * self.columns * self.channels


class Folding(NamedTuple):
    rows: int  # of both folded maps
    columns: int
    source: Fold
    target: Fold

    def places(self, points: int) -> int:
        """How many tiles cover one sample's map."""
        return -(self.rows // -TILE_ROWS) * -(self.columns // -(TILE_PIXELS // TILE_ROWS // points))


def folding_of(call: LayerCall, down: bool) -> Folding | None:
    """None if no fold suits the layer's widths and size."""
    (_, inputs, height, width), outputs = call.x.raw.shape, call.output_shape[1]
    inputs, finer_in, finer_out = inputs * (3 if call.split else 1), 1 + down, 1 + call.options.upsample
    if inputs % 8 or outputs % WARP_OUTPUTS:
        return None
    for across in (1, 2, 4) if max(inputs, outputs) <= MAX_ROW_FOLDED_CHANNELS else (1,):
        source, target = Fold(finer_in, across * finer_in, inputs), Fold(finer_out, across * finer_out, outputs)
        if source.depth % TILE_INPUTS == 0 and target.depth % TILE_OUTPUTS == 0:
            whole = height % source.rows == 0 and width % source.columns == 0
            return Folding(height // source.rows, width // source.columns, source, target) if whole else None
    return None


def worthwhile_folding(call: LayerCall, down: bool) -> Folding | None:
    """The layer's folding, where the folded kernel can run it and is the fastest way."""
    if call.weight is None or not is_hopper(call.x.raw.device) or not (call.split or call.dtype == torch.float16):
        return None
    if (folding := folding_of(call, down)) is None:
        return None
    side = min(folding.rows * folding.target.rows, folding.columns * folding.target.columns)
    if (down or call.options.upsample) and (call.split or side < 2):  # the border's kernel takes neither
        return None
    return folding if _pays(call, folding) else None


def _pays(call: LayerCall, folding: Folding) -> bool:
    rows, columns, source, target = folding
    if source.rows != target.rows and min(source.channels, target.channels) > MAX_RESIZED_CHANNELS:
        return False
    if call.x.secant is None and source.rows == 1:
        if (call.options.upsample, source.channels, target.channels) in THIN_IS_FASTER:
            return False
        if call.x.pixel_norm and source.channels <= 64:  # the thin kernels need no pass for it
            return False
    places = folding.places(call.points)
    tiles = len(call.x.raw) * places * target.depth // TILE_OUTPUTS
    return tiles >= MIN_TILES and 3 * rows * columns * call.points >= 2 * places * TILE_PIXELS
