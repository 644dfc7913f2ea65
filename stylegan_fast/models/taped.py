"""A chain of links as one node of autograd's graph, whose backward pass runs on the kernels.

What the walks cannot give (most higher derivatives, or a gradient that overflowed float16) comes from running the
chain again through the reference, under autograd.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from stylegan_fast.models.backward import Tape, Walk, is_piecewise_linear, walk_back, walk_forward
from stylegan_fast.models.graphs import GraphCache
from stylegan_fast.models.guard import left_to_caller, present_scope
from stylegan_fast.models.links import TO_RGB, Link, apply_links
from stylegan_fast.models.plan import Arithmetic, Part
from stylegan_kernels import Deferred, Scaled
from stylegan_kernels.backends import is_batched

Tensors = Sequence[Any]  # the chain's input, then each link's tensors; None where a link has none


def run_taped(links: Sequence[Link], x: Deferred, arithmetic: Arithmetic, graphs: GraphCache) -> Part:
    """The chain's real result, and its risks. `x` must be bare."""
    tensors = [x.raw, *[tensor for link in links for tensor in link.tensors()]]
    dtype = torch.float16 if arithmetic.guarded else arithmetic.dtype
    return _Chain.apply((links, x.risks, dtype, graphs), *tensors)


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chain: tuple[Sequence[Link], Tensor | None, torch.dtype, GraphCache], *tensors: Any) -> Part:
        links, risks, ctx.dtype, ctx.graphs = chain
        ctx.links = [link._replace(style=None, noise=None) for link in links]  # saved tensors go with the backward pass
        ctx.scope = present_scope()

        def run(given: Tensors) -> tuple[Tensor, Tensor, list[Tensor | None]]:
            y, kept = Deferred(given[0], risks=given[-1]), []
            for link in _relinked(links, given[:-1]):
                y = link.keeping_norm().apply(y)
                kept += [None if link.kind == TO_RGB else y.raw, y.affine, y.norm]  # the caller may overwrite images
            return y.raw if links[-1].kind == TO_RGB else y.activation(), y.risk(), kept

        result, risk, kept = ctx.graphs.on_cpu(run, [*tensors, risks], lambda: _settings(links))
        ctx.save_for_backward(*kept, *tensors)
        ctx.mark_non_differentiable(risk)
        return result.detach(), risk  # the caller could not change a view in place, and this counts as none

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = ctx.saved_tensors, 3 * len(ctx.links)
        tensors = saved[count:]
        wanted, again = _wanted(ctx, tensors), torch.is_grad_enabled()
        is_penalty = again and wanted[0] and not any(wanted[1:]) and is_piecewise_linear(_relinked(ctx.links, tensors))

        def run(given: Tensors) -> Walk:
            tape = _tape(ctx, given[1 : 1 + count], given[1 + count :])
            return walk_back(tape, given[0], _by_link(wanted, ctx.links), wanted[0], keep=again)

        if (is_penalty or not again) and not is_batched(upstream):
            walk = _walked(ctx, run, [upstream, *saved], again, *wanted)
            if walk is not None:
                end = _InputGradient.apply((ctx, walk, saved[:count]), upstream, *tensors) if again else walk.end
                return None, end, *[gradient for found in walk.gradients for gradient in found]
        return None, *_by_autograd(lambda given: _result(ctx.links, given), tensors, wanted, upstream)


class _InputGradient(torch.autograd.Function):
    """A finished walk back through a piecewise linear chain, as a function of where it began and of the weights."""

    @staticmethod
    def forward(ctx: Any, chain: tuple[Any, Walk, Tensors], *tensors: Any) -> Tensor:
        origin, walk, kept = chain
        ctx.links, ctx.dtype, ctx.scope, ctx.graphs = origin.links, origin.dtype, origin.scope, origin.graphs
        ctx.save_for_backward(*kept, *[tensor for product in walk.products for tensor in product], *tensors)
        assert walk.end is not None
        return walk.end.detach()

    @staticmethod
    def backward(ctx: Any, change: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = ctx.saved_tensors, len(ctx.links)
        tensors = saved[5 * count :]
        wanted = _wanted(ctx, tensors)

        def run(given: Tensors) -> Walk:
            change, *kept = given
            products = kept[3 * count : 5 * count]
            scaled = [Scaled(*pair) for pair in zip(products[::2], products[1::2], strict=True)]
            tape = _tape(ctx, kept[: 3 * count], kept[5 * count + 1 :])
            return walk_forward(tape, scaled, change, _by_link(wanted[1:], ctx.links))

        if not torch.is_grad_enabled() and not is_batched(change):
            walk = _walked(ctx, run, [change, *saved], "forward", *wanted)
            if walk is not None:
                found = [walk.end, None, *[gradient for found in walk.gradients for gradient in found]]
                return None, *_or_zeros(found, tensors, wanted)

        def input_gradient(given: Tensors) -> Tensor:
            result = _result(ctx.links, given[1:])
            return torch.autograd.grad(result, given[1], given[0], create_graph=True)[0]

        return None, *_by_autograd(input_gradient, tensors, wanted, change)


def _settings(links: Sequence[Link]) -> Hashable:
    return tuple([link.settings for link in links])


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


def _walked(ctx: Any, run: Callable[[Tensors], Walk], tensors: Tensors, *settings: Hashable) -> Walk | None:
    """None after an overflow."""
    with torch.no_grad(), ctx.scope():
        walk = Walk(*ctx.graphs.on_cpu(run, tensors, lambda: (_settings(ctx.links), ctx.dtype, settings)))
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
