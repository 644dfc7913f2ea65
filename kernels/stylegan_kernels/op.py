"""What every op's public function ends in: a call to a backend, or under `torch.compile` a node of its graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from stylegan_kernels.backends import dispatch, tensors_in, wants_gradient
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
        refusals: Callable[..., Mapping[str, str | None]],
        flatten: Callable[[Result], Sequence[Tensor]],
        unflatten: Callable[..., Result],
    ) -> None:
        self.folder = reference.__module__.split(".")[-2]
        self.reference, self.refusals, self.unflatten = reference, refusals, unflatten
        self.registered = register(
            f"stylegan_kernels::{name}",
            lambda backend, *args: flatten(self._dispatch(args, tensors_in(args), backend)),
            lambda backend, *args: flatten(self._plain(args, tensors_in(args))),
        )

    def __call__(self, *args: Any, backend: str | None) -> Result:
        tensors = tensors_in(args)
        if not torch.compiler.is_compiling():
            return self._dispatch(args, tensors, backend)
        if wants_gradient(tensors):
            return self._plain(args, tensors)
        return self.unflatten(self.registered(backend, *args), *args)

    def _dispatch(self, args: tuple[Any, ...], tensors: list[Tensor], backend: str | None) -> Result:
        return dispatch(self.folder, args, tensors, self.refusals(*args), backend)

    def _plain(self, args: tuple[Any, ...], tensors: list[Tensor]) -> Result:
        with torch.autocast(tensors[0].device.type, enabled=False):
            return self.reference(*args)
