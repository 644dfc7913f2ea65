"""What the figure commands do before and after they draw."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from stylegan_fast.files import check_outdir


@contextlib.contextmanager
def figure_file(outdir: Path, name: str, overwrite: bool, as_json: bool) -> Iterator[Path]:
    """Yields the path to write, having refused a taken one before any work is done, and then prints it."""
    path = check_outdir(outdir, [name], overwrite) / name
    yield path
    print(json.dumps({"path": str(path)}) if as_json else path)
