"""What the figure commands do before and after they draw."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from stylegan_fast.errors import InputError
from stylegan_fast.files import refuse_existing, user_path


@contextlib.contextmanager
def figure_file(outdir: Path, name: str, overwrite: bool, as_json: bool) -> Iterator[Path]:
    """Yields the path to write, having refused a taken one before any work is done, and then prints it."""
    path = user_path(outdir) / name
    if path.parent.is_file():
        raise InputError(f"{outdir} is a file; --outdir takes a folder")
    if not overwrite:
        refuse_existing(path)
    yield path
    print(json.dumps({"path": str(path)}) if as_json else path)
