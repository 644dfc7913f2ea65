"""Our generator over the live tensors of another project's."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.compat.layouts import Layouts
from stylegan_fast.compat.watch import Watch
from stylegan_fast.errors import InputError
from stylegan_fast.models.arguments import as_input
from stylegan_fast.models.blueprint import Blueprint, share_generator, share_weights
from stylegan_fast.models.fusion import Inputs
from stylegan_fast.models.generator import Generator
from stylegan_fast.models.hooks import is_plain
from stylegan_fast.models.layers import Chain
from stylegan_fast.models.noise import Noise
from stylegan_kernels import Weight, grouped_linear
from stylegan_kernels.backends import wants_gradient
from stylegan_kernels.deferred import PIXEL_NORM_EPSILON


class Engine:
    """Results have the type of the model's parameters, as the model's own do."""

    def __init__(self, model: nn.Module, read: Callable[[nn.Module], Blueprint], precision: str) -> None:
        self.model, self.read = model, read
        blueprint = self._blueprint()
        self.config, self.forms = blueprint.config, _forms(blueprint)
        self.generator = share_generator(blueprint)
        self.generator.precision = precision
        self.generator.mapping.num_ws = 1  # the projects repeat w themselves
        self._prepare()

    def can_replace(self, watch: Watch, altered: bool) -> bool:
        """Whether a fused call would give what the watched modules' own code gives, unless the caller is `altered`."""
        if not (altered or watch.is_altered()) and is_plain(self.generator, Generator):  # the latter sees global hooks
            if not watch.has_new_tensors():
                return True
            if self._follow_tensors():
                watch.remember_tensors()
                return True
        warnings.warn(
            f"stylegan-fast: {type(watch.modules[0]).__name__} has a hook inside it or has been altered, so it runs "
            "its own code. The results are right, but slower to come.",
            stacklevel=2,
        )
        return False

    def w(self, z: Tensor, c: Tensor | None = None) -> Tensor:
        mapping = self.generator.mapping
        return mapping(z, c)[:, 0].to(mapping.fc0.weight.dtype)  # type: ignore[union-attr]

    def ws_of_latent(self, z: Tensor) -> Tensor:
        """For a Progressive GAN, which has no mapping network."""
        z = as_input("z", z, (None, self.config.w_dim), self.like)
        return normalized(z)[:, None].expand(-1, self.config.num_layers, -1)

    def images(self, ws: Tensor, noise: Noise, lod: float = 0, *, full_size: bool = True) -> Tensor:
        """Only the layers that `lod` uses need a w."""
        self.config.check_lod(lod)
        synthesis, layers = self.generator.synthesis, self.layers_at(lod)
        chain = Chain(synthesis.executor, Inputs(None, self._checked(ws, layers), noise), False)
        if lod % 1:
            images = synthesis.draw(chain, lod, False)
        else:
            steps = self.steps[:layers]
            chain.waiting = list(map(self.layouts.arranged, steps)) if self.like.is_cpu else steps
            torgb = self.outputs[layers // 2 - 1]
            assert torgb is not None
            images = chain.images(torgb, False)
        if full_size and lod >= 1:
            images = F.interpolate(images, scale_factor=2 ** math.floor(lod))
        return images.to(self.like.dtype)

    def styles(self, ws: Tensor, lod: float) -> Sequence[Tensor]:
        """Each layer's [N, 2C], for the project that returns them."""
        layers = self.layers_at(lod)
        ws, weights, biases = self._checked(ws, layers), self.style_weights[:layers], self.style_biases[:layers]
        if torch.jit.is_tracing() or wants_gradient([ws, *[weight.stored for weight in weights + biases]]):
            return [style.to(self.like.dtype) for style in grouped_linear(ws, weights, biases)]

        def joined(inputs: Sequence[Tensor | None]) -> Tensor:
            assert inputs[0] is not None
            return torch.cat(grouped_linear(inputs[0], weights, biases), 1).to(self.like.dtype)

        with self.generator.mapping.graphs.infer(joined, [ws], weights + biases, "styles") as styles:
            return torch.ops.aten.split_with_sizes_copy.default(styles, self.style_sizes[:layers], 1)

    def layers_at(self, lod: float) -> int:
        return self.config.num_layers - 2 * math.floor(lod)

    def _checked(self, ws: Tensor, layers: int) -> Tensor:
        if ws.ndim == 3 and ws.shape[1] > layers:
            ws = ws[:, :layers]
        return as_input("w", ws, (None, layers, self.config.w_dim), self.like)

    def _blueprint(self) -> Blueprint:
        config, weights = self.read(self.model)
        # A tensor that the reader made up is a bias of zeros, and would stay behind when the model moves.
        live = {id(tensor) for tensor in self.model.state_dict(keep_vars=True).values()}
        weights = {name: weight for name, weight in weights.items() if id(weight.stored) in live}
        if config.mapping_widths:  # the projects truncate for themselves: this only shows the device and the type
            weights["mapping.w_avg"] = Weight(weights[f"mapping.fc{len(config.mapping_widths) - 1}.bias"].stored)
        return Blueprint(dataclasses.replace(config, lod=0), weights)

    def _follow_tensors(self) -> bool:
        try:
            blueprint = self._blueprint()
        except InputError:
            return False
        if blueprint.config != self.config or _forms(blueprint) != self.forms:
            return False
        share_weights(self.generator, blueprint.weights)
        self._prepare()
        return True

    def _prepare(self) -> None:
        """Looks up once what our own model looks up in each call, which pays for the watch."""
        synthesis = self.generator.synthesis
        self.like = synthesis.layers[1].declared("weight").stored
        self.steps = [layer.step(layer.affine) for layer in synthesis.layers]
        self.layouts = Layouts()
        self.outputs = [block.torgb for block in synthesis.blocks]
        self.style_weights = [step.style_weight for step in self.steps if step.style_weight]
        self.style_biases = [step.style_bias for step in self.steps if step.style_bias]
        self.style_sizes = [2 * step.channels for step in self.steps]


def normalized(z: Tensor) -> Tensor:
    """The pixel norm of [N, D], in one launch."""
    return F.rms_norm(z, z.shape[1:], eps=PIXEL_NORM_EPSILON)


def _forms(blueprint: Blueprint) -> dict[str, tuple[object, ...]]:
    return {name: (weight.stored.shape, *weight[1:]) for name, weight in blueprint.weights.items()}
