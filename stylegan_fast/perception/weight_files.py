"""Reading a fixed network's weights from a file that the user may have named."""

import os
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from stylegan_fast.checkpoints.containers import Checkpoint
from stylegan_fast.checkpoints.sources import Source
from stylegan_fast.errors import CheckpointError
from stylegan_fast.files import user_path


def named_file(source: Source | None, keyword: str, variable: str = "") -> Path | None:
    """The file that the argument `keyword` names, or else the environment's `variable`. None if neither does."""
    named = source if source is not None else os.environ.get(variable) or None
    if named is None:
        return None
    if not os.path.isfile(path := user_path(named)):  # noqa: PTH113 (Path's raises for a name that is too long)
        raise CheckpointError(f"{variable if source is None else keyword} is {str(path)!r}, which is not a file")
    return path


def pick_tensors(checkpoint: Checkpoint, shapes: Mapping[str, tuple[int, ...]], expected: str) -> list[Tensor]:
    """Float32 copies, so that nothing keeps the file mapped."""
    places = checkpoint.parts(next(iter(shapes)).replace(".", r"\.") + "$")
    stored, tensors = checkpoint.part(places[0]) if len(places) == 1 else {}, []
    for name, shape in shapes.items():
        tensor = stored.get(name)
        if tensor is None or tensor.shape != shape:
            raise CheckpointError(f"it needs one tensor {name} of shape {list(shape)}; expected {expected}")
        if tensor.is_sparse or tensor.is_meta or not tensor.is_floating_point() or not tensor.float().isfinite().all():
            raise CheckpointError(f"tensor {name} does not hold finite floating-point values")
        tensors.append(tensor.detach().float().clone())
    return tensors
