"""Naming sets of a generator's layers."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from stylegan_fast.errors import InputError
from stylegan_fast.latents import Seeds
from stylegan_fast.models.generator import Generator

LayersLike = str | Iterable[int]


class Layers(NamedTuple):
    name: str  # coarse, middle, fine, or "" for a set given by number
    indices: list[int]

    @property
    def resolutions(self) -> str:
        first, last = (4 << self.indices[end] // 2 for end in (0, -1))
        return f"{first} px" if first == last else f"{first}-{last} px"

    def __str__(self) -> str:
        return f"layer{'s' if len(self.indices) > 1 else ''} {Seeds(self.indices)}"


def named_layers(G: Generator) -> dict[str, Layers]:
    """The paper's groups: 4-8 px, 16-32 px and 64 px up. A smaller network's finest block counts as fine."""
    blocks = len(G.config.widths) - int(G.config.lod)
    fine = min(4, blocks - 1)
    middle = (fine + 1) // 2
    bounds = {"coarse": (0, middle), "middle": (middle, fine), "fine": (fine, blocks)}
    return {name: Layers(name, list(range(2 * a, 2 * b))) for name, (a, b) in bounds.items() if a < b}


def parse_layers(G: Generator, layers: LayersLike) -> list[Layers]:
    """A set for each name in "coarse,fine", or the one set that "0-3,6" or integers give."""
    named, count = named_layers(G), G.config.num_layers
    words = re.findall(r"[^,;\s]+", layers.lower()) if isinstance(layers, str) else []
    if words and all(word in named for word in words):
        return [named[word] for word in words]
    problem = InputError(
        f"layers is {layers!r:.60}; this network takes {', '.join(named)}, or numbers from 0 to {count - 1} like 0-3"
    )
    try:
        numbers = Seeds(layers)
    except InputError:
        raise problem from None
    if any(index >= count for index in numbers):
        raise problem
    return [Layers("", sorted(set(numbers)))]
