"""Unpickling through an allow-list. Every name on it resolves to a passive stand-in, never to the real thing."""

import os
import pickle
import pickletools
import re
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from stylegan_fast.errors import CheckpointError

MAX_OBJECTS = 2**24
ONLY_V1 = "only StyleGAN (v1) and Progressive GAN load"

_TORCH_LOCK = threading.Lock()  # PyTorch keeps one allow-list for the whole process


class Network:
    """A network of NVIDIA's TensorFlow code: its pickled state, with the source left as text."""

    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class Array:
    """A NumPy array's parts. NumPy's own constructors would also make arrays of pointers, or of any size."""

    parts: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.parts = state[-4:]

    def tensor(self) -> Tensor:
        shape, dtype, fortran, data = self.parts
        if dtype.code not in ("f2", "f4", "f8"):
            raise CheckpointError(f"an array has type {dtype.code!r:.20}, not floating point")
        values = np.frombuffer(data, dtype.order + dtype.code).reshape(shape, order="F" if fortran else "C")
        return torch.from_numpy(values.astype(dtype.code, order="C"))


class _DType:
    def __init__(self, code: str, *_flags: Any) -> None:
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if state[1] == ">" else "<"


def _array_from_buffer(data: bytes, dtype: _DType, shape: tuple[int, ...], order: str) -> Array:
    array = Array()
    array.parts = shape, dtype, order == "F", data
    return array


def _scalar(dtype: _DType, data: bytes) -> Any:
    return np.frombuffer(data, dtype.order + dtype.code).item() if dtype.code[0] in "biuf" else None


class _Record:
    """Settings and paths that training scripts save beside the weights. Nothing reads them."""

    def __init__(self, *_arguments: Any) -> None:
        pass


_STAND_INS: dict[str, Callable[..., Any]] = {
    "dnnlib.tflib.network.Network": Network,
    "tfutil.Network": Network,
    "numpy.ndarray": Array,
    "numpy.dtype": _DType,
    **{f"numpy.{core}.multiarray._reconstruct": lambda *_arguments: Array() for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _array_from_buffer for core in ("core", "_core")},
    **dict.fromkeys(("dnnlib.util.EasyDict", "easydict.EasyDict", "config.EasyDict"), OrderedDict),
    **dict.fromkeys(("argparse.Namespace", "types.SimpleNamespace", "torch.torch_version.TorchVersion"), _Record),
    **{f"datetime.{kind}": _Record for kind in ("datetime", "date", "timedelta", "timezone")},
    **{f"builtins.{kind}": _Record for kind in ("range", "list", "dict", "int", "float")},  # a defaultdict names these
    "collections.defaultdict": lambda *_factory: {},
    "collections.deque": lambda *_arguments: [],
    **{f"{home}.{kind}Path": _Record for home in ("pathlib", "pathlib._local") for kind in ("Posix", "Windows")},
}
_BASICS: dict[str, Callable[..., Any]] = {  # PyTorch's loader has its own
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _encoding: text.encode("latin-1"),  # how protocol 2 spells bytes
}
_EXPLANATIONS = {
    "torch_utils.persistence._reconstruct_persistent_obj": (
        f"this is a StyleGAN2 or StyleGAN3 pickle from NVIDIA's PyTorch code; {ONLY_V1}"
    ),
    "network.Network": "this is a Theano-era Progressive GAN pickle; only the TensorFlow ones load",
    "torch._utils._rebuild_tensor_v2": "these tensors were saved with pickle.dump; save them with torch.save",
}


def _refusal(name: str) -> CheckpointError:
    return CheckpointError(
        _EXPLANATIONS.get(name)
        or f"the pickle refers to {name:.200}, which is not on the allow-list, so it was not run; "
        "if this is a whole model object, save its state_dict() instead"
    )


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if found := (_STAND_INS | _BASICS).get(f"{module}.{name}"):
            return found
        raise _refusal(f"{module}.{name}")


def load_pickle(file: BinaryIO) -> Any:
    """Several that were dumped to one file make a list."""
    contents = [_load_next(file)]
    while file.read(1) == pickle.PROTO:
        file.seek(-1, os.SEEK_CUR)
        contents.append(_load_next(file))
    return contents if len(contents) > 1 else contents[0]


def _load_next(file: BinaryIO) -> Any:
    start = file.tell()
    # The unpickler allocates whatever a length or an index says, so see first that they are all true.
    for opcode, argument, _ in pickletools.genops(file):
        if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > MAX_OBJECTS:
            raise pickle.UnpicklingError("an object's index is out of range")
    file.seek(start)
    return _Unpickler(file).load()


def load_torch(file: BinaryIO) -> Any:
    stand_ins: list[Any] = [(stand_in, name) for name, stand_in in _STAND_INS.items()]
    try:
        with _TORCH_LOCK, torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:  # its text advises turning the allow-list off
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise _refusal(refused[1]) from None
        if "Unsupported operand 149" in str(error):  # FRAME
            raise CheckpointError("it was saved with pickle_protocol 4 or 5; use torch.save's default") from None
        raise
