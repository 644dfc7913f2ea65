"""What every op's public function ends in: a call to a backend, or under `torch.compile` a node of its graph."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from stylegan_kernels.backends import Refusals, device_of, dispatch, tensors_in, wants_gradient
from stylegan_kernels.library import register

Result = TypeVar("Result")


class Op(Generic[Result]):
    """Each of its backends is a module `<folder>/<backend>.py` with a function `run`.

    Args:
        name: its name in `torch.ops.stylegan_kernels`.
        reference: the reference's `run`.
        refusals: for each kernel, why it cannot take these arguments, or None if it can.
        flatten: a result as new tensors whose shapes do not depend on the backend.
        unflatten: the reverse, given also the arguments.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[..., Result],
        refusals: Refusals,
        flatten: Callable[[Result], Sequence[Tensor]],
        unflatten: Callable[..., Result],
    ) -> None:
        self.folder = reference.__module__.split(".")[-2]
        self.reference, self.refusals, self.unflatten = reference, refusals, unflatten
        self.registered = register(
            f"stylegan_kernels::{name}",
            lambda backend, *args: flatten(dispatch(self.folder, args, refusals, backend)),
            lambda backend, *args: flatten(self._plain(args)),
        )

    def __call__(self, *args: Any, backend: str | None) -> Result:
        if not torch.compiler.is_compiling():
            return dispatch(self.folder, args, self.refusals, backend)
        if wants_gradient(tensors_in(args)):
            return self._plain(args)
        return self.unflatten(self.registered(backend, *args), *args)

    def _plain(self, args: tuple[Any, ...]) -> Result:
        with torch.autocast(device_of(args).type, enabled=False):
            return self.reference(*args)
