"""Registers functions with `torch.library`, so that `torch.compile` calls them rather than trace into them.

Ops take nested named tuples, which a schema cannot. So every registered op has the same two arguments: the call's
tensors, and a Python literal that says where they go and holds everything else.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stylegan_kernels.deferred import Deferred, Secant
from stylegan_kernels.weights import Weight

_TUPLES: dict[str, Callable[..., Any]] = {"tuple": lambda *items: items}


def register_tuples(*types: type) -> None:
    """Lets these named tuples be arguments of registered ops."""
    _TUPLES.update({kind.__name__: kind for kind in types})


register_tuples(Deferred, Secant, Weight)


def register(
    name: str,
    function: Callable[..., Sequence[Tensor]],
    shapes: Callable[..., Sequence[Tensor]],
    tags: Sequence[torch.Tag] = (),
) -> Callable[..., list[Tensor]]:
    """`function` as the op `name`, whose backward pass raises. Its results must be new tensors.

    `shapes` takes the same arguments, and gives tensors of the same shapes and types without reading any values.
    """

    def implementation(called: Callable[..., Sequence[Tensor]]) -> Callable[[list[Tensor], str], list[Tensor]]:
        return lambda tensors, arguments: [t.contiguous() for t in called(*_rebuild(_parse(arguments), tensors))]

    op = torch.library.custom_op(
        name,
        implementation(function),
        mutates_args=(),
        schema="(Tensor[] tensors, str arguments) -> Tensor[]",
        tags=tags,
    )
    op.register_fake(implementation(shapes))

    def call(*arguments: Any) -> list[Tensor]:
        tensors: list[Tensor] = []
        literal = describe(arguments, tensors)
        # Tensors that need no gradient now stay attached: in an exported program, they may need one later.
        return op([tensor.detach() if tensor.requires_grad else tensor for tensor in tensors], literal)

    return call


def describe(node: Any, tensors: list[Tensor]) -> str:
    """The literal that stands for `node`, whose tensors are moved to `tensors`."""
    if isinstance(node, Tensor):
        tensors.append(node)
        return f"('tensor',{len(tensors) - 1})"
    if isinstance(node, torch.dtype):
        return f"('dtype','{str(node).removeprefix('torch.')}')"
    if isinstance(node, (tuple, list)):
        kind = "tuple" if isinstance(node, list) else type(node).__name__
        return f"('{kind}'," + ",".join([describe(item, tensors) for item in node]) + ")"
    if isinstance(node, str):
        return repr(node)
    # The compiler may have made a number symbolic; the literal needs its value.
    return str(node if node is None else torch.fx.experimental.symbolic_shapes.guard_scalar(node))


_parse = functools.lru_cache(256)(ast.literal_eval)


def _rebuild(node: Any, tensors: Sequence[Tensor]) -> Any:
    if not isinstance(node, tuple):
        return node
    kind, *items = node
    if kind == "tensor":
        return tensors[items[0]]
    if kind == "dtype":
        return getattr(torch, items[0])
    return _TUPLES[kind](*[_rebuild(item, tensors) for item in items])
