"""The variables that scripts read and set: noise maps, the mean w and the level of detail."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from stylegan_fast.errors import InputError


class VariableShape(tuple[int, ...]):
    def as_list(self) -> list[int]:
        return list(self)


@dataclasses.dataclass(frozen=True, eq=False)
class Variable:
    """A module's buffer, found by name at each use because `.to()` replaces it."""

    name: str
    module: nn.Module = dataclasses.field(repr=False)
    buffer: str = dataclasses.field(repr=False)
    shape: VariableShape

    def eval(self) -> np.ndarray:
        return (
            self.module.get_buffer(self.buffer).detach().to("cpu", torch.float32, copy=True).reshape(self.shape).numpy()
        )

    def load(self, value: Any) -> None:
        values, buffer = torch.tensor(np.array(value, np.float32)), self.module.get_buffer(self.buffer)
        if values.shape != self.shape:
            raise InputError(f"variable {self.name} has shape {list(self.shape)}, not {list(values.shape)}")
        buffer.detach().copy_(values.reshape(buffer.shape))


def run(fetches: Any) -> Any:
    """The values of a variable, or of a list, tuple or dictionary of them, as NumPy arrays."""
    if isinstance(fetches, Mapping):
        return {key: run(fetch) for key, fetch in fetches.items()}
    if isinstance(fetches, list | tuple):
        return type(fetches)(run(fetch) for fetch in fetches)
    if isinstance(fetches, torch.Tensor):  # from `get_output_for`
        return fetches.numpy(force=True)
    if not isinstance(fetches, Variable):
        raise InputError(f"cannot run a {type(fetches).__name__}; only variables and results of get_output_for")
    return fetches.eval()


def set_vars(var_to_value_dict: Mapping[Variable, Any]) -> None:
    for variable, value in var_to_value_dict.items():
        variable.load(value)
