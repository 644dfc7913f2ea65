"""Walking a chain of links on the kernels: back for its gradients, and forwards again for a gradient penalty's."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan_fast.models.links import CENTRE, DOWN, FROM_RGB, LAYER, LINEAR, POOL, TO_RGB, Link
from stylegan_fast.models.plan import Arithmetic
from stylegan_kernels import Deferred, Scaled, layer_gradient, weight_gradient

# The largest value of a gradient as it enters. Its first product then has room in float16 to grow or to shrink.
LARGEST_ENTRY = 64.0

Wanted = Sequence[bool]  # for each of a link's tensors, whether its gradient is
Gradients = list[Tensor | None]  # at each of a link's tensors


class Tape(NamedTuple):
    """A chain that has been run."""

    links: Sequence[Link]
    activations: Sequence[Deferred]  # the input, and then each link's result
    dtype: torch.dtype  # of gradients on their way. Their rounding moves no kink, so no layer needs split products.


class Walk(NamedTuple):
    end: Tensor | None  # what leaves the chain
    gradients: list[Gradients]  # for each link
    risk: Tensor | None  # [N], in float16: zero, or NaN after an overflow
    products: list[Scaled]  # the gradient at each link's convolution, if it was to be kept


def can_walk(links: Sequence[Link]) -> bool:
    return not any(link.options.pixel_norm and link.options.instance_norm for link in links)


def is_piecewise_linear(links: Sequence[Link]) -> bool:
    return not any(link.options.pixel_norm or link.options.instance_norm or link.style is not None for link in links)


def walk_back(tape: Tape, upstream: Tensor, wanted: Sequence[Wanted], to_input: bool, keep: bool = False) -> Walk:
    """From the gradient at the chain's real result."""
    flow, gradients, products = _entering(upstream, tape.dtype), [], []
    for at in reversed(range(len(tape.links))):
        link, x, y = tape.links[at], tape.activations[at], tape.activations[at + 1]
        flow, found = _to_product(link, y, flow, wanted[at], tape.dtype)
        gradients.append([_at_weight(link, x, flow) if wanted[at][0] else None, *found])
        products += [flow] if keep else []
        if at or to_input:
            flow = _adjoint(link, flow, tape.dtype)
    end = flow.real(upstream.dtype) if to_input else None
    return Walk(end, gradients[::-1], _risk(flow, end), products[::-1])


def walk_forward(tape: Tape, products: Sequence[Scaled], change: Tensor, wanted: Sequence[Wanted]) -> Walk:
    """The derivative of a walk back through a piecewise linear chain, from the gradient at that walk's end.

    The walk back is a product of transposed matrices, so this is the product of the matrices themselves.
    """
    flow, gradients = _entering(change, tape.dtype), []
    for link, y, product, wants in zip(tape.links, tape.activations[1:], products, wanted, strict=True):
        at_weight = None
        if wants[0]:
            unit = None if product.unit is None or flow.unit is None else product.unit * flow.unit
            at_weight = _at_weight(link, Deferred(flow.values), Scaled(product.values, unit))
        gradients.append([at_weight, None, None, None, None])
        flow = Scaled(_linear(link, tape.dtype).apply(Deferred(flow.values)).raw, flow.unit)
        flow = _to_product(link, y, flow, [False] * len(wants), tape.dtype)[0]
    end = flow.real(change.dtype)
    return Walk(end, gradients, _risk(flow, end), [])


def _entering(gradient: Tensor, dtype: torch.dtype) -> Scaled:
    if dtype != torch.float16:
        return Scaled(gradient)
    unit = torch.linalg.vector_norm(gradient, torch.inf, (1, 2, 3)) / LARGEST_ENTRY
    return Scaled(gradient / unit.masked_fill(unit == 0, 1)[:, None, None, None], unit)


def _risk(flow: Scaled, end: Tensor | None) -> Tensor | None:
    """An overflow reaches every later unit, so only the last product can hide one."""
    if flow.unit is None:
        return None
    return flow.unit * 0 if end is None else end.sum((1, 2, 3)) * 0


def _to_product(link: Link, y: Deferred, flow: Scaled, wanted: Wanted, dtype: torch.dtype) -> tuple[Scaled, Gradients]:
    """Back through all that follows the convolution; and the gradients at the link's tensors, but for its weight."""
    _, for_bias, for_strength, for_style, for_noise = wanted
    bias = strength = style = noise = None
    if link.kind == TO_RGB and for_bias:
        bias = flow.real(torch.float32).sum((0, 2, 3))
    elif link.kind in (LAYER, DOWN, FROM_RGB):
        terms = link.style, link.noise, link.noise_strength if for_noise else None
        flow, style, sums, noise = layer_gradient(
            y, flow, *terms, link.options, dtype=dtype, for_weights=for_bias or for_strength
        )
        bias, strength = (None, None) if sums is None else sums.sum(0).unbind()
    return flow, [
        link.bias.at_stored(bias) if for_bias and link.bias is not None and bias is not None else None,
        link.noise_strength.at_stored(strength)
        if for_strength and link.noise_strength and strength is not None
        else None,
        style if for_style else None,
        None if noise is None or link.noise is None else noise.sum_to_size(link.noise.shape),
    ]


def _at_weight(link: Link, x: Deferred, product: Scaled) -> Tensor:
    assert link.weight is not None
    size = link.weight.view.shape[2]
    return link.weight.at_stored(weight_gradient(x, product, kernel_size=size, blur=link.options.blur))


def _linear(link: Link, dtype: torch.dtype) -> Link:
    """The link's convolution alone."""
    options = LINEAR._replace(upsample=link.options.upsample, blur=link.options.blur, guard=False)
    return Link(link.kind, Arithmetic(dtype), options, link.weight)


def _adjoint(link: Link, flow: Scaled, dtype: torch.dtype) -> Scaled:
    """Back through the convolution, which for each op is another op with the weight transposed."""
    if link.kind == POOL:
        return Scaled(F.interpolate(flow.values / 4, scale_factor=2), flow.unit)
    if link.kind == CENTRE or link.weight is None:  # the instance norm that follows a centring undoes it
        return flow
    opposites = {FROM_RGB: (TO_RGB, 1.0), TO_RGB: (FROM_RGB, 1.0), DOWN: (LAYER, 0.25), LAYER: (LAYER, 1.0)}
    kind, gain = (DOWN, 4.0) if link.options.upsample else opposites[link.kind]
    back = Link(kind, link.arithmetic, link.options._replace(upsample=link.kind == DOWN), link.weight.adjoint(gain))
    return Scaled(_linear(back, dtype).apply(Deferred(flow.values)).raw, flow.unit)
