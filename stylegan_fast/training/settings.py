"""Everything that decides a run's weights, apart from its images and its length."""

import dataclasses
import re
from typing import Any

from stylegan_fast.errors import InputError, require_amount, require_count
from stylegan_fast.latents import check_seed
from stylegan_fast.training.augment import AUGMENTATIONS

# The paper's generators, as `GeneratorConfig` fields. F is E trained with mixing.
CONFIGS: dict[str, dict[str, Any]] = {
    "b": {"const_input": False, "noise": False, "styles": False, "instance_norm": False, "pixel_norm": True},
    "c": {"const_input": False, "noise": False},
    "d": {"noise": False},
    "e": {},
    "f": {},
}
ARCHITECTURE = ("config", "mapping_layers", "latent_dim", "fmap_base", "fmap_max", "channels")

_COUNTS = ("latent_dim", "fmap_base", "fmap_max", "channels", "resolution", "batch_size", "r1_interval")
_LEAST_COUNTS = {"mapping_layers": 0} | dict.fromkeys(_COUNTS, 1)
_AMOUNTS = ("phase_kimg", "warmup_kimg", "ema_kimg", "ema_rampup", "learning_rate", "r1_gamma", "mixing")


@dataclasses.dataclass(frozen=True)
class Settings:
    """None is the paper's choice, or that of the checkpoint being fine-tuned. The training state stores these."""

    config: str | None = None  # a key of CONFIGS
    mapping_layers: int | None = None
    latent_dim: int | None = None  # of z and w
    fmap_base: int | None = None
    fmap_max: int | None = None
    channels: int | None = None
    resolution: int | None = None
    labels: bool = False

    grow: bool = True
    phase_kimg: float = 600  # at each resolution, and again for each fade
    warmup_kimg: float | None = None  # for which only the discriminator learns
    batch_size: int | None = None  # over all ranks
    learning_rate: float | None = None
    ema_kimg: float = 10  # the half-life of the averaged generator
    ema_rampup: float = 0.05  # which is at most this share of the images that the generator has learnt from; 0 is off

    r1_gamma: float = 10
    r1_interval: int = 1
    mixing: float | None = None  # the share of batches that use two latents
    mirror: bool = False
    augment: str = ""  # keys of AUGMENTATIONS, with commas
    seed: int = 0

    def __post_init__(self) -> None:
        fields: dict[str, Any] = vars(self)
        given = {name for name, value in fields.items() if value is not None or getattr(Settings, name) is not None}
        for name in given & _LEAST_COUNTS.keys():
            fields[name] = require_count(name, fields[name], _LEAST_COUNTS[name])
        for name in given.intersection(_AMOUNTS):
            fields[name] = require_amount(name, fields[name])
        for name in ("labels", "grow", "mirror"):
            self._require(name, isinstance(fields[name], bool), "true or false")
        for name in ("phase_kimg", "learning_rate"):
            self._require(name, fields[name] != 0, "a number above 0")
        self._require("mixing", (self.mixing or 0) <= 1, "0 to 1")
        self._require("channels", self.channels in (None, 1, 3), "1 or 3")
        fields["seed"] = check_seed(self.seed)
        if self.config is not None:
            fields["config"] = str(self.config).strip().lower()
            self._require("config", self.config in CONFIGS, f"one of {', '.join(CONFIGS)}")
        self._require("augment", isinstance(self.augment, str), "names with commas")
        wanted = set(re.findall(r"[^,;\s]+", self.augment.lower().replace("colour", "color")))
        self._require("augment", wanted <= AUGMENTATIONS.keys(), f"some of {','.join(AUGMENTATIONS)}")
        fields["augment"] = ",".join(name for name in AUGMENTATIONS if name in wanted)

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise InputError(f"{name} is {getattr(self, name)!r:.80}; expected {expected}")
