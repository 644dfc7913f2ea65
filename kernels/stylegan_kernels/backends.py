"""The one place that decides whether an op runs in CUDA C++, in Triton or in PyTorch."""

import contextlib
import functools
import importlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

BACKENDS = ("cuda", "triton", "reference")  # fastest first
ENVIRONMENT_VARIABLE = "STYLEGAN_FAST_BACKEND"
MIN_CAPABILITY = (8, 0)

# Given an op's arguments, an entry for each of its kernels: why it cannot take them, or None if it can.
Refusals = Callable[..., Mapping[str, str | None]]

_PLAIN_TYPES = frozenset([type(None), bool, int, float])
_NOTHING = contextlib.nullcontext()
_scope = threading.local()
_failures: dict[str, str] = {}  # backends that broke in use, and how


class BackendError(RuntimeError):
    """A backend that was asked for by name cannot run."""


@contextlib.contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Within this thread, ops use `name` where it has a kernel for the call, else the next slower backend.

    If `name` cannot run at all on an op's device, the op raises `BackendError`. "auto" never raises.
    """
    _check_name(name, "use_backend")
    previous = getattr(_scope, "name", None)
    _scope.name = name
    try:
        yield
    finally:
        _scope.name = previous


def requested_backend() -> str:
    name = getattr(_scope, "name", None) or os.environ.get(ENVIRONMENT_VARIABLE) or "auto"
    _check_name(name, ENVIRONMENT_VARIABLE)
    return name


def backend_problems(device: torch.device | str) -> dict[str, str | None]:
    """For each backend, why it cannot run on `device`, or None if it can."""
    return {name: _problem(name, torch.device(device)) for name in BACKENDS}


def best_backend(device: torch.device | str) -> str:
    """The fastest backend that ops on `device` will use."""
    device, name = torch.device(device), requested_backend()
    if name != "auto":
        if problem := _problem(name, device):
            raise BackendError(f"the {name} backend cannot run on {device}: {problem}")
        return name
    if device.type != "cuda":
        return "reference"
    return next(name for name in BACKENDS if _problem(name, device) is None)


def tensors_in(arguments: Sequence[Any]) -> list[Tensor]:
    """Every tensor in nested tuples and lists."""
    found = []
    for item in arguments:
        if isinstance(item, (tuple, list)):
            found += tensors_in(item)
        elif type(item) not in _PLAIN_TYPES and isinstance(item, Tensor):  # the second test is slow to say no
            found.append(item)
    return found


def wants_gradient(tensors: Sequence[Tensor | None]) -> bool:
    return is_transformed() or (torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors))


def is_transformed() -> bool:
    """Under forward-mode differentiation or `torch.func`, which only PyTorch's own ops can follow."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def is_batched(gradient: Tensor) -> bool:
    """Whether a backward pass may have been given many gradients as one, which only PyTorch's own ops can follow."""
    if torch.compiler.is_compiling():  # it cannot trace the question below
        return False
    return is_transformed() or torch._C._functorch.is_legacy_batchedtensor(gradient)


def may_be_vmapped() -> bool:
    if not torch._C._are_functorch_transforms_active():
        return is_transformed()  # a vectorised Jacobian in forward mode has a vmap of its own
    functorch = torch._C._functorch
    return torch.compiler.is_compiling() or any(
        level.key() == functorch.TransformType.Vmap for level in functorch.get_interpreter_stack()
    )


