"""Reading all three networks of a training snapshot, from a path or from the open file that NVIDIA's scripts hold."""

import contextlib
import copy
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.checkpoints.discriminators import read_discriminator
from stylegan_fast.checkpoints.generators import read_generator
from stylegan_fast.checkpoints.reading import AbsentError
from stylegan_fast.checkpoints.sources import Source, blaming, locate
from stylegan_fast.checkpoints.tensorflow import read_build
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import build_generator
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator

_UNAVERAGED = {"Gs": "G", "generator_smooth": "generator", "g_running": "generator"}


class Snapshot(NamedTuple):
    """Frozen, in evaluation mode and on the CPU."""

    G: Generator  # a copy of `G_ema` if the file has only one generator
    D: Discriminator | None
    G_ema: Generator
    arguments: dict[str, dict[str, Any]]  # for "G" and "Gs" of a TensorFlow pickle, what they were built with


def read_snapshot(file: Source | BinaryIO, resolution: int | None) -> Snapshot:
    with _on_disk(file) as source:
        path, credit = locate(source)
        with blaming(path):
            checkpoint = open_checkpoint(path)
            reading = read_generator(checkpoint, resolution)
            averaged = build_generator(reading.blueprint)
            averaged.credit = reading.credit or credit
            part = re.sub(r"[^.]+$", lambda last: _UNAVERAGED.get(last[0], last[0]), reading.part)
            if part != reading.part and (part in checkpoint.networks or checkpoint.part(part)):
                plain = build_generator(read_generator(checkpoint, averaged.img_resolution, part).blueprint)
                plain.credit = averaged.credit
            else:
                plain, part = copy.deepcopy(averaged), reading.part
            places = {"G": part, "Gs": reading.part} if checkpoint.networks else {}
            builds = {name: read_build(checkpoint.networks[place]) for name, place in places.items()}
            try:
                discriminator = read_discriminator(checkpoint, resolution).build()
            except AbsentError:
                discriminator = None
    arguments = {name: {**b.defaults, **b.arguments, "func_name": b.function} for name, b in builds.items()}
    return Snapshot(plain, discriminator, averaged, arguments)


@contextlib.contextmanager
def _on_disk(file: Source | BinaryIO) -> Iterator[Source]:
    if isinstance(file, io.TextIOBase):
        raise CheckpointError(f"{getattr(file, 'name', 'the file')} is open as text; open it with mode 'rb'")
    if not hasattr(file, "read"):
        yield file
    elif type(file) is io.BufferedReader and _is_named(file) and not file.tell():
        yield Path(file.name)
    else:  # a download held in memory, or a stream that unpacks
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, Path(str(getattr(file, "name", "stream"))).name)
            with path.open("wb") as kept:
                shutil.copyfileobj(cast(BinaryIO, file), kept)
            yield path


def _is_named(file: io.BufferedReader) -> bool:
    """Whether its name still leads to it: the file may have been replaced, or the working folder changed."""
    path = Path(file.name) if isinstance(file.name, str) else None
    return path is not None and path.is_file() and os.path.samestat(path.stat(), os.fstat(file.fileno()))
