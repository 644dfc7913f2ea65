"""Turning a path, a URL or a model's name into a local file."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.checkpoints.download import cache_folder, download, drive_url
from stylegan_fast.errors import CheckpointError, InputError, printable
from stylegan_fast.files import user_path
from stylegan_fast.urls import is_url, without_secrets

Source = str | os.PathLike[str]

DEMO = Path(__file__).with_name("demo.safetensors")
NVIDIA_CREDIT = (
    "StyleGAN by Tero Karras, Samuli Laine and Timo Aila. Copyright NVIDIA Corporation. "
    "Licence: CC BY-NC 4.0 (non-commercial use only), https://creativecommons.org/licenses/by-nc/4.0/"
)

_DRIVE_LINK = r"https://drive\.google\.com/(?:u/\d+/)?(?:file/(?:u/\d+/)?d/|(?:uc|open)\?(?:.*&)?id=)([\w-]+)"


class Official(NamedTuple):
    file_name: str
    url: str
    credit: str = NVIDIA_CREDIT


OFFICIAL = {
    name: Official(f"karras2019stylegan-{name}-{size}.pkl", drive_url(file_id))
    for name, size, file_id in (
        ("ffhq", "1024x1024", "1MEGjdvVpUsu1jB4zrXZN7Y4kBBOzizDQ"),
        ("celebahq", "1024x1024", "1MGqJl28pN4t7SAtSrPdSRJSQJqahkzUf"),
        ("bedrooms", "256x256", "1MOSKeGF0FJcivpBI7s63V9YHloUTORiF"),
        ("cars", "512x384", "1MJ6iCfNtMIRicihwRorsM3b7mmtmK9c3"),
        ("cats", "256x256", "1MQywl0FNt6lHu8E_EUqnRbviagS7fbiJ"),
    )
}


def locate(source: Source) -> tuple[Path, str]:
    """The file, downloaded if need be, and the credit that its name implies. An existing file goes before a name."""
    if not isinstance(source, str | os.PathLike):
        raise CheckpointError(f"cannot load a model from a {type(source).__name__}; pass a path, a URL or a name")
    text = os.fspath(source)
    if is_url(text):
        return _fetch_url(text.strip()), ""
    path, name = user_path(text), text.strip().lower()
    if os.path.isfile(path):  # noqa: PTH113 (Path's raises for a name that is too long)
        return path, ""
    if name == "demo":
        return DEMO, ""
    if name in OFFICIAL:
        return _fetch_official(name), OFFICIAL[name].credit
    if name and os.path.isdir(path):  # noqa: PTH112
        raise CheckpointError(f"{path} is a folder; give the path of one checkpoint file in it")
    if os.path.islink(path) and not os.path.exists(path):  # noqa: PTH110, PTH114
        raise CheckpointError(f"{path}: it is a broken link to {path.readlink()}")
    if name and os.path.exists(path):  # noqa: PTH110
        raise CheckpointError(f"{path} is a pipe or a device, not a file")
    raise CheckpointError(f"{text!r}: no such file, and not a model's name (demo, {', '.join(OFFICIAL)})")


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever is wrong with a file's contents becomes one `CheckpointError` that starts with its path."""
    try:
        yield
    except (InputError, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise CheckpointError(f"{path}: {printable(cause)}") from error  # it may quote the file


def _fetch_official(name: str) -> Path:
    model = OFFICIAL[name]
    path = cache_folder() / model.file_name
    if (as_on_drive := path.with_name(path.name.removeprefix("karras2019"))).is_file() and not path.is_file():
        return as_on_drive
    return download(model.url, path, open_checkpoint, model.credit)


def _fetch_url(url: str) -> Path:
    file_name = re.sub(r"[^\w.-]", "_", without_secrets(url).partition("?")[0].rpartition("/")[2], flags=re.ASCII)
    if shared := re.match(_DRIVE_LINK, url):
        url, file_name = drive_url(shared[1]), shared[1]
    digest = hashlib.sha256(os.fsencode(url)).hexdigest()[:16]
    return download(url, cache_folder() / f"{digest}-{file_name[-100:]}", open_checkpoint)
