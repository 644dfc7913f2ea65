"""Progressive growing: the level of detail, the batch and the learning rate, by the images seen so far."""

import dataclasses
import math
from typing import NamedTuple

START_RESOLUTION = 8

_RATES = {128: 0.0015, 256: 0.002, 512: 0.003}


class Moment(NamedTuple):
    lod: float
    resolution: int  # the one being trained, or faded in
    batch_size: int  # over all ranks
    learning_rate: float

    @property
    def fade(self) -> float:
        """The share of the image that still comes from half the resolution."""
        return self.lod % 1


@dataclasses.dataclass(frozen=True)
class Schedule:
    """From `start_lod`, a phase at one resolution alternates with a phase that fades in the next."""

    resolution: int
    start_lod: float
    grow: bool = True
    phase_kimg: float = 600
    batch_size: int | None = None
    learning_rate: float | None = None
    ranks: int = 1

    def at(self, images: int) -> Moment:
        lod = self.start_lod
        if self.grow:
            top = math.ceil(lod)
            head_start = 1 + top - lod if top > lod else 0  # a checkpoint from the middle of a fade carries it on
            doublings, phases = divmod(images / 1000 / self.phase_kimg + head_start, 2)
            lod = max(top - doublings - max(phases - 1, 0), 0)
        resolution = self.resolution >> math.floor(lod)
        rate = self.learning_rate or _RATES.get(min(resolution, 512), 0.001)
        return Moment(float(lod), resolution, self.batch_size or self._paper_batch(resolution), rate)

    def _paper_batch(self, resolution: int) -> int:
        """The published tables for 1, 2, 4 and 8 GPUs. A rank's share is a power of two, so it splits into groups."""
        share = min(max(2048 // resolution // self.ranks, 4), 128)
        return self.ranks << (share.bit_length() - 1)


def first_lod(resolution: int) -> float:
    return max(math.log2(resolution / START_RESOLUTION), 0.0)