def runs_plainly_on_cpu(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing follows the ops on these tensors, so that a reference may take its shortcuts for a CPU."""
    if not tensors[0].is_cpu or torch.compiler.is_compiling() or isinstance(tensors[0], FakeTensor):
        return False
    # `make_fx` and FLOP counters are dispatch modes, and `jacobian(vectorize=True)` has a vmap of its own.
    if torch._C._len_torch_dispatch_stack() or torch._C._functorch.is_legacy_batchedtensor(tensors[0]):
        return False
    return not (torch.jit.is_tracing() or wants_gradient(tensors))


def device_of(arguments: Any) -> torch.device:
    """An op's arguments start with a tensor, perhaps inside tuples."""
    while isinstance(arguments, tuple):
        arguments = arguments[0]
    return arguments.device


def dispatch(op: str, args: tuple[Any, ...], refusals: Refusals, backend: str | None) -> Any:
    """Calls `run(*args)` in the module `<op>/<backend>.py`. A `backend` given here must run this very call."""
    device = device_of(args)
    if backend is not None and backend != "auto":
        _check_name(backend, "backend")
        if backend == "reference":
            return _run(op, backend, args, device)
        if problem := _problem(backend, device) or _refusal(backend, args, refusals(*args)):
            raise BackendError(f"the {backend} backend cannot run this {op} op on {device}: {problem}")
        return _run(op, backend, args, device)
    kernels = BACKENDS[BACKENDS.index(best_backend(device)) : -1]
    refused = refusals(*args) if kernels else {}
    for name in kernels:
        if _problem(name, device) or _refusal(name, args, refused):
            continue
        try:
            return _run(op, name, args, device)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton reports a missing or broken toolchain with many types
            if is_capturing(device):
                error.add_note("A kernel's first use cannot be captured: make the call once in float32 beforehand.")
                raise
            if requested_backend() != "auto":
                raise
            _run(op, "reference", args, device)  # if this fails too, the arguments are at fault
            _failures[name] = f"its {op} kernel failed ({type(error).__name__}: {error})"
            warnings.warn(f"stylegan-fast: not using the {name} backend: {_failures[name]}", stacklevel=3)
    return _run(op, "reference", args, device)


def is_capturing(device: torch.device) -> bool:
    """Whether this thread is recording a CUDA graph."""
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


@functools.cache
def extension() -> ModuleType | None:
    try:
        return importlib.import_module("stylegan_kernels._C")
    except ImportError:
        return None


@functools.cache
def _module(op: str, backend: str) -> ModuleType:
    return importlib.import_module(f"stylegan_kernels.{op}.{backend}")


def _run(op: str, backend: str, args: tuple[Any, ...], device: torch.device) -> Any:
    run = _module(op, backend).run
    if backend == "reference":
        with torch.autocast(device.type, enabled=False) if torch.is_autocast_enabled(device.type) else _NOTHING:
            return run(*args)
    # Kernels launch on the current device, whatever device their arguments are on.
    with torch.cuda.device(device) if device.type == "cuda" else _NOTHING:
        return run(*args)


def _refusal(backend: str, args: tuple[Any, ...], refused: Mapping[str, str | None]) -> str | None:
    if (refusal := refused.get(backend, "the op has no such kernel")) is not None:
        return refusal
    tensors = tensors_in(args)
    if wants_gradient(tensors):
        return "only the reference has gradients"
    if torch.jit.is_tracing():
        return "torch.jit.trace cannot record kernels"
    if any(t.dtype == torch.float64 for t in tensors):
        return "only the reference computes in float64"
    return None


def _problem(backend: str, device: torch.device) -> str | None:
    if backend == "reference":
        return None
    if problem := _failures.get(backend) or _triton_problem(device):  # the CUDA kernels work between Triton's
        return problem
    if backend == "cuda":
        module = extension()
        if module is None:
            return "the extension is not built; reinstall with nvcc on PATH"
        if module.emulated != (device.type == "cpu"):
            return f"the extension is not built for a {device.type} device"
        if "triton" in _failures:
            return "it needs the triton backend"
    return None


@functools.cache
def _triton_problem(device: torch.device) -> str | None:
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if device.type != "cuda" and not (interpreted and device.type == "cpu"):
        return "it needs a CUDA device"
    if device.type == "cuda":
        if torch.version.hip:
            return "it needs an NVIDIA GPU"
        if (capability := torch.cuda.get_device_capability(device)) < MIN_CAPABILITY:
            return "it needs compute capability {}.{}; this GPU has {}.{}".format(*MIN_CAPABILITY, *capability)
    try:
        importlib.import_module("triton")
    except ImportError as error:
        return f"Triton cannot be imported ({error})"
    return None


def _check_name(name: str, origin: str) -> None:
    if name != "auto" and name not in BACKENDS:
        raise BackendError(f"{origin}: unknown backend {name!r}; choose auto, {', '.join(BACKENDS)}")
