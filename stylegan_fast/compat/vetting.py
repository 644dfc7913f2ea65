"""Making sure that a model is the architecture that its tensors' names suggest. Forks are common."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from stylegan_fast.compat.twins import Twin, with_children
from stylegan_fast.compat.watch import HOOKS, own_hooks
from stylegan_fast.errors import InputError
from stylegan_fast.models.config import GeneratorConfig

TOLERANCE = 1e-3  # relative RMS; float32 rounding gives a hundredth of this

_STANDARD_MODULES = (
    *(nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.Identity, nn.Linear, nn.Conv2d),
    *(nn.LeakyReLU, nn.InstanceNorm2d, nn.Upsample, nn.Tanh, nn.Hardtanh),
)
_SETTINGS = {"negative_slope": 0.2, "space_of_latent": "w", "mode": "nearest", "padding_mode": "zeros"}


def check_signature(name: str, part: nn.Module, kind: type[Twin]) -> None:
    theirs, ours = (_arguments(cls) for cls in (type(part), kind))
    if theirs != ours:
        raise InputError(f"{name or 'it'} takes ({theirs}), but the project's own takes ({ours})")


def check_settings(name: str, model: nn.Module, config: GeneratorConfig) -> None:
    part = model.get_submodule(name)
    classes = (*type(model).__mro__, *type(part).__mro__)
    homes = {cls.__module__ for cls in classes if not cls.__module__.startswith("torch.")}
    for place, module in part.named_modules(prefix=name):
        kind = type(module)
        if kind not in _STANDARD_MODULES and kind.__module__ not in homes:
            raise InputError(f"{place} is a {kind.__name__}, which is no part of this architecture")
        epsilon = config.norm_epsilon if "Instance" in kind.__name__ else 1e-8
        for setting, usual in (_SETTINGS | {"eps": epsilon, "epsilon": epsilon}).items():
            if (value := vars(module).get(setting, usual)) != usual:
                raise InputError(f"{place}.{setting} is {value!r}; only {usual!r} is supported")


def trial_copy(module: nn.Module) -> nn.Module:
    """In float32 on the CPU, without the caller's hooks, at full detail, and with no term left at a neutral start."""

    def varied(tensor: Tensor | None) -> Tensor | None:
        if tensor is None:
            return None
        if tensor.is_meta:
            raise InputError("its tensors are on the meta device; load its weights first")
        values = tensor.detach().to("cpu", torch.float32)
        if values.ndim == 0:
            return torch.zeros(())
        neutral = not values.any() or (values == 1).all()
        return values + 0.2 * torch.randn_like(values) if neutral else values

    copy = with_children(
        module, {name: trial_copy(child) for name, child in module._modules.items() if child is not None}
    )
    state = vars(copy)
    state.pop("forward", None)
    state.update({kind: own_hooks(state[kind]) for kind in HOOKS}, training=False)
    for kind in ("_parameters", "_buffers"):
        state[kind] = {name: varied(tensor) for name, tensor in state[kind].items()}
    if "noise" in state:  # lernapparat's fixed maps are plain attributes, of any batch size and device
        state["noise"] = None
    return copy


def check_results(name: str, part: nn.Module, twin: Twin) -> None:
    """Code can differ where no attribute shows it, so both compute one sample."""
    arguments = twin._example()
    with torch.random.fork_rng([]):
        theirs = _named(part(*arguments))
    ours, name = _named(twin(*arguments)), name or "its forward"
    if (wanted := _shapes(theirs)) != (given := _shapes(ours)):
        odd = next(key for key in (*wanted, *given) if wanted.get(key) != given.get(key))
        raise InputError(f"{name} returns {wanted.get(odd)} as {odd}, but the project's own returns {given.get(odd)}")
    for key, truth in theirs.items():
        if not (error := float((ours[key] - truth).norm() / truth.norm().clamp(min=1e-30))) <= TOLERANCE:
            raise InputError(
                f"the {key} of {name} differs from the project's by {error:.1%}: its code or a setting has been changed"
            )


def _arguments(cls: type[nn.Module]) -> str:
    parameters = list(inspect.signature(cls.forward).parameters.values())[1:]
    return ", ".join(
        "**" if p.kind is p.VAR_KEYWORD else p.name if p.default is p.empty else f"{p.name}={p.default!r}"
        for p in parameters
    )


def _named(result: Any) -> dict[str, Any]:
    results = result if isinstance(result, dict) else {"result": result}
    return {key: value for key, value in results.items() if value is not None}


def _shapes(results: dict[str, Any]) -> dict[str, Any]:
    return {key: list(value.shape) if isinstance(value, Tensor) else type(value) for key, value in results.items()}
