"""The generator: a mapping network and a synthesis network."""

from typing import Any

import torch
from torch import Tensor, nn

from stylegan_fast.errors import InputError
from stylegan_fast.models.config import GeneratorConfig
from stylegan_fast.models.declared import set_gains
from stylegan_fast.models.mapping import MappingNetwork
from stylegan_fast.models.synthesis import SynthesisNetwork


class Generator(nn.Module):
    """Starts with the paper's random initial weights; `load_generator` gives a trained one."""

    def __init__(self, config: GeneratorConfig, precision: str = "auto") -> None:
        super().__init__()
        self.config = config
        self.z_dim, self.c_dim, self.w_dim, self.num_ws = config.z_dim, config.c_dim, config.w_dim, config.num_ws
        self.img_resolution, self.img_channels = config.img_resolution, config.img_channels
        self.mapping, self.synthesis = MappingNetwork(config), SynthesisNetwork(config)
        self.precision = precision
        self.credit = ""  # who made the weights, and their licence
        set_gains(self, dict(config.gains))

    @property
    def precision(self) -> str:
        """ "auto" is float16 where the kernels run and float32 elsewhere; or "float16", or "float32"."""
        return self.synthesis.executor.precision

    @precision.setter
    def precision(self, precision: str) -> None:
        self.synthesis.executor.precision = precision

    @property
    def device(self) -> torch.device:
        return self.mapping.w_avg.device

    def forward(
        self,
        z: Tensor,
        c: Tensor | None = None,
        truncation_psi: float = 1,
        truncation_cutoff: int | None = None,
        noise_mode: str = "random",
        **synthesis_options: Any,
    ) -> Tensor:
        """Images for `z` [N, z_dim]: float32 [N, C, H, W], about [-1, 1] and not clamped."""
        ws = self.mapping(z, c, truncation_psi=truncation_psi, truncation_cutoff=truncation_cutoff)
        return self.synthesis(ws, noise_mode=noise_mode, **synthesis_options)


def require_generator(model: object) -> None:
    if not isinstance(model, Generator):
        raise InputError(f"expected a generator from load_generator, not a {type(model).__name__}")
