"""Bringing one checkpoint after another to the device, with no wait for the disk and nothing recorded anew."""

import dataclasses
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch

from stylegan_fast import __version__
from stylegan_fast.batching import one_ahead
from stylegan_fast.checkpoints import load_generator
from stylegan_fast.checkpoints.formats.genforce_config import config_beside
from stylegan_fast.checkpoints.reading import AbsentError
from stylegan_fast.data.digests import settled_stamp
from stylegan_fast.fingerprints import json_fingerprint, network_fingerprint
from stylegan_fast.models.generator import Generator
from stylegan_fast.sweeping.finding import Entry
from stylegan_fast.sweeping.store import explain


class Loaded(NamedTuple):
    """A generator on the host and the hash of its weights, or else why there is none."""

    generator: Generator | None = None
    weights: str = ""
    stamp: str | None = None  # of the file, from before it was read
    error: str = ""
    absent: bool = False  # the file is sound, but holds something else


class Loader(NamedTuple):
    precision: str
    resolution: int | None

    def stamp(self, entry: Entry) -> str | None:
        """Changes whenever the file's generator could, so a file that was measured need not be read again."""
        try:
            stamps = [settled_stamp(entry.source)]
            if (config := config_beside(entry.source)).is_file():
                stamps.append(settled_stamp(str(config)))
        except (OSError, ValueError):  # it may be a URL
            return None
        settled = [stamp.hex() for stamp in stamps if stamp]
        return json_fingerprint([*settled, self.resolution, __version__]) if len(settled) == len(stamps) else None

    def load(self, entry: Entry) -> Loaded:
        stamp = self.stamp(entry)
        try:
            generator = load_generator(entry.source, "cpu", self.precision, resolution=self.resolution)
        except Exception as error:  # whatever one file does, the rest go on
            message = explain(error).removeprefix(f"{entry.source}: ")
            return Loaded(error=message, absent=isinstance(error.__cause__, AbsentError))
        return Loaded(generator, network_fingerprint(generator), stamp)

    def load_ahead(self, entries: Iterable[Entry]) -> Iterator[tuple[Entry, Loaded]]:
        """Another thread reads the next file meanwhile. It stays on the host, so CUDA graphs are still recorded."""
        with ThreadPoolExecutor(1, "checkpoints") as reader:
            for entry, loading in one_ahead((entry, reader.submit(self.load, entry)) for entry in entries):
                yield entry, loading.result()


class Resident:
    """The one generator on the device. CUDA graphs hold its weights' addresses, so new weights are copied into it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.generator: Generator | None = None

    def take(self, incoming: Generator) -> Generator:
        """A generator on the device that equals `incoming`, until the next call."""
        if self.generator is None or _architecture(self.generator) != _architecture(incoming):
            self.generator = None  # its graphs' memory goes before the next model's comes
            with torch.inference_mode(False):
                self.generator = incoming.to(self.device)
            return self.generator
        self.generator.load_state_dict(incoming.state_dict())
        for module in self.generator.modules():
            if "config" in vars(module):  # the level of detail changes from one snapshot to the next
                vars(module)["config"] = incoming.config
        return self.generator


def _architecture(generator: Generator) -> object:
    return dataclasses.replace(generator.config, lod=0.0)
