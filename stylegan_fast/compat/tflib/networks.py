"""Our models as the TensorFlow original's networks, with its defaults."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stylegan_fast.compat.tflib.running import Network, Shape
from stylegan_fast.compat.tflib.variables import Variable, VariableShape
from stylegan_fast.models.discriminator import Discriminator
from stylegan_fast.models.generator import Generator

DEFAULTS = {
    "truncation_psi": 0.7,
    "truncation_cutoff": 8,
    "truncation_psi_val": None,
    "truncation_cutoff_val": None,
    "randomize_noise": True,
}


class MappingNetwork(Network):
    def __init__(self, generator: Generator) -> None:
        inputs: list[Shape] = [[None, generator.z_dim], [None, generator.c_dim]]
        super().__init__("G_mapping", generator.mapping, inputs, [None, generator.num_ws, generator.w_dim])

    def compute(self, inputs: Sequence[Tensor], options: Mapping[str, Any], uint8: bool = False) -> Tensor:
        return self.module(*inputs, skip_w_avg_update=True)


class SynthesisNetwork(Network):
    draws_images = True

    def __init__(self, generator: Generator) -> None:
        size = generator.img_resolution
        inputs: list[Shape] = [[None, generator.num_ws, generator.w_dim]]
        super().__init__("G_synthesis", generator.synthesis, inputs, [None, generator.img_channels, size, size])
        level = nn.Module()
        level.register_buffer("lod", torch.tensor(float(generator.config.lod), device="cpu"))
        self.vars["lod"] = Variable("lod", level, "lod", VariableShape())
        for layer in generator.synthesis.layers if generator.config.noise else ():
            name = f"noise{layer.index}"
            self.vars[name] = Variable(
                name, layer, "noise_const", VariableShape([1, 1, layer.resolution, layer.resolution])
            )

    def compute(self, inputs: Sequence[Tensor], options: Mapping[str, Any], uint8: bool = False) -> Tensor:
        mode = "random" if options.get("randomize_noise", True) else "const"
        lod = 0.0 if options.get("structure") == "fixed" else float(self.get_var("lod"))
        return self.module(*inputs, noise_mode=mode if options.get("use_noise", True) else "none", lod=lod, uint8=uint8)


class GeneratorNetwork(Network):
    """`Gs` for any of our generators. `built_with` are a pickle's own arguments, which override the usual defaults."""

    draws_images = True
    module: Generator

    def __init__(self, generator: Generator, name: str = "Gs", built_with: Mapping[str, Any] | None = None) -> None:
        mapping, synthesis = MappingNetwork(generator), SynthesisNetwork(generator)
        super().__init__(name, generator, mapping.input_shapes, synthesis.output_shape)
        self.mapping, self.synthesis = mapping, synthesis
        self.static_kwargs = {key: (built_with or {}).get(key, usual) for key, usual in DEFAULTS.items()}
        synthesis.static_kwargs["randomize_noise"] = self.static_kwargs["randomize_noise"]
        self.vars["lod"] = synthesis.vars["lod"]
        config = generator.config
        if config.styles or config.mapping_widths or config.blur or (built_with or {}).get("func_name") == "G_style":
            self.components.update(mapping=mapping, synthesis=synthesis)
            self.vars["dlatent_avg"] = Variable(
                "dlatent_avg", generator.mapping, "w_avg", VariableShape([generator.w_dim])
            )
            self.vars |= {f"G_synthesis/{name}": variable for name, variable in synthesis.vars.items()}

    def compute(self, inputs: Sequence[Tensor], options: Mapping[str, Any], uint8: bool = False) -> Tensor:
        ws = self.mapping.compute(inputs, options)
        suffix = "_val" if options.get("is_validation") else ""
        psi, cutoff = options[f"truncation_psi{suffix}"], options[f"truncation_cutoff{suffix}"]
        if self.components and psi is not None and cutoff is not None:  # a Progressive GAN has no truncation
            ws = self.module.mapping.truncate(ws, psi, max(cutoff, 0))
        return self.synthesis.compute([ws], options, uint8)


class DiscriminatorNetwork(Network):
    def __init__(self, discriminator: Discriminator) -> None:
        size = discriminator.img_resolution
        inputs: list[Shape] = [[None, discriminator.img_channels, size, size], [None, discriminator.c_dim]]
        super().__init__("D", discriminator, inputs, [None, 1])

    def compute(self, inputs: Sequence[Tensor], options: Mapping[str, Any], uint8: bool = False) -> Tensor:
        return self.module(*inputs)
