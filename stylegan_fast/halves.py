"""Jobs call a generator's mapping and synthesis themselves. These checks refuse one whose own call does more."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stylegan_fast.errors import InputError
from stylegan_fast.models.generator import Generator
from stylegan_fast.scopes import evaluating, random_state_kept

MAX_MISMATCH = 1e-2  # between two routes to one result; rounding to float16 gives 3e-3 each


def require_generator(G: object) -> None:
    if not isinstance(G, Generator):
        raise InputError(f"expected a generator from load_generator, not a {type(G).__name__}")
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
    with _watched(mapping, "w") as mapped, _watched(synthesis, "image") as drawn:
        try:
            images = part_of(G(z.clone(), *label), "image")
        except Exception:  # it has no `forward`, or one that needs more, so the halves are all that can be meant
            return

    def w_of(latent: Tensor) -> Tensor:
        return part_of(mapping(latent, *label), "w")

    if "input" in mapped and differ(mapped["input"], z) and differ(w_of(mapped["input"]), w_of(z)):
        changed, half = "z before its mapping", "mapping"
    elif not may_truncate and "input" in drawn and "result" in mapped and differ(drawn["input"], mapped["result"]):
        changed, half = "w between its mapping and its synthesis", "mapping"
    elif "result" in drawn and isinstance(images, Tensor) and differ(images.clamp(-1, 1), drawn["result"].clamp(-1, 1)):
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


@contextlib.contextmanager
def _watched(half: nn.Module, name: str) -> Iterator[dict[str, Tensor]]:
    """Its last "input" and "result", outside its own hooks. They are copies, since its caller may go on in place."""
    seen: dict[str, Tensor] = {}

    def note(key: str, value: Any) -> None:
        if isinstance(value, Tensor):
            seen[key] = value.clone()

    with (
        half.register_forward_pre_hook(lambda _, given: note("input", given[0] if given else None), prepend=True),
        half.register_forward_hook(lambda _, given, result: note("result", part_of(result, name))),
    ):
        yield seen
