"""The encoder's file: safetensors with a versioned header, its generator's signature and, until done, Adam's state."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from stylegan_fast.checkpoints.containers import Checkpoint, write_tensors
from stylegan_fast.errors import CheckpointError, InputError, require_choice, require_count
from stylegan_fast.inversion.encoder_net import KINDS, Encoder
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_fast.latents import check_seed
from stylegan_fast.models.generator import Generator
from stylegan_fast.records import versioned
from stylegan_fast.scopes import seeded
from stylegan_kernels.deferred import wide_dtype

KEY, VERSION = "stylegan-fast-encoder", 1
SIGNATURE_TOLERANCE = 2e-3  # float32 on another device, or another format's gains, stay far below this
SIGNATURE_SAMPLES, SIGNATURE_SIZE = 4, 16
MAX_CUT = 10  # 64 px: training holds hundreds of samples of every early layer

Tensors = dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """With the generator, this decides the encoder."""

    kind: str
    cut: int
    steps: int
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, tuple(KINDS))
        if self.cut > MAX_CUT:
            raise InputError(f"cut is {self.cut}; an encoder undoes at most {MAX_CUT} early layers")
        vars(self).update(steps=require_count("steps", self.steps), seed=check_seed(self.seed))

    def __str__(self) -> str:
        return f"{self.kind}, cut {self.cut}, {self.steps} steps, seed {self.seed}"


class Header(NamedTuple):
    recipe: Recipe
    done: int  # steps
    credit: str = ""

    @property
    def finished(self) -> bool:
        return self.done == self.recipe.steps


@torch.no_grad()
def signature(G: Generator) -> Tensors:
    """What the generator makes of a few fixed seeds.

    A hash of the weights would not do: formats scale and order them differently, and some store no noise.
    """
    latents = SplitGenerator(G).draw_latents(range(SIGNATURE_SAMPLES))
    images = G.synthesis(latents[:, None].expand(-1, G.num_ws, -1), noise_mode="none", force_fp32=True)
    stride = max(1, G.img_resolution // SIGNATURE_SIZE)
    parts = {"latents": latents, "pixels": images[:, :, stride // 2 :: stride, stride // 2 :: stride]}
    return {name: part.to("cpu", torch.float32) for name, part in parts.items()}


def same_generator(stored: Mapping[str, Tensor], own: Tensors) -> bool:
    return all(
        name in stored
        and stored[name].shape == part.shape
        and bool((stored[name].float() - part).norm() <= SIGNATURE_TOLERANCE * part.norm())
        for name, part in own.items()
    )


def new_encoder(split: SplitGenerator, recipe: Recipe) -> Encoder:
    """Untrained, beside its generator. The caller's random state is left alone."""
    with seeded(recipe.seed):
        encoder = KINDS[recipe.kind](split)
    encoder.credit = split.G.credit  # it is derived from those weights
    encoder.to(split.G.device, wide_dtype(split.G.mapping.w_avg.dtype))
    return encoder.to(memory_format=torch.channels_last)


def write_encoder(path: Path, header: Header, parts: Mapping[str, Mapping[str, Tensor]], overwrite: bool) -> None:
    """`parts` are "encoder", "generator" (the signature) and perhaps "adam"."""
    tensors = {
        f"{part}.{name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for part, named in parts.items()
        for name, tensor in named.items()
    }
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path} was not written: training gave NaN or infinity by step {header.done}")
    fields = {"version": VERSION, **dataclasses.asdict(header.recipe), "done": header.done, "credit": header.credit}
    write_tensors(path, tensors, KEY, fields, overwrite)


def read_header(metadata: Mapping[str, str]) -> Header:
    if KEY not in metadata:
        raise CheckpointError("the file is not an encoder; `stylegan-fast train-encoder` makes one")
    with versioned(metadata[KEY], VERSION, f"its {KEY} metadata is damaged") as fields:
        recipe = Recipe(*(fields[field.name] for field in dataclasses.fields(Recipe)))
        return Header(recipe, range(recipe.steps + 1).index(fields["done"]), str(fields["credit"]))


def read_encoder(checkpoint: Checkpoint, G: Generator) -> tuple[Encoder, Header]:
    """Errors give the cause; callers add which file it is."""
    header = read_header(checkpoint.metadata)
    if not same_generator(checkpoint.part("generator"), signature(G)):
        raise CheckpointError(
            "this encoder was trained for another generator, or another snapshot of it, and its latents would be "
            "wrong; leave it out to have one trained, or run `stylegan-fast train-encoder`"
        )
    encoder = new_encoder(SplitGenerator(G, header.recipe.cut), header.recipe)
    encoder.load_state_dict(checked_like(checkpoint.part("encoder"), encoder.state_dict()))
    encoder.credit = header.credit
    return encoder, header


def checked_like(stored: Tensors, wanted: Mapping[str, Tensor]) -> Tensors:
    for name in sorted({*stored, *wanted}):
        if name not in stored or name not in wanted or stored[name].shape != wanted[name].shape:
            raise CheckpointError(f"tensor {name:.200} is missing, or does not fit an encoder of this generator")
        if not stored[name].isfinite().all():
            raise CheckpointError(f"tensor {name:.200} has non-finite values (NaN or infinity)")
    return stored
