"""A chain of links as one node of autograd's graph, whose backward pass runs on the kernels.

What the walks cannot give (most higher derivatives, or a gradient that overflowed float16) comes from running the
chain again through the reference, under autograd.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stylegan_fast.models.backward import Tape, Walk, is_piecewise_linear, walk_back, walk_forward
from stylegan_fast.models.guard import left_to_caller, present_scope
from stylegan_fast.models.links import TO_RGB, Link, apply_links
from stylegan_fast.models.plan import Arithmetic, Part
from stylegan_kernels import Deferred, Scaled
from stylegan_kernels.backends import is_batched

Tensors = Sequence[Any]  # the chain's input, then each link's tensors; None where a link has none


def run_taped(links: Sequence[Link], x: Deferred, arithmetic: Arithmetic) -> Part:
    """The chain's real result, and its risks. `x` must be bare."""
    tensors = [x.raw, *[tensor for link in links for tensor in link.tensors()]]
    dtype = torch.float16 if arithmetic.guarded else arithmetic.dtype
    return _Chain.apply((links, x.risks, dtype), *tensors)


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chain: tuple[Sequence[Link], Tensor | None, torch.dtype], *tensors: Any) -> Part:
        links, risks, ctx.dtype = chain
        ctx.links = [link._replace(style=None, noise=None) for link in links]  # saved tensors go with the backward pass
        ctx.scope = present_scope()
        y, kept = Deferred(tensors[0], risks=risks), []
        for link in links:
            y = link.keeping_norm().apply(y)
            kept += [None if link.kind == TO_RGB else y.raw, y.affine, y.norm]  # the caller may overwrite images
        ctx.save_for_backward(*kept, *tensors)
        ctx.mark_non_differentiable(risk := y.risk())
        # The caller could not change a view in place, and a detached tensor counts as none.
        return y.raw.detach() if ctx.links[-1].kind == TO_RGB else y.activation(), risk

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = ctx.saved_tensors, 3 * len(ctx.links)
        tape, tensors = _tape(ctx, saved[:count], saved[count:]), saved[count:]
        wanted, again = _wanted(ctx, tensors), torch.is_grad_enabled()
        is_penalty = again and wanted[0] and not any(wanted[1:]) and is_piecewise_linear(tape.links)
        if (is_penalty or not again) and not is_batched(upstream):
            with torch.no_grad(), ctx.scope():
                walk = _trusted(walk_back(tape, upstream, _by_link(wanted, tape.links), wanted[0], keep=again))
            if walk is not None:
                end = _InputGradient.apply((ctx, walk, saved[:count]), upstream, *tensors) if again else walk.end
                return None, end, *[gradient for found in walk.gradients for gradient in found]
        return None, *_by_autograd(lambda given: _result(tape.links, given), tensors, wanted, upstream)


class _InputGradient(torch.autograd.Function):
    """A finished walk back through a piecewise linear chain, as a function of where it began and of the weights."""

    @staticmethod
    def forward(ctx: Any, chain: tuple[Any, Walk, Tensors], *tensors: Any) -> Tensor:
        origin, walk, kept = chain
        ctx.links, ctx.dtype, ctx.scope = origin.links, origin.dtype, origin.scope
        ctx.save_for_backward(*kept, *[tensor for product in walk.products for tensor in product], *tensors)
        assert walk.end is not None
        return walk.end.detach()

    @staticmethod
    def backward(ctx: Any, change: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = ctx.saved_tensors, len(ctx.links)
        kept, products, tensors = saved[: 3 * count], saved[3 * count : 5 * count], saved[5 * count :]
        tape, wanted = _tape(ctx, kept, tensors[1:]), _wanted(ctx, tensors)
        if not torch.is_grad_enabled() and not is_batched(change):
            scaled = [Scaled(*pair) for pair in zip(products[::2], products[1::2], strict=True)]
            with ctx.scope():
                walk = _trusted(walk_forward(tape, scaled, change, _by_link(wanted[1:], tape.links)))
            if walk is not None:
                found = [walk.end, None, *[gradient for found in walk.gradients for gradient in found]]
                return None, *_or_zeros(found, tensors, wanted)

        def input_gradient(given: Tensors) -> Tensor:
            result = _result(tape.links, given[1:])
            return torch.autograd.grad(result, given[1], given[0], create_graph=True)[0]

        return None, *_by_autograd(input_gradient, tensors, wanted, change)


def _by_link(items: Sequence[Any], links: Sequence[Link]) -> list[Sequence[Any]]:
    """Leaves out the first item, which is the input's."""
    size = (len(items) - 1) // len(links)
    return [items[first : first + size] for first in range(1, len(items), size)]


def _relinked(links: Sequence[Link], tensors: Tensors) -> list[Link]:
    return [link.with_tensors(own) for link, own in zip(links, _by_link(tensors, links), strict=True)]


def _tape(ctx: Any, kept: Tensors, tensors: Tensors) -> Tape:
    parts = zip(ctx.links, kept[::3], kept[1::3], kept[2::3], strict=True)
    results = [Deferred(raw, affine, link.options.defers_pixel_norm, norm=norm) for link, raw, affine, norm in parts]
    return Tape(_relinked(ctx.links, tensors), [Deferred(tensors[0]), *results], ctx.dtype)


def _wanted(ctx: Any, tensors: Tensors) -> list[bool]:
    """Which gradients this backward pass will use. `needs_input_grad` would also name weights that it ignores."""
    nodes = (node for node, _ in ctx.next_functions)
    return [tensor is not None and _will_be_used(next(nodes)) for tensor in tensors]


def _will_be_used(node: Any) -> bool:
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # how it answers for a leaf that `torch.autograd.grad` was asked about
        return True


def _trusted(walk: Walk) -> Walk | None:
    """None after an overflow."""
    return walk if walk.risk is None or left_to_caller(walk.risk) or walk.risk.isfinite().all() else None


def _or_zeros(found: Tensors, tensors: Tensors, wanted: Sequence[bool]) -> list[Tensor | None]:
    triples = zip(found, tensors, wanted, strict=True)
    return [
        None if not wants else torch.zeros_like(t) if gradient is None else gradient for gradient, t, wants in triples
    ]


def _result(links: Sequence[Link], tensors: Tensors) -> Tensor:
    exact = [link._replace(arithmetic=Arithmetic(torch.float32)) for link in _relinked(links, tensors)]
    return apply_links(exact, Deferred(tensors[0])).activation()


def _by_autograd(
    function: Callable[[Tensors], Tensor], tensors: Tensors, wanted: Sequence[bool], upstream: Tensor
) -> list[Tensor | None]:
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep a tensor that is given twice, or that also made the input, from being counted twice.
        aliases = [None if tensor is None else tensor.view_as(tensor) for tensor in tensors]
        asked = [alias for alias, wants in zip(aliases, wanted, strict=True) if wants and alias is not None]
        found = iter(torch.autograd.grad(function(aliases), asked, upstream, create_graph=again, allow_unused=True))
    return _or_zeros([next(found) if wants else None for wants in wanted], tensors, wanted)
