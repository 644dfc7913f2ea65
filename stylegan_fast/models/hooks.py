"""Telling whether a module may be fused away, or must really be called."""

from torch import nn
from torch.nn.modules import module as every_module


def is_plain(module: nn.Module, expected: type[nn.Module]) -> bool:
    """False if anything would notice that `module` was not called: a hook, a compiler, a patch, another class."""
    return type(module) is expected and module._compiled_call_impl is None and not _is_hooked(module)


def is_stock(network: nn.Module) -> bool:
    """Whether its config and tensors say all that it does. No stored result can record a hook or a foreign module."""
    return all(
        type(part).__module__.startswith("stylegan_fast.") and not _is_hooked(part) for part in network.modules()
    )


def _is_hooked(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
        or every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
    )
