"""What readers share: declaring equalised weights, and inferring a config from a list of layers."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from stylegan_fast.checkpoints.state import State
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.config import MAX_MAPPING_LAYERS, MAX_RESOLUTION, DiscriminatorConfig, GeneratorConfig
from stylegan_kernels import Weight

HE_GAIN = math.sqrt(2)
MAPPING_RATE = 0.01
TRANSPOSED = (1, 0, 2, 3)  # from [in, out, kh, kw]
TENSORFLOW = (3, 2, 0, 1)  # from [kh, kw, in, out]
PROGRESSIVE_GAN: dict[str, Any] = {"const_input": False, "blur": False, "pixel_norm": True, "instance_norm": False}

Affine = tuple[Weight, Weight]  # a weight and its bias


class Layer(NamedTuple):
    weight: Weight  # of layer 0: the constant [1, C, 4, 4], or the projection [C, w_dim, 4, 4]
    bias: Weight
    noise_strength: Weight | None = None
    noise_const: Weight | None = None
    style: Affine | None = None


class DiscriminatorBlueprint(NamedTuple):
    """A discriminator's config, and its weights under the names of `Discriminator.state_dict()`."""

    config: DiscriminatorConfig
    weights: Mapping[str, Weight]


class Scaling(NamedTuple):
    """The equalised learning rate."""

    gain: float = HE_GAIN
    rate: float = 1.0
    use_wscale: bool = True

    def weight(self, stored: Tensor, permutation: tuple[int, ...] | None = None, flip: bool = False) -> Weight:
        fan_in = math.prod(Weight(stored, 1, permutation).view.shape[1:])
        return Weight(stored, self.rate * (self.gain / math.sqrt(fan_in) if self.use_wscale else 1), permutation, flip)

    def affine(self, weight: Tensor, bias: Tensor, permutation: tuple[int, ...] | None = None) -> Affine:
        return self.weight(weight, permutation), Weight(bias, self.rate)


def upsamples(index: int) -> bool:
    return index > 0 and index % 2 == 0


