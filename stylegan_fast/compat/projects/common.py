"""What the projects' twins share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stylegan_fast.compat.twins import Twin
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.noise import Noise, choose_noise


class TakesZ(Twin):
    def _example(self) -> tuple[Any, ...]:
        config = self._engine.config
        z = torch.randn(1, config.z_dim)
        return (z, torch.eye(1, config.c_dim)) if config.c_dim else (z,)


class TakesWs(Twin):
    def _example(self) -> tuple[Any, ...]:
        return (torch.randn(1, self._engine.config.num_layers, self._engine.config.w_dim),)


def live_tensors(model: nn.Module) -> dict[str, Tensor]:
    return model.state_dict(keep_vars=True)


def with_live_gains(blueprint: Blueprint, model: nn.Module, **attributes: str) -> Blueprint:
    """`attributes` says, for a parameter's name, which attribute of its module holds its run-time factor."""
    gains = {
        id(getattr(module, name)): float(vars(module)[attribute])
        for module in model.modules()
        for name, attribute in attributes.items()
        if attribute in vars(module) and hasattr(module, name)
    }
    weights = {name: w._replace(gain=gains.get(id(w.stored), w.gain)) for name, w in blueprint.weights.items()}
    return Blueprint(blueprint.config, weights)


def draw_map(layer: int, ws: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """As the projects draw it, so that `torch.manual_seed` gives their images."""
    size = 4 << layer // 2
    return torch.randn(ws.shape[0], 1, size, size, device=ws.device, dtype=dtype)


def host_noise(layers: int, ws: Tensor) -> Noise:
    """For projects that draw on the host, which takes many times longer than a GPU does for the whole image."""
    if ws.device.type == "cpu":
        return Noise(maps=tuple([draw_map(layer, ws) for layer in range(layers)]))
    return choose_noise("random", ws.shape[0], ws.device)


def are_maps(maps: Sequence[Any], batch: int, per_block: int) -> bool:
    """Whether each is None or [N or 1, 1, r, r]. The projects' own code also takes whatever broadcasts."""
    for index, given in enumerate(maps):
        size = 4 << index // per_block
        if given is not None and getattr(given, "shape", None) not in ((batch, 1, size, size), (1, 1, size, size)):
            return False
    return True
