"""Calling any PyTorch generator as a mapping and a synthesis, untruncated, by whichever convention it follows."""

import contextlib
import copy
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel
from torch.utils._pytree import tree_map_only

from stylegan_fast.errors import InputError
from stylegan_fast.fingerprints import fingerprint
from stylegan_fast.halves import part_of, require_only_halves, trial_inputs
from stylegan_fast.models.arguments import as_tensor
from stylegan_fast.models.executor import Executor
from stylegan_fast.models.generator import Generator
from stylegan_fast.models.synthesis import SynthesisNetwork
from stylegan_fast.scopes import assigned, evaluating, random_state_kept
from stylegan_fast.strict import strict_float32
from stylegan_kernels import use_backend

_HALVES = (("mapping", "synthesis"), ("g_mapping", "g_synthesis"), ("style", "generator"))
_LATENT_SIZES = ("z_dim", "z_space_dim", "latent_dim", "nz")
_LABEL_SIZES = ("c_dim", "label_size")


class AnyGenerator:
    """Where a generator has no separate mapping, its W is its input. Call it only inside `strictly`."""

    def __init__(
        self, G: Any, noise_mode: str, z_dim: int | None, device: torch.device, options: Mapping[str, Any]
    ) -> None:
        """`device` is for a generator with no tensors to show its own. `options` go to its synthesis."""
        self.G = G = _in_float32(_unwrapped(G))
        self.modules: list[Any] = list(G.modules()) if isinstance(G, nn.Module) else []
        like = next(_floats(G), torch.empty(0, device=device))
        self.device, self.dtype = like.device, like.dtype
        halves = ([getattr(G, name, None) for name in names] for names in _HALVES)
        found: Any = next((pair for pair in halves if all(map(callable, pair))), (None, G))
        self.mapping, self.synthesis = found

        entry = self.mapping or G
        layers = entry.modules() if isinstance(entry, nn.Module) else ()
        first = next((layer for layer in layers if any(p.ndim > 1 for p in layer.parameters(False))), None)
        self.takes_pixel = isinstance(first, nn.ConvTranspose2d)  # as DCGAN takes z: [N, z_dim, 1, 1]
        self.z_dim = z_dim or _size(G, _LATENT_SIZES) or _inputs(first)
        self.c_dim = _size(G, _LABEL_SIZES)
        self.takes_label = bool(self.c_dim) or (hasattr(G, "c_dim") and len(_parameters(entry)) > 1)

        self.noise_mode, names = noise_mode, _parameters(self.synthesis)
        self.noise_switches = [module for module in self.modules if "randomize_noise" in vars(module)]
        offered = {"noise_mode": noise_mode, "force_fp32": True, "randomize_noise": noise_mode == "random"}
        if hasattr(self.synthesis, "num_ws") and any(p.kind is p.VAR_KEYWORD for p in names.values()):
            names = {**names, **dict.fromkeys(("noise_mode", "force_fp32"))}  # NVIDIA's passes these on to its blocks
        self.options: dict[str, Any] = {name: offered[name] for name in offered if name in names} | dict(options)
        self.takes_noise_list = {"style", "noise", "step"} <= names.keys()  # rosinality's
        if self.takes_noise_list and "step" not in self.options:
            self.options["step"] = _trained_step(self.synthesis)
        has_stored_noise = "randomize_noise" in names or self.noise_switches
        if not (noise_mode == "random" or "noise_mode" in names or (noise_mode == "const" and has_stored_noise)):
            raise InputError(f"this generator has no way to be asked for noise_mode {noise_mode!r}; use 'random'")
        if all(isinstance(part, nn.Module) for part in (G, self.mapping, self.synthesis)):
            self._require_only_halves()

    @contextlib.contextmanager
    def strictly(self) -> Iterator[None]:
        """In evaluation mode and true float32. Modes, settings and the random state are put back afterwards."""
        executors = [getattr(module, "executor", None) for module in self.modules]
        with (
            random_state_kept(self.device),
            strict_float32(self.device),
            evaluating(self.G),
            assigned(self.noise_switches, "randomize_noise", self.noise_mode == "random"),
            assigned({executor for executor in executors if isinstance(executor, Executor)}, "precision", "float32"),
            # A function may hide one of our own generators, which would pick float16 where the kernels run.
            contextlib.nullcontext() if self.modules else use_backend("reference"),
        ):
            yield

    def w(self, z: Tensor, c: Tensor) -> Tensor:
        z = z.to(self.dtype).to(self.device)
        if self.mapping is None:
            return z
        w = self.mapping(z, *self._label(c))
        return w["w"] if isinstance(w, Mapping) else w

    def images(self, w: Tensor, c: Tensor, noise_seeds: Tensor) -> Tensor:
        """Equal seeds give equal noise: to each row for our generator, and for others to the batch as a whole."""
        self._seed(int(noise_seeds[0]))
        w, options = w.to(self.dtype).to(self.device), self.options
        if isinstance(self.synthesis, SynthesisNetwork):
            options = options | {"noise_seeds": noise_seeds}
        arguments: list[Any] = [w]
        truncation: Any = getattr(self.G, "truncation", None)
        if self.mapping is None:
            arguments = [w[:, :, None, None] if self.takes_pixel else w, *self._label(c)]
        elif self.takes_noise_list:
            sizes = (4 << block for block in range(options["step"] + 1))
            arguments = [[w], [w.new_empty(len(w), 1, size, size).normal_() for size in sizes]]
        elif w.ndim == 2 and hasattr(truncation, "num_layers"):
            # genforce and InterFaceGAN leave it to their truncation, which is skipped, to repeat w.
            arguments = [w.unflatten(1, (-1, truncation.w_space_dim)).expand(-1, truncation.num_layers, -1)]
        images = part_of(self.synthesis(*arguments, **options), "image")
        if not (isinstance(images, Tensor) and images.ndim == 4 and images.dtype in (torch.float32, torch.float64)):
            got = f"{images.dtype} {list(images.shape)}" if isinstance(images, Tensor) else type(images).__name__
            raise InputError(f"the generator returns {got}; expected float32 images [N, C, H, W], about -1 to 1")
        return images

    def _require_only_halves(self) -> None:
        G = uncompiled(self.G)  # a compiled call would not run new hooks
        z, c = trial_inputs(self.z_dim, self.c_dim)
        inputs = z.to(self.dtype).to(self.device), *self._label(c)
        with self.strictly():
            require_only_halves(G, self.mapping, self.synthesis, *inputs, may_truncate=not isinstance(G, Generator))

    def _label(self, c: Tensor) -> list[Tensor]:
        return [c.to(self.dtype).to(self.device)] if self.takes_label else []

    def _seed(self, seed: int) -> None:
        """Not `torch.manual_seed`, which would also reseed the devices that `strictly` does not restore."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            with torch.accelerator.device_index(self.device.index):
                torch.get_device_module(self.device).manual_seed(seed)


def described_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A synthesis's options among a result's settings, which are JSON. A tensor's `repr` would leave values out."""

    def hashed(values: Tensor | np.ndarray) -> str:
        return f"{list(values.shape)} {fingerprint([as_tensor(values)])[:16]}"

    shown = {name: tree_map_only((Tensor, np.ndarray), hashed, value) for name, value in options.items()}
    return {"synthesis_options": {name: repr(value) for name, value in shown.items()}}


