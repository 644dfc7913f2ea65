"""A comparison's distances as a node of autograd's graph, which keeps no feature map."""

from typing import Any

import torch
from torch import Tensor

from stylegan_fast.models.executor import Executor
from stylegan_fast.models.guard import present_scope
from stylegan_fast.perception.comparison import Comparison, ImagePairs
from stylegan_kernels.backends import is_batched, wants_gradient


def distances(
    executor: Executor, plan: Comparison, first: Tensor, second: Tensor, difference: Tensor, summed: bool
) -> Tensor:
    """The plan's result or, if `summed`, each row's sum as [N, 1].

    `difference` is `second - first`, and more precise than that. Gradients flow to `first` and `second`.
    """
    if wants_gradient([first, second]) and not wants_gradient([weight.stored for weight in plan.weights()]):
        if not first.requires_grad:  # the first image's gradient is cheaper, and free of the other's rounding
            first, second, difference = second, first, -difference
        # Copies are saved, so that the caller may overwrite the images before the backward pass.
        return _Distances.apply(first.clone(), second.clone(), difference.detach(), executor, plan, summed)
    result = executor(plan, ImagePairs(first, difference))
    return result.sum(1, keepdim=True) if summed else result


class _Distances(torch.autograd.Function):
    """A sum's gradient is known up to a factor, so it is made with the distance: in one graph, under one guard.

    Any other gradient depends on the loss, and the backward pass runs VGG again for it.
    """

    @staticmethod
    def forward(
        ctx: Any, first: Tensor, second: Tensor, difference: Tensor, executor: Executor, plan: Comparison, summed: bool
    ) -> Tensor:
        ctx.wanted = tuple([far for far in (False, True) if ctx.needs_input_grad[int(far)]])
        ctx.executor, ctx.plan, ctx.summed, ctx.scope = executor, plan, summed, present_scope()
        result = executor(plan._replace(gradients=ctx.wanted if summed else ()), ImagePairs(first, difference))
        count = sum(plan.distance_sizes)
        ctx.save_for_backward(first, second, difference, result[:, count:] if summed else None)
        return result[:, :count].sum(1, keepdim=True) if summed else result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        first, second, difference, known = ctx.saved_tensors
        if torch.is_grad_enabled() or is_batched(upstream):
            gradients = _differentiable(ctx, first, second, difference, upstream)
        else:
            if ctx.summed:
                flat = known * upstream
            else:
                plan = ctx.plan._replace(gradients=ctx.wanted)
                with ctx.scope():
                    result = ctx.executor(plan, ImagePairs(first, difference, upstream))
                flat = result[:, upstream.shape[1] :]
            gradients = flat.unflatten(1, (len(ctx.wanted), *first.shape[1:])).unbind(1)
        return gradients[0] if False in ctx.wanted else None, gradients[-1] if True in ctx.wanted else None, *[None] * 4


def _differentiable(
    ctx: Any, first: Tensor, second: Tensor, difference: Tensor, upstream: Tensor
) -> tuple[Tensor, ...]:
    """The gradients by autograd through the reference, for `create_graph=True` or a batch of gradients."""
    again, wanted = torch.is_grad_enabled(), [second if far else first for far in ctx.wanted]
    with torch.enable_grad():
        rough = second - first
        result = ctx.executor(ctx.plan, ImagePairs(first, difference + (rough - rough.detach())))
        return torch.autograd.grad(result, wanted, upstream.expand_as(result), create_graph=again)