def is_fused(index: int, fused_scale: bool | str) -> bool:
    """Whether a layer runs as a transposed convolution, which reads its kernel flipped."""
    return upsamples(index) and (4 << index // 2 >= 128 if fused_scale == "auto" else bool(fused_scale))


def assemble(
    state: State,
    blocks: int,
    layer: Callable[[int], Layer],
    output: Callable[[int], Affine],
    mapping_layers: int = 0,
    dense: Callable[[int], Affine] | None = None,
    *,
    w_avg: Tensor | None = None,
    label_embedding: Tensor | None = None,
    **options: Any,
) -> Blueprint:
    """Reads each layer, each block's toRGB and each mapping layer, by index. `options` go to the config."""
    check_blocks(blocks)
    if mapping_layers > MAX_MAPPING_LAYERS:
        raise CheckpointError(f"it has {mapping_layers} mapping layers; the limit is {MAX_MAPPING_LAYERS}")
    mapping = [dense(index) for index in range(mapping_layers)] if dense else []
    layers = [layer(index) for index in range(2 * blocks)]
    outputs = {
        level: output(level) for level in range(0 if options.get("coarse_outputs", True) else blocks - 1, blocks)
    }

    first = layers[0]
    if label_embedding is not None:
        options["c_dim"], options["z_dim"] = label_embedding.shape
    elif "z_dim" not in options:
        entry = mapping[0][0] if mapping else first.style[0] if first.style else first.weight
        options["z_dim"] = entry.view.shape[1] - options.get("c_dim", 0)
    config = GeneratorConfig(
        img_channels=outputs[blocks - 1][0].view.shape[0],
        widths=tuple(second.weight.view.shape[0] for second in layers[1::2]),
        mapping_widths=tuple(weight.view.shape[0] for weight, _ in mapping),
        styles=first.style is not None,
        noise=first.noise_strength is not None,
        **options,
    )
    weights = _named(config, mapping, layers, outputs)
    for name, tensor in (("w_avg", w_avg), ("label_embedding", label_embedding)):
        if tensor is not None:
            weights[f"mapping.{name}"] = Weight(tensor)
    state.check_all_read()
    _check_layouts(weights)
    return Blueprint(config, weights)


def assemble_discriminator(
    state: State, blocks: int, layer: Callable[[int, str], Affine], *, projects: bool | None = False, **options: Any
) -> DiscriminatorBlueprint:
    """Reads each layer by its block's level (0 is 4x4) and its name there. `options` go to the config.

    If it `projects`, each output is a label's score; None means that it does if there are several. Otherwise the
    outputs after the first are class logits.
    """
    check_blocks(blocks)
    affines = {}
    for level in range(blocks):
        has_input = options.get("coarse_inputs", True) or level == blocks - 1
        for name in ["fromrgb"] * has_input + (["conv0", "conv1"] if level else ["conv", "fc", "out"]):
            affines[f"b{4 << level}.{name}"] = layer(level, name)
    shapes = {home: weight.view.shape for home, (weight, _) in affines.items()}
    (width, inputs, *_), outputs = shapes["b4.conv"], shapes["b4.out"][0]
    projects = outputs > 1 if projects is None else projects
    config = DiscriminatorConfig(
        c_dim=outputs if projects else 0,
        classes=0 if projects else outputs - 1,
        img_channels=shapes[f"b{2 << blocks}.fromrgb"][1],
        widths=(width, *(shapes[f"b{4 << level}.conv0"][1] for level in range(1, blocks))),
        dense_width=shapes["b4.fc"][0],
        mbstd_features=max(0, inputs - width),
        **options,
    )
    state.check_all_read()
    weights = {
        f"{home}.{name}": affine[at] for home, affine in affines.items() for at, name in enumerate(("weight", "bias"))
    }
    _check_layouts(weights)
    return DiscriminatorBlueprint(config, weights)


def check_blocks(blocks: int) -> None:
    if not 1 <= blocks <= MAX_RESOLUTION.bit_length() - 2:
        raise CheckpointError(f"it has {blocks} blocks; the limits are 4 to {MAX_RESOLUTION} px")


def _check_layouts(weights: Mapping[str, Weight]) -> None:
    """Building overlooks axes of size one, so it would take a grey layer transposed, with the wrong fan-in's gain."""
    for name, weight in weights.items():
        home, _, kind = name.rpartition(".")
        if kind in ("weight", "projection"):
            shape, outputs = list(weight.view.shape), len(weights[f"{home}.bias"].stored)
            if shape[0] != outputs and outputs in shape[1:]:  # building refuses any other difference
                raise CheckpointError(
                    f"tensor {name} has shape {shape} as [outputs, inputs, ...], but its bias has length {outputs}; "
                    "it may be stored transposed"
                )


def _named(
    config: GeneratorConfig, mapping: Sequence[Affine], layers: Sequence[Layer], outputs: dict[int, Affine]
) -> dict[str, Weight]:
    weights: dict[str, Weight | None] = {}
    affines: dict[str, Affine | None] = {f"mapping.fc{index}": affine for index, affine in enumerate(mapping)}
    affines |= {f"synthesis.b{4 << level}.torgb": affine for level, affine in outputs.items()}
    for index, layer in enumerate(layers):
        home = f"synthesis.b{4 << index // 2}.conv{index % 2}"
        weights[f"{home}.{'weight' if index else 'const' if config.const_input else 'projection'}"] = layer.weight
        weights |= {f"{home}.{name}": getattr(layer, name) for name in ("bias", "noise_strength", "noise_const")}
        affines[f"{home}.affine"] = layer.style
    for home, affine in affines.items():
        weights[f"{home}.weight"], weights[f"{home}.bias"] = affine or (None, None)
    return {name: weight for name, weight in weights.items() if weight is not None}
