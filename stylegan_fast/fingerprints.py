"""SHA-256 hashes, in hexadecimal. Stored results are found by these, so a change here orphans them."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


def fingerprint(tensors: Iterable[Tensor], text: str = "") -> str:
    """Of the text, and then of the tensors' bytes in their own types."""
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def network_fingerprint(network: Any) -> str:
    """Of a generator's or a discriminator's weights and architecture, whatever file they came from."""
    # Defaults are left out, so that a release that adds an option still recognises the same network.
    own = network.config
    config = {f.name: value for f in dataclasses.fields(own) if (value := getattr(own, f.name)) != f.default}
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode())
    for name, tensor in sorted(network.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()


def file_fingerprint(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_fingerprint(value: Any) -> str:
    """Short enough for a file's name."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
