"""The `stylegan-fast` command. Each command's module imports PyTorch only when it runs."""

import io
import sys
import warnings
from typing import Annotated

import typer

from stylegan_fast import __version__
from stylegan_fast.cli.compare_inversions import compare_inversions
from stylegan_fast.cli.convert import convert
from stylegan_fast.cli.doctor import doctor
from stylegan_fast.cli.info import info
from stylegan_fast.cli.interpolate import interpolate
from stylegan_fast.cli.invert import invert
from stylegan_fast.cli.metrics import metrics
from stylegan_fast.cli.missing import missing
from stylegan_fast.cli.mix import mix
from stylegan_fast.cli.noise import noise
from stylegan_fast.cli.sample import sample
from stylegan_fast.cli.segstats import segstats
from stylegan_fast.cli.startup import Command
from stylegan_fast.cli.sweep import sweep
from stylegan_fast.cli.train import train, train_classifiers
from stylegan_fast.cli.train_encoder import train_encoder
from stylegan_fast.cli.truncate import truncate
from stylegan_fast.errors import InputError

# Plain help: the boxed kind cuts long words off, and shows flags as taking a value.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    sample,
    mix,
    truncate,
    noise,
    interpolate,
    metrics,
    sweep,
    segstats,
    missing,
    train,
    train_classifiers,
    invert,
    train_encoder,
    compare_inversions,
    convert,
    info,
    doctor,
):
    app.command(cls=Command, short_help=command.__doc__)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """StyleGAN on fused Triton and CUDA kernels."""


_shown: set[str] = set()  # Python forgets its own list whenever a library changes a filter


def _plain_warning(message: Warning | str, *_origin: object, **_line: object) -> str:
    line = f"warning: {str(message).removeprefix('stylegan-fast: ')}\n"
    if line in _shown:
        return ""
    _shown.add(line)
    return line


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that cannot be shown must not fail a finished job
    warnings.formatwarning = _plain_warning
    warnings.filterwarnings("ignore", module=r"PIL\.")  # these name no file, and we name any that cannot be read
    try:
        app(prog_name="stylegan-fast")
    except Exception as error:
        import torch

        from stylegan_kernels import BackendError

        # PyTorch has no class for a CPU's failure to allocate.
        if isinstance(error, MemoryError) or (type(error) is RuntimeError and "DefaultCPUAllocator" in str(error)):
            cause = str(error).rpartition("DefaultCPUAllocator: ")[2].partition("\n")[0] or "none is left"
            sys.exit(f"error: out of memory ({cause}); choose a smaller network, image size or --batch-size")
        if not isinstance(error, InputError | OSError | BackendError | torch.OutOfMemoryError):
            raise
        if isinstance(error, OSError) and error.filename and error.strerror:
            sys.exit(f"error: {error.filename}: {error.strerror}")
        sys.exit(f"error: {error}")
