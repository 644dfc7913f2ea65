"""Images that are files of their own."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from stylegan_fast.data.decoding import check_file_size
from stylegan_fast.data.digests import digest_files
from stylegan_fast.data.labels import find_labels
from stylegan_fast.data.outputs import Kind, classify
from stylegan_fast.data.store import Store, is_hidden
from stylegan_fast.errors import InputError


class Files(Store):
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def name(self, index: int) -> str:
        return self.paths[index]

    def digest(self) -> bytes:
        return digest_files(self.paths)

    def open(self, index: int) -> IO[bytes]:
        path = Path(self.paths[index])
        check_file_size(path.stat().st_size)
        if not path.is_file():  # opening a named pipe would wait for ever
            raise InputError("it is not a regular file")
        return path.open("rb")


class Folder(Files):
    def __init__(self, root: Path, names: list[str]) -> None:
        super().__init__([os.path.join(root, name) for name in names])  # noqa: PTH118
        found = find_labels(names, lambda name: (root / name).is_file(), lambda name: (root / name).read_bytes())
        self.folder, (self.labels, self.label_names) = root, found


def classify_files(root: str, names: list[str]) -> dict[str, Kind]:
    """Whose each picture is, for names that start from `root`."""

    def head(name: str, count: int) -> bytes:
        with Files([os.path.join(root, name)]).open(0) as file:  # noqa: PTH118
            return file.read(count)

    return classify(names, lambda name: Path(root, name).exists(), head)


def files_under(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Relative names, without hidden ones. Links are followed, except back up the tree."""
    here = folder.resolve()
    if any(place.is_relative_to(here) for place in above):
        return
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not is_hidden(entry.name) and entry.name != "lost+found"]
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}") from None
    for entry in entries:
        if entry.is_dir():
            yield from files_under(folder / entry.name, f"{prefix}{entry.name}/", (*above, here))
        else:
            yield prefix + entry.name
