"""Modules whose parameters are stored unscaled, beside a declaration of how ops are to read them.

Folding a gain into its parameter would change Adam's effective learning rate, and would stop a module from
sharing the parameters of another project's model.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stylegan_kernels import Weight, grouped_linear

Form = tuple[float, tuple[int, ...] | None, bool]  # a Weight's gain, permutation and flip


class DeclaredModule(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.forms: dict[str, Form] = {}

    def declare(self, name: str, weight: Weight, *, trainable: bool = True) -> None:
        if trainable:
            self.register_parameter(name, nn.Parameter(weight.stored))
        else:
            self.register_buffer(name, weight.stored)
        self.forms[name] = weight[1:]

    def declared(self, name: str) -> Weight:
        stored = self._parameters.get(name)  # a module's attributes are slow, and each call reads a hundred
        return Weight(getattr(self, name) if stored is None else stored, *self.forms[name])

    def declared_or_none(self, name: str) -> Weight | None:
        return self.declared(name) if name in self.forms else None

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["gains"] = {name: form[0] for name, form in self.forms.items()}

    def _load_from_state_dict(self, state_dict: Any, prefix: str, local_metadata: Any, *rest: Any) -> None:
        """Weights from a model with other gains keep their effective values."""
        for name, gain in local_metadata.get("gains", {}).items():
            if name in self.forms and prefix + name in state_dict and gain != self.forms[name][0]:
                state_dict[prefix + name] = state_dict[prefix + name] * (gain / self.forms[name][0])
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)


class Dense(DeclaredModule):
    """A dense layer with the equalised learning rate, then a leaky ReLU unless `slope` is 1."""

    def __init__(self, inputs: int, outputs: int, *, gain: float, rate: float = 1.0, slope: float = 1.0) -> None:
        super().__init__()
        self.slope = slope
        self.declare("weight", Weight(random_normal(outputs, inputs, deviation=1 / rate), gain * rate * inputs**-0.5))
        self.declare("bias", Weight(torch.zeros(outputs), rate))

    def forward(self, x: Tensor) -> Tensor:
        return grouped_linear(x[:, None], [self.declared("weight")], [self.declared("bias")], slope=self.slope)[0]


def random_normal(*shape: int, deviation: float = 1.0) -> Tensor:
    values = torch.empty(shape)
    return values if values.is_meta else values.normal_(0, deviation)  # drawing on meta takes seconds of imports


def random_kernel(outputs: int, inputs: int, size: int) -> Tensor:
    """Channels-last, which convolutions on a CPU read without a copy."""
    return random_normal(outputs, size, size, inputs).permute(0, 3, 1, 2)


def declarations(model: nn.Module) -> Iterator[tuple[str, DeclaredModule, str]]:
    """Each declared tensor's full name, its module, and its name there."""
    for prefix, module in model.named_modules():
        if isinstance(module, DeclaredModule):
            for name in module.forms:
                yield f"{prefix}.{name}".lstrip("."), module, name


def declared_weights(model: nn.Module) -> dict[str, Weight]:
    return {full_name: module.declared(name) for full_name, module, name in declarations(model)}


def set_gains(model: nn.Module, gains: Mapping[str, float]) -> None:
    for full_name, module, name in declarations(model):
        if full_name in gains:
            module.forms[name] = (gains[full_name], *module.forms[name][1:])
