"""What a network's architecture is, apart from its weights."""

import dataclasses
from typing import Any

from stylegan_fast.errors import InputError

MAX_RESOLUTION = 8192
MAX_MAPPING_LAYERS = 256
LABEL_MODES = ("embed", "concat", "normalize_then_concat")


def paper_widths(resolution: int, fmap_base: int = 8192, fmap_max: int = 512, decay: float = 1.0) -> tuple[int, ...]:
    """Channels at 4x4, 8x8 and so on up to `resolution`, by the paper's rule."""
    if resolution < 4 or resolution & (resolution - 1):
        raise InputError(f"resolution is {resolution}; expected a power of two from 4 up")
    stages = range(1, resolution.bit_length() - 1)
    return tuple(min(int(fmap_base / 2 ** (stage * decay)), fmap_max) for stage in stages)


@dataclasses.dataclass(frozen=True)
class _Config:
    def _check_shared(self, counts: dict[str, int], shares: tuple[str, ...]) -> None:
        """What every network's config needs. `counts` are whole, each with its least value; `shares` are 0 to 1."""
        fields: dict[str, Any] = vars(self)
        fields["widths"] = widths = tuple(fields["widths"])
        fields["gains"] = gains = tuple((name, gain) for name, gain in fields["gains"])
        for field in dataclasses.fields(self):
            if field.type is bool:
                self._require(field.name, isinstance(fields[field.name], bool), "true or false")
        for name, least in counts.items():
            self._require(name, _is_count(fields[name], least), f"a whole number from {least} up")
        for name in shares:
            self._require(name, _is_real(fields[name]) and 0 <= fields[name] <= 1, "0 to 1")
        self._require("widths", all(_is_count(width, 1) for width in widths), "positive whole numbers")
        self._require("widths", 4 <= 2 << len(widths) <= MAX_RESOLUTION, f"blocks for 4 to {MAX_RESOLUTION} px")
        self._require("gains", all(isinstance(n, str) and _is_real(g) for n, g in gains), "finite numbers")

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise InputError(f"{name} is {getattr(self, name)!r:.80}; expected {expected}")

    @property
    def largest_activation(self) -> int:
        """Values of one image."""
        return max(width * (4 << level) ** 2 for level, width in enumerate(vars(self)["widths"]))


@dataclasses.dataclass(frozen=True)
class GeneratorConfig(_Config):
    """The defaults are the paper's 1024 px FFHQ generator. Saved models store these fields by name."""

    z_dim: int = 512
    c_dim: int = 0
    img_channels: int = 3
    widths: tuple[int, ...] = paper_widths(1024)  # channels at 4x4, 8x8, ...
    lod: float = 0.0  # level of detail: each unit drops the finest block; a fraction fades it out

    mapping_widths: tuple[int, ...] = (512,) * 8  # each dense layer's outputs; the last is w
    mapping_slope: float = 0.2
    normalize_latents: bool = True
    label_mode: str = "embed"  # labels join z through a learned [c_dim, z_dim] matrix, or as they are

    const_input: bool = True  # else the 4x4 input is a dense layer of the first w
    styles: bool = True
    style_base: float = 1.0  # added to each style's scale
    noise: bool = True
    noise_per_block: bool = False  # a block's two layers draw the same random map
    blur: bool = True
    bias_before_blur: bool = False
    slope: float = 0.2
    pixel_norm: bool = False
    instance_norm: bool = True
    norm_epsilon: float = 1e-8
    coarse_outputs: bool = True  # every block has a toRGB, not only the finest

    gains: tuple[tuple[str, float], ...] = ()  # parameters whose run-time factor is not the paper's

    def __post_init__(self) -> None:
        object.__setattr__(self, "mapping_widths", tuple(self.mapping_widths))
        self._check_shared({"z_dim": 1, "c_dim": 0, "img_channels": 1}, ("slope", "mapping_slope", "norm_epsilon"))
        self._require("mapping_widths", all(_is_count(w, 1) for w in self.mapping_widths), "positive whole numbers")
        self._require("mapping_widths", len(self.mapping_widths) <= MAX_MAPPING_LAYERS, "at most 256 layers")
        self._require("label_mode", self.label_mode in LABEL_MODES, " or ".join(LABEL_MODES))
        self._require("style_base", _is_real(self.style_base), "a finite number")
        self.check_lod(self.lod)

    @property
    def img_resolution(self) -> int:
        return 2 << len(self.widths)

    @property
    def mapping_input_dim(self) -> int:
        return self.z_dim + (self.z_dim if self.c_dim and self.label_mode == "embed" else self.c_dim)

    @property
    def w_dim(self) -> int:
        return self.mapping_widths[-1] if self.mapping_widths else self.mapping_input_dim

    @property
    def num_layers(self) -> int:
        return 2 * len(self.widths)

    @property
    def num_ws(self) -> int:
        return self.num_layers if self.styles else 1

    def check_lod(self, lod: float) -> None:
        _check_lod(lod, len(self.widths) - 1 if self.coarse_outputs else 0, "generator")


