"""Building a model from a config and weights that were declared in someone else's layout."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from stylegan_fast.errors import InputError
from stylegan_fast.models.config import GeneratorConfig
from stylegan_fast.models.declared import declarations, declared_weights
from stylegan_fast.models.generator import Generator
from stylegan_kernels import Weight, seeded_noise

W_AVG_SAMPLES = 10240

Model = TypeVar("Model", bound=nn.Module)


class Blueprint(NamedTuple):
    """A generator's config, and its weights under the names of `Generator.state_dict()`.

    Each declaration must read as the ops take it, give or take axes of size one: dense [out, in], convolution
    [out, in, 3, 3] (for an upsampling layer, the kernel of conv(up(x))), projection [out, w_dim, 4, 4].
    Noise maps and `mapping.w_avg` may be left out; they are then drawn and estimated, from fixed seeds.
    """

    config: GeneratorConfig
    weights: Mapping[str, Weight]


def build_generator(blueprint: Blueprint) -> Generator:
    """A float32 generator on the CPU, frozen and in evaluation mode."""
    generator = build(Generator, *blueprint, optional=(".noise_const", ".w_avg"))
    for layer in generator.synthesis.layers if blueprint.config.noise else ():
        if f"synthesis.b{layer.resolution}.conv{layer.index % 2}.noise_const" not in blueprint.weights:
            seed = torch.zeros(1, dtype=torch.int64, device="cpu")
            layer.noise_const.copy_(
                seeded_noise(seed, layer.noise_stream, *layer.noise_const.shape, backend="reference")[0, 0]
            )
    if "mapping.w_avg" not in blueprint.weights and blueprint.config.mapping_widths:
        generator.mapping.w_avg.copy_(_mean_w(generator))
    return generator


def build(model_type: type[Model], config: Any, weights: Mapping[str, Weight], optional: tuple[str, ...] = ()) -> Model:
    """Copies `weights` into a model's own layout, values unscaled; gains that differ go into its config.

    Tensors whose names end in one of `optional` may be missing, and are then zero.
    """
    with torch.device("meta"):  # nothing is allocated until the weights are known to fit
        usual = declared_weights(model_type(dataclasses.replace(config, gains=())))
        _check(usual, weights, optional)
        gains = [(name, w.gain) for name, w in weights.items() if not math.isclose(w.gain, usual[name].gain)]
        model = model_type(dataclasses.replace(config, gains=tuple(sorted(gains))))
    for full_name, module, name in declarations(model):
        own = module.declared(name)
        with torch.inference_mode(False), torch.no_grad():
            stored = torch.empty_strided(own.stored.shape, own.stored.stride(), dtype=torch.float32, device="cpu")
            if (given := weights.get(full_name)) is None:
                stored.zero_()
            else:
                values = given.view.flip(-2, -1) if given.flip != own.flip else given.view
                own._replace(stored=stored).view.copy_(values.reshape(own.view.shape))
            if not stored.isfinite().all():
                raise InputError(f"tensor {full_name} has non-finite values (NaN or infinity)")
            setattr(module, name, nn.Parameter(stored, False) if isinstance(own.stored, nn.Parameter) else stored)
    return model.eval()


def share_generator(blueprint: Blueprint) -> Generator:
    """A generator over the blueprint's very tensors, in their own layout. It has no terms for those left out."""
    with torch.device("meta"):
        generator = Generator(blueprint.config)
    _check(declared_weights(generator), blueprint.weights, (".noise_const", ".w_avg", ".b4.conv0.bias"))
    share_weights(generator, blueprint.weights)
    return generator.eval()


def share_weights(model: nn.Module, weights: Mapping[str, Weight]) -> None:
    for full_name, module, name in list(declarations(model)):
        if (given := weights.get(full_name)) is None:
            del module.forms[name]
        else:  # not setattr, which would refuse the plain tensors of a functional call
            home: dict[str, Any] = module._parameters if name in module._parameters else module._buffers
            home[name], module.forms[name] = given.stored, given[1:]


def _check(usual: Mapping[str, Weight], weights: Mapping[str, Weight], optional: tuple[str, ...]) -> None:
    if missing := [name for name in usual if name not in weights and not name.endswith(optional)]:
        raise InputError(f"tensor {missing[0]} is missing")
    for name, weight in weights.items():
        if name not in usual:
            raise InputError(f"tensor {name} has no place in this architecture")
        given, wanted = list(weight.view.shape), list(usual[name].view.shape)
        if [size for size in given if size != 1] != [size for size in wanted if size != 1]:
            raise InputError(f"tensor {name} has shape {given}, but this architecture needs {wanted}")
        if not weight.stored.is_floating_point():
            raise InputError(f"tensor {name} is {weight.stored.dtype}, not floating point")


def _mean_w(generator: Generator) -> Tensor:
    random = torch.Generator().manual_seed(0)
    total = torch.zeros_like(generator.mapping.w_avg)
    batch = 1024
    for _ in range(W_AVG_SAMPLES // batch):
        z = torch.randn(batch, generator.z_dim, generator=random, device="cpu")
        classes = torch.randint(generator.c_dim or 1, (batch,), generator=random, device="cpu")
        c = nn.functional.one_hot(classes, generator.c_dim) if generator.c_dim else None
        total += generator.mapping(z, c)[:, 0].sum(0)
    return total / W_AVG_SAMPLES
