"""Finding a generator's encoder: a given file, the demo's, one in the cache, or one trained now."""

from collections.abc import Iterator
from pathlib import Path

import safetensors
from torch import nn

from stylegan_fast.checkpoints.containers import open_checkpoint
from stylegan_fast.checkpoints.download import cache_folder
from stylegan_fast.checkpoints.sources import Source, blaming, locate
from stylegan_fast.errors import CheckpointError, InputError
from stylegan_fast.files import user_path
from stylegan_fast.fingerprints import fingerprint
from stylegan_fast.inversion import encoder_file, encoder_published, encoder_training
from stylegan_fast.inversion.encoder_file import Header, Recipe, Tensors
from stylegan_fast.inversion.split import SplitGenerator
from stylegan_fast.models.generator import Generator
from stylegan_fast.scopes import default_modes
from stylegan_fast.urls import is_url

DEMO_ENCODER = Path(__file__).with_name("demo-encoder.safetensors")


def find_encoder(
    G: Generator,
    path: Source | None = None,
    *,
    cut: int | None = None,
    steps: int | None = None,
    kind: str = "layerwise",
) -> nn.Module:
    """A frozen module beside the generator, from images [N, C, H, W] in [-1, 1] to latents [N, latent_dim].

    With a `path`, this is `load_encoder`. Without, it looks in the package and the cache for an encoder of this `kind`
    and `cut`: one of exactly `steps`, or by default the longest trained. If there is none, it trains one into the
    cache, saying first on standard error how long that will take.
    """
    if path is not None:
        return load_encoder(G, path)
    wanted = Recipe(kind, SplitGenerator(G, cut).cut, encoder_training.default_steps(G) if steps is None else steps)
    folder, signature = cache_folder() / "encoders", encoder_file.signature(G)

    def will_do(header: Header) -> bool:
        thorough = header.finished and header.done >= encoder_training.CPU_STEPS  # not someone's short trial
        return header.recipe == wanted or (
            steps is None and thorough and (header.recipe.kind, header.recipe.cut) == (kind, wanted.cut)
        )

    known = _encoders_of(signature, [DEMO_ENCODER, *sorted(folder.glob("*.safetensors"))])
    digest = fingerprint(signature.values())[:16]
    new = folder / f"{digest}-{kind}-cut{wanted.cut}-{wanted.steps}-v{encoder_file.VERSION}.safetensors"
    found = [(header.finished, header.done, file) for file, header in known if will_do(header)]
    finished, _, file = max(found, default=(False, 0, new))
    if finished:
        return load_encoder(G, file)
    return encoder_training.train_encoder(G, file, kind=kind, cut=wanted.cut, steps=wanted.steps)


@default_modes()
def load_encoder(G: Generator, source: Source) -> nn.Module:
    """The encoder at a path or URL: one of ours, or one that Bau et al. published. No code from the file is run.

    Raises:
        CheckpointError: naming the file and the cause, which may be that it belongs to another generator.
    """
    split = SplitGenerator(G)
    path = locate(source)[0] if is_url(source) else user_path(source)
    encoder: nn.Module
    with blaming(path):
        checkpoint = open_checkpoint(path)
        if checkpoint.parts(encoder_published.SIGNATURE):
            encoder = encoder_published.read_published(checkpoint, split)
        else:
            encoder, header = encoder_file.read_encoder(checkpoint, G)
            if not header.finished:
                raise CheckpointError(
                    f"its training stopped at step {header.done} ({header.recipe}); "
                    "run `stylegan-fast train-encoder` again with those settings to finish it"
                )
    return encoder.eval().requires_grad_(False)


def _encoders_of(signature: Tensors, files: list[Path]) -> Iterator[tuple[Path, Header]]:
    """Reads only the files' headers and signatures, and passes over those that it cannot read."""
    for file in files:
        try:
            with safetensors.safe_open(file, "pt") as stored:
                header = encoder_file.read_header(stored.metadata() or {})
                theirs = {name: stored.get_tensor(f"generator.{name}") for name in signature}
        except (InputError, OSError, safetensors.SafetensorError):
            continue
        if encoder_file.same_generator(theirs, signature):
            yield file, header
