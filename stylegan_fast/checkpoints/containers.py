"""Opening a file by what is in it, whatever its name, as one flat table of named tensors."""

import json
import os
import re
import stat
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import safetensors.torch
from torch import Tensor

from stylegan_fast.checkpoints.pickles import Network, load_pickle, load_torch
from stylegan_fast.checkpoints.zips import check_checksum
from stylegan_fast.errors import CheckpointError
from stylegan_fast.files import write_file

MAX_FILE_BYTES = 16 * 2**30
MAX_NESTING = 8
MAX_NAME_LENGTH = 1000
WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile add to names

_IMPOSTORS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model; run `git lfs pull` in its repository",
    rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|script|meta|!--|\?xml)": (
        "an HTML page, not a model; a download link may have answered with a quota, sign-in or preview page"
    ),
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!|(?s:.{257})ustar": "an archive; unpack it first",
    rb"\x93NUMPY": "a NumPy array, not a model",
    rb"\x89PNG|\xff\xd8\xff": "an image, not a model",
}
_CONTAINERS = {
    "safetensors": rb"(?s).{4}\x00{4}\{",
    "torch zip": rb"PK\x03\x04",
    "torch legacy": rb"(?s)\x80.(\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
    "pickle": rb"\x80[\x02-\x05]",
}


class Checkpoint(NamedTuple):
    """A file's contents. Nested dictionaries and lists become dotted names."""

    path: Path
    size: int
    container: str
    tensors: dict[str, Tensor]
    networks: dict[str, Network]  # those of a TensorFlow pickle: usually "G", "D" and "Gs"
    metadata: dict[str, str]

    def parts(self, signature: str) -> list[str]:
        """The places, such as "models.generator" or "" for the top, that hold a name matching `signature`."""
        pattern = re.compile(rf"(?:^|(?<=\.))(?:{signature})")
        found = (match for name in self.tensors if (match := pattern.search(name)))
        return list(dict.fromkeys(match.string[: match.start()].removesuffix(".") for match in found))

    def part(self, place: str) -> dict[str, Tensor]:
        """The state dict at one place."""
        prefix = f"{place}." if place else ""
        return {name.removeprefix(prefix): tensor for name, tensor in self.tensors.items() if name.startswith(prefix)}


def open_checkpoint(path: Path) -> Checkpoint:
    """Errors give the cause; callers add which file it is."""
    size = path.stat().st_size
    if size == 0:
        raise CheckpointError("the file is empty (0 bytes)")
    check_size(size)
    metadata: dict[str, str] = {}
    with path.open("rb") as file:
        container = _identify(file.read(512), size)
        file.seek(0)
        if container == "safetensors":
            _check_utf8(path)
        try:
            if container == "safetensors":
                with safetensors.safe_open(path, "pt") as stored:
                    content, metadata = {key: stored.get_tensor(key) for key in stored.keys()}, stored.metadata() or {}  # noqa: SIM118
            elif container == "pickle":
                content = load_pickle(file)
            else:
                if container == "torch zip":
                    _check_zip(file)
                content = load_torch(file)
        except CheckpointError:
            raise
        except Exception as error:  # a parser that meets damaged bytes can raise anything
            raise CheckpointError(f"the file is truncated or damaged ({container}, {size:,} bytes)") from error
    checkpoint = Checkpoint(path, size, container, {}, {}, metadata)
    if isinstance(content, tuple | list) and len(content) == 3 and all(isinstance(net, Network) for net in content):
        content = dict(zip(("G", "D", "Gs"), content, strict=True))
    _collect(content, (), checkpoint, set())
    return checkpoint


def write_tensors(path: Path, tensors: dict[str, Tensor], key: str, header: Mapping[str, Any], overwrite: bool) -> None:
    """A safetensors file. Its header is JSON under one `key`, since several would be written in a random order."""
    write_file(path, safetensors.torch.save(tensors, {key: json.dumps(header)}), overwrite=overwrite)


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise CheckpointError(f"it takes {size:,} bytes; the limit for a checkpoint is {MAX_FILE_BYTES // 2**30} GiB")


def unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _identify(head: bytes, size: int) -> str:
    for container, signature in _CONTAINERS.items():
        if re.match(signature, head):
            return container
    for signature, description in _IMPOSTORS.items():
        if re.match(signature, head):
            raise CheckpointError(f"the file ({size:,} bytes) is {description}")
    raise CheckpointError(
        f"the file ({size:,} bytes) is truncated or not a checkpoint: it starts with {head[:24]!r}, "
        "unlike any pickle, PyTorch or safetensors file"
    )


def _check_utf8(path: Path) -> None:
    try:
        os.fsencode(path).decode()  # its bytes, since Python's text for them depends on the locale
    except UnicodeDecodeError:
        raise CheckpointError(
            "its path is not valid UTF-8, which safetensors needs; rename the file or its folder"
        ) from None


def _check_zip(file: BinaryIO) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        names = {member.filename.partition("/")[2] for member in members}
        if "constants.pkl" in names:
            raise CheckpointError(
                "the file is a TorchScript program, which is never run; save the model's state_dict()"
            )
        if "data.pkl" not in names:
            raise CheckpointError(
                "the file is a zip or .npz archive, not a checkpoint; if it holds one, unpack it first"
            )
        check_size(sum(member.file_size for member in members))
        for member in members:  # torch.load does not, and would return damaged weights
            check_checksum(archive, member)
            if member.file_size and member.external_attr & stat.FILE_ATTRIBUTE_DIRECTORY:
                raise zipfile.BadZipFile("a tensor is marked as a folder, and would be left uninitialised")
    file.seek(0)


def _collect(value: Any, place: tuple[str, ...], checkpoint: Checkpoint, seen: set[int]) -> None:
    if isinstance(value, Tensor):
        name = unwrapped(".".join(place))
        if len(name) > MAX_NAME_LENGTH:
            raise CheckpointError(f"tensor {name:.80}... has a name of over {MAX_NAME_LENGTH} characters")
        if checkpoint.tensors.setdefault(name, value) is not value:
            raise CheckpointError(f"it holds two tensors named {name:.200}")
    elif isinstance(value, Network):
        checkpoint.networks[".".join(place)] = value
    elif isinstance(value, Mapping | list | tuple) and len(place) < MAX_NESTING and id(value) not in seen:
        seen.add(id(value))
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            if isinstance(key, str | int):
                _collect(item, (*place, str(key)), checkpoint, seen)