def uncompiled(module: Any) -> Any:
    """What `torch.compile` wraps."""
    return getattr(module, "_orig_mod", module)


def _unwrapped(G: Any) -> Callable[..., Any]:
    # These would hide the mapping network, and DistributedDataParallel talks to other ranks.
    if isinstance(G, nn.DataParallel | nn.parallel.DistributedDataParallel | AveragedModel):
        return _unwrapped(G.module)
    if not isinstance(G, nn.Module) and isinstance(inner := getattr(G, "model", None), nn.Module):
        return inner  # InterFaceGAN's generators are plain objects around their network
    if not callable(G):
        raise InputError(f"{G!r:.60} is not a generator; to open a file or a name, use load_generator")
    return G


def _floats(G: Any) -> Iterator[Tensor]:
    tensors = itertools.chain(G.parameters(), G.buffers()) if isinstance(G, nn.Module) else ()
    return (tensor for tensor in tensors if tensor.is_floating_point())


def _in_float32(G: Any) -> Any:
    return copy.deepcopy(G).float() if any(tensor.itemsize < 4 for tensor in _floats(G)) else G


def _parameters(function: Any) -> Mapping[str, Any]:
    function = uncompiled(function)
    return inspect.signature(function.forward if isinstance(function, nn.Module) else function).parameters


def _size(G: Any, names: tuple[str, ...]) -> int:
    return next((size for name in names if isinstance(size := getattr(G, name, None), int)), 0)


def _inputs(layer: nn.Module | None) -> int:
    if layer is None:
        raise InputError("this generator does not show the size of its latents; pass z_dim=")
    weight = next(parameter for parameter in layer.parameters(False) if parameter.ndim > 1)
    return weight.shape[0 if isinstance(layer, nn.ConvTranspose2d) else 1]


def _trained_step(synthesis: Any) -> int:
    """rosinality's generator holds nine blocks, and the noise strengths of those never trained are still zero."""
    blocks = synthesis.progression.children()
    trained = [step for step, block in enumerate(blocks) if any(map(torch.any, block.noise1.parameters()))]
    if not trained:
        raise InputError("this generator does not show which size was trained; pass synthesis_options={'step': ...}")
    return trained[-1]
