"""The training state: one versioned safetensors file from which a run carries on exactly."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stylegan_fast.checkpoints.containers import open_checkpoint, write_tensors
from stylegan_fast.checkpoints.native import TRAINING_KEY
from stylegan_fast.checkpoints.sources import blaming
from stylegan_fast.errors import InputError
from stylegan_fast.records import versioned
from stylegan_fast.training.settings import Settings
from stylegan_fast.training.trainer import Counters, Trainer

STATE_NAME = "training-state.safetensors"  # a name that `sweep` passes over
VERSION = 1


class State(NamedTuple):
    settings: dict[str, Any]  # those of `Settings`, and fingerprints of the data and the first networks
    counters: dict[str, Any]
    log: list[dict[str, float]]
    sums: dict[str, list[float]]  # towards the log's next row
    tensors: dict[str, Tensor]


def write_state(path: Path, state: State) -> None:
    header: dict[str, Any] = {"version": VERSION, **state._asdict()}
    write_tensors(path, header.pop("tensors"), TRAINING_KEY, header, overwrite=True)


def read_state(path: Path) -> State:
    with blaming(path):
        file = open_checkpoint(path)
        damaged = "the file is damaged, or is not a training state"
        with versioned(file.metadata.get(TRAINING_KEY, ""), VERSION, damaged) as header:
            counters = dataclasses.asdict(Counters(**header["counters"]))
            return State(dict(header["settings"]), counters, [*header["log"]], dict(header["sums"]), file.tensors)


def require_same(recorded: dict[str, Any], wanted: dict[str, Any], folder: Path) -> None:
    for name, value in wanted.items():
        before = recorded.get(name, getattr(Settings, name, None))  # an older run had a later option's default
        if before != value:
            others = {"data": "other images or labels", "network": "another starting network"}
            raise InputError(
                f"{folder} holds a run with {others.get(name, f'{name} {before!r}, not {value!r}')}; "
                "repeat its settings to resume it, or choose another folder"
            )


def tensors_of(trainer: Trainer) -> dict[str, Tensor]:
    return {name: t.to("cpu", memory_format=torch.contiguous_format).contiguous() for name, t in _live(trainer).items()}


def restore(trainer: Trainer, state: State) -> None:
    trainer.counters = Counters(**state.counters)
    for prefix, optimizer in trainer.optimizers.items():
        for name, weight in getattr(trainer, prefix).named_parameters():
            if f"adam.{prefix}.{name}.step" in state.tensors:
                moments = {key: torch.zeros_like(weight) for key in ("exp_avg", "exp_avg_sq")}
                optimizer.state[weight] = {
                    "step": torch.zeros((), device=weight.device if optimizer.defaults["fused"] else "cpu"),
                    **moments,
                }
    for name, tensor in _live(trainer).items():
        stored = state.tensors.get(name)
        if stored is None or stored.shape != tensor.shape or not stored.isfinite().all():
            raise InputError(f"the file is damaged: tensor {name} is missing, has another shape or is not finite")
        tensor.copy_(stored)


def _live(trainer: Trainer) -> dict[str, Tensor]:
    """Adam's first moment is left out: with a beta of 0, each step replaces it."""
    tensors: dict[str, Tensor] = {}
    for prefix in ("G", "D", "Gs"):
        tensors |= getattr(trainer, prefix).state_dict(prefix=f"{prefix}.")
    for prefix, optimizer in trainer.optimizers.items():
        for name, weight in getattr(trainer, prefix).named_parameters():
            if own := optimizer.state.get(weight):
                tensors |= {f"adam.{prefix}.{name}.{key}": own[key] for key in ("step", "exp_avg_sq")}
    return tensors
