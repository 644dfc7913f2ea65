"""Jobs call a generator's mapping and synthesis themselves. These checks refuse one whose own call does more."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stylegan_fast.errors import InputError
from stylegan_fast.models.generator import Generator
from stylegan_fast.scopes import evaluating, random_state_kept

MAX_MISMATCH = 1e-2  # between two routes to one result; rounding to float16 gives 3e-3 each


def require_nothing_skipped(G: Generator) -> None:
    """For one of ours. A hooked model draws an image here, so each job asks as seldom as it can."""
    if G._forward_hooks or G._forward_pre_hooks or getattr(G.forward, "__func__", None) is not Generator.forward:
        z, c = (part.to(G.mapping.w_avg) for part in trial_inputs(G.z_dim, G.c_dim))
        with evaluating(G), random_state_kept(G.device):
            require_only_halves(G, G.mapping, G.synthesis, z, *[c] * bool(G.c_dim), may_truncate=False)


def trial_inputs(z_dim: int, c_dim: int) -> tuple[Tensor, Tensor]:
    """One latent and its label."""
    return torch.randn(1, z_dim, generator=torch.Generator().manual_seed(0), device="cpu"), torch.eye(1, c_dim)


@torch.no_grad()
def require_only_halves(
    G: nn.Module, mapping: nn.Module, synthesis: nn.Module, z: Tensor, *label: Tensor, may_truncate: bool
) -> None:
    """Watches the halves during one call of `G`, so that neither noise nor the call's defaults make a difference.

    With `may_truncate`, whatever lies between them is taken for truncation, which the protocols leave out.
    """
    if isinstance(mapping, torch.jit.ScriptModule) or isinstance(synthesis, torch.jit.ScriptModule):
        return  # these take no hooks
    with _watched(mapping, "w") as mapped, _watched(synthesis, "image") as drawn:
        images = _images_of(G, z, label)

    def w_of(latent: Tensor) -> Tensor:
        with random_state_kept(z.device):
            return part_of(mapping(latent, *label), "w")

    def is_changed(given: Tensor) -> bool:
        return differ(given, z) and differ(w_of(given), w_of(z))

    if images is None:
        return
    # A second call of the mapping may be for a mean to truncate towards.
    if (latents := [given for given in mapped.inputs if given.shape == z.shape]) and all(map(is_changed, latents)):
        changed, half = "z before its mapping", "mapping"
    elif not may_truncate and drawn.inputs and mapped.results and differ(drawn.inputs[-1], mapped.results[-1]):
        changed, half = "w between its mapping and its synthesis", "mapping"
    elif drawn.results and all(differ(images.clamp(-1, 1), made.clamp(-1, 1)) for made in drawn.results):
        changed, half = "the images after its synthesis", "synthesis"
    else:
        return
    raise InputError(
        f"the forward of {type(G).__name__}, or a hook on it, changes {changed}, and only its two halves are called "
        f"here; move that step into the {half}, or into a hook on it"
    )


def differ(found: Tensor, true: Tensor) -> bool:
    return found.shape != true.shape or bool((found.to(true) - true).norm() > MAX_MISMATCH * true.norm())


def part_of(result: Any, name: str) -> Any:
    """Projects return a tensor, a dictionary that has it under `name`, or a sequence that starts with it."""
    if isinstance(result, Mapping):
        return result.get(name)
    return result[0] if isinstance(result, tuple | list) else result


def _images_of(G: nn.Module, z: Tensor, label: tuple[Tensor, ...]) -> Tensor | None:
    """None if it has no `forward`, or one that needs more. Then the halves are all that can be meant."""
    for rest in [label] if label else [(), (None,)]:
        with contextlib.suppress(Exception):
            images = part_of(G(z.clone(), *rest), "image")
            return images if images.ndim == 4 else None
    return None


class _Seen(NamedTuple):
    inputs: list[Tensor]
    results: list[Tensor]


@contextlib.contextmanager
def _watched(half: nn.Module, name: str) -> Iterator[_Seen]:
    """Outside its own hooks. The tensors are copies, since its caller may go on in place."""
    seen = _Seen([], [])

    def before(_: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> None:
        if isinstance(first := given[0] if given else named.get("z", named.get("ws")), Tensor):
            seen.inputs.append(first.clone())

    def after(_: nn.Module, given: Any, result: Any) -> None:
        if isinstance(found := part_of(result, name), Tensor):
            seen.results.append(found.clone())

    with half.register_forward_pre_hook(before, prepend=True, with_kwargs=True), half.register_forward_hook(after):
        yield seen
