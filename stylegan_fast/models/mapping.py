"""The mapping network: z and labels to per-layer w."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stylegan_fast.errors import InputError
from stylegan_fast.models.arguments import as_input, checked_psi
from stylegan_fast.models.config import GeneratorConfig
from stylegan_fast.models.declared import DeclaredModule, Dense, random_normal
from stylegan_fast.models.graphs import GraphCache, GraphOwner
from stylegan_fast.models.hooks import is_plain
from stylegan_kernels import Weight, grouped_linear
from stylegan_kernels.deferred import pixel_norm

LEARNING_RATE_FACTOR = 0.01
W_AVG_DECAY = 0.995


class MappingNetwork(DeclaredModule, GraphOwner):
    """Dense layers `fc0`, `fc1`, ... With none, w is the normalised latent."""

    w_avg: Tensor

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.config, self.graphs = config, GraphCache()
        self.z_dim, self.c_dim, self.w_dim, self.num_ws = config.z_dim, config.c_dim, config.w_dim, config.num_ws
        self.num_layers = len(config.mapping_widths)
        if config.c_dim and config.label_mode == "embed":
            self.declare("label_embedding", Weight(random_normal(config.c_dim, config.z_dim)))
        inputs = config.mapping_input_dim
        for index, outputs in enumerate(config.mapping_widths):
            layer = Dense(inputs, outputs, gain=math.sqrt(2), rate=LEARNING_RATE_FACTOR, slope=config.mapping_slope)
            self.add_module(f"fc{index}", layer)
            inputs = outputs
        self.declare("w_avg", Weight(torch.zeros(config.w_dim)), trainable=False)

    def forward(
        self,
        z: Tensor,
        c: Tensor | None = None,
        truncation_psi: float = 1,
        truncation_cutoff: int | None = None,
        skip_w_avg_update: bool = False,
    ) -> Tensor:
        """A new [N, num_ws, w_dim] for `z` [N, z_dim] and, if the model is conditional, labels `c` [N, c_dim].

        Layers before `truncation_cutoff` (all, if None) move to `w_avg + truncation_psi * (w - w_avg)`.
        In training mode `w_avg` moves towards the batch's mean.
        """
        z = as_input("z", z, (None, self.z_dim), self.w_avg)
        if self.c_dim and c is None:
            raise InputError(f"this model is conditional: pass labels c of shape [N, {self.c_dim}]")
        c = as_input("c", c, (z.shape[0], self.c_dim), self.w_avg) if self.c_dim else None
        w = self._replayed(z, c)
        if self.training and not skip_w_avg_update and w.shape[0]:
            self.w_avg.lerp_(w.detach().mean(0).to(self.w_avg.dtype), 1 - W_AVG_DECAY)
        ws = w.unsqueeze(1).expand(-1, self.num_ws, -1).clone(memory_format=torch.contiguous_format)
        return self.truncate(ws, truncation_psi, truncation_cutoff)

    def truncate(self, ws: Tensor, psi: float, cutoff: int | None = None) -> Tensor:
        """`ws` [N, num_ws, w_dim], with the layers before `cutoff` (all, if None) scaled by `psi` about `w_avg`."""
        if cutoff is not None and cutoff < 0:
            raise InputError(f"truncation_cutoff is {cutoff}; expected a number of layers, or None for all")
        share = checked_psi(psi)
        if not isinstance(share, Tensor) and share == 1:
            return ws
        centre = self.w_avg.to(ws.dtype, copy=isinstance(share, Tensor))  # psi's gradient needs it as it is now
        moved = centre.lerp(ws[:, :cutoff], share.to(ws) if isinstance(share, Tensor) else share)
        return moved if cutoff is None else torch.cat([moved, ws[:, cutoff:]], 1)

    def _replayed(self, z: Tensor, c: Tensor | None) -> Tensor:
        layers: list[Dense] = [getattr(self, f"fc{index}") for index in range(self.num_layers)]
        if not (z.shape[0] and layers and all(is_plain(layer, Dense) for layer in layers)):
            return self._map([z, c], layers)
        weights = [module.declared(name) for module in (self, *layers) for name in module.forms]
        settings = self.config.label_mode, self.config.normalize_latents, *[layer.slope for layer in layers]
        return self.graphs.result(lambda inputs: self._map(inputs, layers), [z, c], weights, settings)

    def _map(self, inputs: Sequence[Tensor | None], layers: list[Dense]) -> Tensor:
        x, c = inputs
        assert x is not None
        if c is not None:
            if embedding := self.declared_or_none("label_embedding"):
                c = grouped_linear(c[:, None], [Weight(embedding.view.T, embedding.gain)])[0]
            x = torch.cat([pixel_norm(x) if self.config.label_mode == "normalize_then_concat" else x, c], 1)
        if self.config.normalize_latents:
            x = pixel_norm(x)
        for layer in layers:
            x = layer(x)
        return x