@dataclasses.dataclass(frozen=True)
class DiscriminatorConfig(_Config):
    """The defaults are the paper's 1024 px discriminator. Saved models store these fields by name."""

    c_dim: int = 0  # one output for each label; the score is their dot product with c
    classes: int = 0  # or, as in Progressive GAN, no labels go in, and this many logits follow the score
    img_channels: int = 3
    widths: tuple[int, ...] = paper_widths(1024)  # channels that enter the block at 4x4, 8x8, ...
    dense_width: int = 512
    lod: float = 0.0  # level of detail: each unit drops the finest block; a fraction fades it out

    mbstd_features: int = 1  # minibatch deviation maps; 0 leaves that layer out
    mbstd_group: int | None = 4  # None is the whole batch

    blur: bool = True  # before each downsampling convolution
    pool_last: bool = False  # downsample after the leaky ReLU, not before it
    widen_first: bool = False  # a block's first convolution changes the width, not its second
    slope: float = 0.2
    activate_rgb: bool = True  # a leaky ReLU follows fromRGB
    coarse_inputs: bool = True  # every block has a fromRGB, not only the finest

    gains: tuple[tuple[str, float], ...] = ()  # parameters whose run-time factor is not the paper's

    def __post_init__(self) -> None:
        counts = {"c_dim": 0, "classes": 0, "img_channels": 1, "dense_width": 1, "mbstd_features": 0}
        self._check_shared(counts, ("slope",))
        self._require("classes", not (self.classes and self.c_dim), "0 where labels go in")
        self._require("mbstd_group", self.mbstd_group is None or _is_count(self.mbstd_group, 2), "None, or from 2 up")
        divides = self.widths[0] % (self.mbstd_features or 1) == 0
        self._require("mbstd_features", divides, f"a divisor of the last block's width, {self.widths[0]}")
        self._require("pool_last", not (self.pool_last and self.blur), "false where there is a blur")
        self.check_lod(self.lod)

    @property
    def img_resolution(self) -> int:
        return 2 << len(self.widths)

    @property
    def outputs(self) -> int:
        return self.c_dim or 1 + self.classes

    def check_lod(self, lod: float) -> None:
        _check_lod(lod, len(self.widths) - 1 if self.coarse_inputs else 0, "discriminator")


def _check_lod(lod: float, coarsest: int, network: str) -> None:
    if not isinstance(lod, int | float):
        raise InputError(f"lod is {lod!r}; expected a Python number, such as float(lod)")
    if not 0 <= lod <= coarsest:
        raise InputError(f"lod is {lod!r}; this {network} has levels of detail 0 to {coarsest}")


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and least <= value < 2**24


def _is_real(value: Any) -> bool:
    """One that PyTorch takes as a factor."""
    return isinstance(value, int | float) and abs(value) < (2**63 if isinstance(value, int) else 3e38)
