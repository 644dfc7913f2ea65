"""Running another project's live generator on our kernels."""

import copy
import re
from typing import TypeVar

import torch
from torch import nn

from stylegan_fast.checkpoints.formats import FORMATS
from stylegan_fast.compat import vetting
from stylegan_fast.compat.engine import Engine
from stylegan_fast.compat.projects import PROJECTS
from stylegan_fast.compat.twins import Project, Twin, make_twin, with_children, without_twins
from stylegan_fast.errors import InputError
from stylegan_fast.models.generator import Generator
from stylegan_kernels import use_backend

Model = TypeVar("Model")


def accelerate(model: Model, precision: str = "auto") -> Model:
    """A faster `model`, with the same class, calls, parts, outputs and `state_dict()`, over the same tensors.

    `model` stays as it is, and an update to either is an update to both. Before returning, this computes one image
    on the CPU by both routes and compares them.

    Args:
        model: a generator of genforce, InterFaceGAN, rosinality's style-based-gan-pytorch, lernapparat or ganseeing.
        precision: "auto", "float16" or "float32".

    Raises:
        InputError: naming a model that is unknown, or the option or layer that the kernels cannot reproduce.
    """
    if isinstance(model, Generator):
        return model
    if not isinstance(model, nn.Module) and isinstance(inner := getattr(model, "model", None), nn.Module):
        holder = copy.copy(model)  # InterFaceGAN's generators are plain objects around their network
        vars(holder)["model"] = accelerate(inner, precision)
        return holder
    try:
        if not isinstance(model, nn.Module):
            raise InputError("it is not a torch.nn.Module; to open a file, use load_generator")
        original = without_twins(model)
        project = _recognize(original)
        _vet(original, project)
        twins = _twins(original, project, precision)
    except InputError as error:
        raise InputError(f"cannot accelerate {type(model).__module__}.{type(model).__qualname__}: {error}") from error
    fast = twins[""] if "" in twins else with_children(original, twins)
    fast.training = model.training
    return fast  # type: ignore[return-value]


def _recognize(model: nn.Module) -> Project:
    names, signatures = list(model.state_dict()), {format.name: format.signature for format in FORMATS}
    for project in PROJECTS:
        if any(re.match(signatures[project.format], name) for name in names):
            return project
    for project in PROJECTS:
        for name in names:
            if found := re.search(rf"\.(?:{signatures[project.format]})", name):
                raise InputError(f"it only holds a generator; accelerate its .{name[: found.start()]} instead")
    raise InputError(f"it is not a known generator ({', '.join(project.format for project in PROJECTS)})")


def _twins(model: nn.Module, project: Project, precision: str) -> dict[str, Twin]:
    engine = Engine(model, project.read, precision)
    return {name: make_twin(model.get_submodule(name), kind, engine) for name, kind in project.parts.items()}


def _vet(model: nn.Module, project: Project) -> None:
    with (
        torch.random.fork_rng([]),
        torch.no_grad(),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        use_backend("reference"),
    ):
        torch.default_generator.manual_seed(0)
        trial = vetting.trial_copy(model)
        try:
            twins = _twins(trial, project, "float32")
        except AttributeError as error:
            raise InputError(f"it resembles a {project.format}, but is another model: {error}") from error
        for name, twin in twins.items():
            if "forward" in vars(model) or "forward" in vars(model.get_submodule(name)):
                raise InputError("its forward has been replaced; accelerate it before it is wrapped")
            vetting.check_signature(name, trial.get_submodule(name), project.parts[name])
            vetting.check_settings(name, trial, twin._engine.config)
        for name, twin in twins.items():
            vetting.check_results(name, trial.get_submodule(name), twin)
