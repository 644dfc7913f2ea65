"""Inverting images into a folder. Each batch is saved as it ends, and a second run does only what is left."""

import hashlib
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stylegan_fast.data import ImageSet, ImageSource
from stylegan_fast.errors import InputError, require_choice
from stylegan_fast.figures.saving import save_video
from stylegan_fast.files import atomic_path, sole_writer, user_path
from stylegan_fast.fingerprints import fingerprint, network_fingerprint
from stylegan_fast.inversion import folders
from stylegan_fast.inversion.inverter import Inverter, Search
from stylegan_fast.inversion.results import Inversion, inversions
from stylegan_fast.inversion.targets import open_targets, target_batches
from stylegan_fast.models.generator import Generator, require_generator
from stylegan_fast.models.hooks import is_stock
from stylegan_fast.perception.default_lpips import lpips_identity
from stylegan_fast.pictures import to_pillow
from stylegan_fast.progress import Progress
from stylegan_fast.sampling.encoding import write_png
from stylegan_kernels import to_uint8

VIDEO_FRAMES, VIDEO_FPS = 50, 10


class Written(NamedTuple):
    source: str
    folder: Path
    errors: dict[str, float | None]  # "pixel" and "lpips"
    skipped: bool  # an earlier run made it


def write_inversions(
    G: Generator,
    images: ImageSource,
    outdir: str | os.PathLike[str],
    method: str = "w+",
    *,
    video: str | None = None,
    skip_unreadable: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> list[Written]:
    """One image's files go in `outdir` itself. A folder's images, or several, each get a folder there.

    `video` is "gif" or "mp4", for a film of the search beside the target. `options` are those of `Inverter`.
    """
    require_generator(G)
    if video is not None:
        require_choice("video", video, ("gif", "mp4"))
    outdir, targets = user_path(outdir), open_targets(images, skip_unreadable)
    indices = [index for index in range(len(targets)) if not folders.is_output(Path(targets.name(index)), outdir)]
    if not indices:
        raise InputError(f"{targets.description} is the result of an earlier run in {outdir}; choose another folder")
    names = [targets.name(index) for index in indices]
    # This pass also finds any unreadable image before the long work starts.
    digests = [
        hashlib.sha256(one.tobytes()).hexdigest() for some in target_batches(targets, G, 16, indices) for one in some
    ]
    places = _places(targets, names, digests, outdir)
    inverter = Inverter(G, method, **options)
    files = [folders.TARGET, folders.PICTURE, folders.PERTURBED if inverter.method == "layerwise" else folders.LATENTS]
    files += [f"proj.{video}"] if video else []
    shared = _settings(inverter)
    settings = [shared | {"target": digest} for digest in digests]
    with sole_writer(outdir / ".invert.lock", f"inverting into {outdir}"):
        # Copies of one picture under one stem share a folder, and so the work.
        firsts = sorted({place: at for at, place in reversed(list(enumerate(places)))}.values())
        left = [at for at in firsts if not _is_done(places[at], settings[at], files, overwrite)]
        film, order = _Film(inverter.steps), iter(left)
        for batch in inversions(inverter, targets, [indices[at] for at in left], progress, film if video else None):
            for row, at in zip(range(len(batch.names)), order, strict=False):
                distance = None if batch.distances is None else batch.distances[row].item()
                errors = {"pixel": batch.pixel_errors[row].item(), "lpips": distance}
                folders.begin(places[at], {"source": names[at], "settings": settings[at], "errors": errors}, files)
                _save(places[at], files, batch, row, film)
        made = {places[at] for at in left}
        return [
            Written(name, place, (folders.read_record(place) or {})["errors"], place not in made)
            for name, place in zip(names, places, strict=True)
        ]


class _Film:
    """A few of the pictures on the way, for each image of the batch in hand."""

    def __init__(self, steps: int) -> None:
        self.every = max(1, -(-steps // VIDEO_FRAMES))
        self.shots: dict[int, list[np.ndarray]] = {}

    def __call__(self, done: int, search: Search) -> None:
        if done == 1:
            self.shots |= {row: [] for row in search.rows}
        if (done - 1) % self.every == 0:
            for row, shot in zip(search.rows, to_uint8(search.draw()).cpu().numpy(), strict=True):
                self.shots[row].append(shot)


def _save(folder: Path, files: Sequence[str], batch: Inversion, row: int, film: _Film) -> None:
    target, picture, ws = batch.targets[row].numpy(), batch.images[row].numpy(), batch.ws[row, None].float().numpy()
    for name, image in ((folders.TARGET, target), (folders.PICTURE, picture)):
        with atomic_path(folder / name) as partial, partial.open("wb") as file:
            write_png(image, file)
    # Alone, a layer-wise result's w draws another picture. Under these names no tool takes it for a projection.
    arrays: dict[str, Any] = {"w": ws}
    if files[2] == folders.PERTURBED:
        arrays = {"latent": ws[:, 0], "features": batch.features[row, None].numpy()}
        arrays |= {f"perturbation{index}": p[row, None].numpy() for index, p in enumerate(batch.perturbations)}
    with atomic_path(folder / files[2]) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
    for name in files[3:]:
        shots = [*film.shots.pop(row, ()), picture]
        save_video((to_pillow(np.hstack([target, shot])) for shot in shots), folder / name, fps=VIDEO_FPS)


def _places(targets: ImageSet, names: Sequence[str], digests: Sequence[str], outdir: Path) -> list[Path]:
    alone = len(targets) + len(targets.skipped) == 1 and not user_path(targets.description).is_dir()
    places = [outdir] if alone else [outdir / name for name in folders.folder_names(names, digests)]
    if blocked := next((place for place in (outdir, *places) if place.is_file()), None):
        raise InputError(f"{blocked} is a file, where a folder of results should go; choose another --outdir (outdir=)")
    resolved = {place.resolve() for place in places}
    for path in (Path(name).resolve() for name in names):
        if path.name.lower() in folders.OUTPUTS and path.parent in resolved:
            raise InputError(f"the results would replace the input {path}; choose another --outdir (outdir=)")
    return places


def _settings(inverter: Inverter) -> dict[str, Any]:
    """What decides a result, besides the target."""
    encoder, lpips = inverter.encoder, inverter.objective.lpips
    return {
        "network": network_fingerprint(inverter.G),
        "method": inverter.method,
        "steps": inverter.steps,
        "cut": inverter.split.cut,
        "class": inverter.label,
        "seed": inverter.seed,
        "perceptual_weight": inverter.objective.weight,
        "lpips": None if lpips is None else lpips_identity(lpips),
        "encoder": None if encoder is None else fingerprint(t.float() for t in encoder.state_dict().values()),
        **({} if is_stock(inverter.G) else {"hooks": f"of run {secrets.token_hex(4)}"}),  # which no other run has
    }


def _is_done(folder: Path, settings: dict[str, Any], files: Sequence[str], overwrite: bool) -> bool:
    if overwrite:
        folders.read_record(folder)  # one that cannot be read is refused now, and not after the work
        return False
    return folders.is_finished(folder, settings, files)
