"""The TensorFlow pickles of NVIDIA's StyleGAN and Progressive GAN, and of StyleGAN2's configuration A."""

from typing import Any

from stylegan_fast.checkpoints.formats.assembly import (
    MAPPING_RATE,
    PROGRESSIVE_GAN,
    TENSORFLOW,
    Affine,
    DiscriminatorBlueprint,
    Layer,
    Scaling,
    assemble,
    assemble_discriminator,
    is_fused,
    upsamples,
)
from stylegan_fast.checkpoints.pickles import ONLY_V1
from stylegan_fast.checkpoints.state import State
from stylegan_fast.checkpoints.tensorflow import Build
from stylegan_fast.errors import CheckpointError
from stylegan_fast.models.blueprint import Blueprint
from stylegan_fast.models.config import DiscriminatorConfig, GeneratorConfig, paper_widths
from stylegan_kernels import Weight

_SLOPES = {"lrelu": 0.2, "relu": 0.0}
_ON, _OFF = (True, False), (False, True)

# The values that can be honoured for each build argument, its default first.
_SHARED: dict[str, tuple[Any, ...]] = {
    "normalize_latents": _ON,
    "use_wscale": _ON,
    "dtype": ("float32", "float16"),  # what training computed in; here `precision` decides
}
_STYLE_CHOICES = _SHARED | {
    "use_styles": _ON,
    "const_input_layer": _ON,
    "use_noise": _ON,
    "use_pixel_norm": _OFF,
    "use_instance_norm": _ON,
    "nonlinearity": tuple(_SLOPES),
    "mapping_nonlinearity": tuple(_SLOPES),
    "fused_scale": ("auto", True, False),
    "blur_filter": ([1, 2, 1], (1, 2, 1), None, [], ()),
    "structure": ("auto", "fixed", "linear", "recursive"),
}
_PAPER_CHOICES = _SHARED | {
    "use_pixelnorm": _ON,
    "use_leakyrelu": _ON,
    "pixelnorm_epsilon": (1e-8,),
    "fused_scale": _ON,
    "structure": (None, "linear", "recursive"),
}
_SIZES = ("resolution", "num_channels", "label_size", "latent_size", "fmap_base", "fmap_max", "fmap_decay")
_STYLE_NUMBERS = (*_SIZES, "dlatent_size", "dlatent_broadcast", "mapping_layers", "mapping_fmaps", "mapping_lrmul")
# These set defaults for a call, or act only in training; the caller of our generator chooses for itself.
_IGNORED = (
    *("truncation_psi", "truncation_cutoff", "truncation_psi_val", "truncation_cutoff_val", "randomize_noise"),
    *("style_mixing_prob", "dlatent_avg_beta", "is_training", "is_validation"),
    *("is_template_graph", "force_clean_graph"),
    "mbstd_group_size",  # the discriminator's; the 2018 code also gives it to generators converted from Theano
)
_DISCRIMINATOR_CHOICES = {
    "D_basic": {
        name: _STYLE_CHOICES[name]
        for name in ("use_wscale", "dtype", "nonlinearity", "fused_scale", "blur_filter", "structure")
    },
    "D_paper": {name: _PAPER_CHOICES[name] for name in ("use_wscale", "dtype", "fused_scale", "structure")},
}
_DISCRIMINATOR_NUMBERS = (*_SIZES, "mbstd_group_size", "mbstd_num_features")


def read(build: Build) -> Blueprint:
    state = State(build.variables)
    if build.function == "G_main" or state.matching(r".*/mod_weight$"):
        raise CheckpointError(f"this is a StyleGAN2 generator; {ONLY_V1}")
    if build.function not in ("G_style", "G_paper"):
        raise CheckpointError(f"the network was built by {build.function:.80}; only G_style and G_paper load")
    blueprint = _read_style(build, state) if build.function == "G_style" else _read_paper(build, state)
    config = blueprint.config
    sizes = {
        "label_size": config.c_dim,
        "latent_size": config.z_dim,
        "dlatent_size": config.w_dim,
        "dlatent_broadcast": config.num_ws,
        "mapping_layers": len(config.mapping_widths),
    }
    if len(config.mapping_widths) > 1:
        sizes["mapping_fmaps"] = config.mapping_widths[0]
    _check_sizes(build, config, sizes)
    return blueprint


def read_discriminator(build: Build) -> DiscriminatorBlueprint:
    if build.function == "D_stylegan2":
        raise CheckpointError(f"this is a StyleGAN2 discriminator; {ONLY_V1}")
    if build.function not in _DISCRIMINATOR_CHOICES:
        raise CheckpointError(f"the discriminator was built by {build.function:.80}; only D_basic and D_paper load")
    generators = (*_IGNORED, *_STYLE_CHOICES, *_PAPER_CHOICES, *_STYLE_NUMBERS)  # a discriminator ignores these
    given = build.settings(_DISCRIMINATOR_CHOICES[build.function], _DISCRIMINATOR_NUMBERS, generators)
    state, basic = State(build.variables), build.function == "D_basic"
    blocks, grows, pool_last = _blocks(state), given["structure"] != "fixed", not (basic or given["fused_scale"])
    hidden, lod, group = Scaling(use_wscale=given["use_wscale"]), state.number("lod"), given.get("mbstd_group_size", 4)

    def layer(level: int, name: str) -> Affine:
        if name in ("fc", "out"):
            return _dense(state, f"4x4/Dense{int(name == 'out')}", hidden._replace(gain=1) if name == "out" else hidden)
        scope = name.title() + ("_down" if name == "conv1" and not pool_last else "")
        home = f"FromRGB_lod{blocks - 1 - level}" if name == "fromrgb" else f"{4 << level}x{4 << level}/{scope}"
        return _convolution(state, home, hidden)

    blueprint = assemble_discriminator(
        state,
        blocks,
        layer,
        projects=basic and (True if given.get("label_size") else None),
        lod=lod if grows else 0.0,
        coarse_inputs=grows,
        mbstd_group=group if group > 1 else None,
        blur=basic and bool(given["blur_filter"]),
        pool_last=pool_last,
        slope=_SLOPES[given.get("nonlinearity", "lrelu")],
    )
    config = blueprint.config
    if (group > 1) != (config.mbstd_features > 0):
        raise CheckpointError(f"build argument mbstd_group_size is {group}, but the tensors show otherwise")
    sizes = {"label_size": config.c_dim} if basic else {}
    _check_sizes(build, config, sizes | ({"mbstd_num_features": config.mbstd_features} if group > 1 else {}))
    return blueprint


def _read_style(build: Build, state: State) -> Blueprint:
    given = build.settings(_STYLE_CHOICES, _STYLE_NUMBERS, _IGNORED)
    hidden, linear = Scaling(use_wscale=given["use_wscale"]), Scaling(gain=1, use_wscale=given["use_wscale"])
    mapping = hidden._replace(rate=given.get("mapping_lrmul", MAPPING_RATE))
    blocks, grows = _blocks(state, "synthesis/"), given["structure"] != "fixed"
    state.ignore("synthesis/lod$")  # each call overwrites it with the top-level one
    lod, w_avg = state.number("lod"), state.take("dlatent_avg", 1)
    mapping_layers = state.largest(r"mapping/Dense(\d+)/") + 1
    embedding = state.take("mapping/LabelConcat/weight", 2) if state.matching("mapping/LabelConcat/") else None

    def layer(index: int) -> Layer:
        home = "synthesis/" + _scope(index, "Const" if given["const_input_layer"] else "Dense", "Conv0_up")
        if index == 0 and given["const_input_layer"]:
            weight = Weight(state.take(f"{home}/const", 4))
        else:
            weight = _weight(state, home, index, hidden)._replace(flip=is_fused(index, given["fused_scale"]))
        return Layer(
            weight,
            Weight(state.take(f"{home}/bias", 1)),
            Weight(state.take(f"{home}/Noise/weight", 1)) if given["use_noise"] else None,
            Weight(state.take(f"synthesis/noise{index}", 4)) if given["use_noise"] else None,
            _dense(state, f"{home}/StyleMod", linear) if given["use_styles"] else None,
        )

    return assemble(
        state,
        blocks,
        layer,
        lambda level: _convolution(state, f"synthesis/ToRGB_lod{blocks - 1 - level}", linear),
        mapping_layers,
        lambda index: _dense(state, f"mapping/Dense{index}", mapping),
        w_avg=w_avg,
        label_embedding=embedding,
        **({} if mapping_layers else {"z_dim": len(w_avg)}),
        lod=lod if grows else 0.0,
        coarse_outputs=grows,
        mapping_slope=_SLOPES[given["mapping_nonlinearity"]],
        normalize_latents=given["normalize_latents"],
        const_input=given["const_input_layer"],
        blur=bool(given["blur_filter"]),
        slope=_SLOPES[given["nonlinearity"]],
        pixel_norm=given["use_pixel_norm"],
        instance_norm=given["use_instance_norm"],
    )


def _read_paper(build: Build, state: State) -> Blueprint:
    given = build.settings(_PAPER_CHOICES, _SIZES, _IGNORED)
    hidden = Scaling(use_wscale=given["use_wscale"])
    blocks, fused = _blocks(state), given["fused_scale"]
    # The 2018 code keeps fused kernels as [kh, kw, out, in]. StyleGAN's copy of it keeps [kh, kw, in, out], but can
    # save a 2018 network again under its own version number: a layer that changes width settles which it is.
    outputs_first = build.version == 2
    for index in range(2, 2 * blocks, 2) if fused else ():
        home = _scope(index, "Dense", "Conv0_up")
        third, fourth = state.take(f"{home}/weight", 4).shape[2:]
        if third != fourth:
            outputs_first = third == len(state.take(f"{home}/bias", 1))

    def layer(index: int) -> Layer:
        home = _scope(index, "Dense", "Conv0_up" if fused else "Conv0")
        if fused and upsamples(index):
            weight = hidden.weight(state.take(f"{home}/weight", 4), (2, 3, 0, 1) if outputs_first else TENSORFLOW, True)
        else:
            weight = _weight(state, home, index, hidden)
        return Layer(weight, Weight(state.take(f"{home}/bias", 1)))

    return assemble(
        state,
        blocks,
        layer,
        lambda level: _convolution(state, f"ToRGB_lod{blocks - 1 - level}", hidden._replace(gain=1)),
        c_dim=given.get("label_size", 0),
        label_mode="concat",
        lod=state.number("lod"),
        normalize_latents=given["normalize_latents"],
        slope=_SLOPES["lrelu" if given["use_leakyrelu"] else "relu"],
        **PROGRESSIVE_GAN | {"pixel_norm": given["use_pixelnorm"]},
    )


def _blocks(state: State, prefix: str = "") -> int:
    return state.largest(prefix + r"(\d+)x\d+/").bit_length() - 2


def _scope(index: int, first: str, upsampling: str) -> str:
    size = 4 << index // 2
    return f"{size}x{size}/{((first, 'Conv') if size == 4 else (upsampling, 'Conv1'))[index % 2]}"


def _weight(state: State, home: str, index: int, scaling: Scaling) -> Weight:
    if index:
        return scaling.weight(state.take(f"{home}/weight", 4), TENSORFLOW)
    matrix = state.take(f"{home}/weight", 2)
    if matrix.shape[1] % 16:
        raise CheckpointError(f"tensor {home}/weight has shape {list(matrix.shape)}, which makes no 4x4 map")
    return scaling.weight(matrix.unflatten(1, (-1, 4, 4)), (1, 0, 2, 3))  # 16 times the fan-in: the original's gain / 4


def _dense(state: State, home: str, scaling: Scaling) -> Affine:
    return scaling.affine(state.take(f"{home}/weight", 2), state.take(f"{home}/bias", 1), (1, 0))


def _convolution(state: State, home: str, scaling: Scaling) -> Affine:
    return scaling.affine(state.take(f"{home}/weight", 4), state.take(f"{home}/bias", 1), TENSORFLOW)


def _check_sizes(build: Build, config: GeneratorConfig | DiscriminatorConfig, sizes: dict[str, int]) -> None:
    """Sizes come from the tensors; those that the file also states must agree."""
    stated = {name: value for name, value in (build.defaults | build.arguments).items() if value is not None}
    found = {"resolution": config.img_resolution, "num_channels": config.img_channels} | sizes
    for name, size in found.items():
        if stated.get(name, size) != size:
            raise CheckpointError(f"build argument {name} is {stated[name]!r:.80}, but the tensors show {size}")
    rule = {"fmap_base": 8192, "fmap_max": 512, "fmap_decay": 1.0}
    if rule.keys() & stated.keys():
        base, most, decay = (stated.get(name, default) for name, default in rule.items())
        if not 0 <= decay <= 16 or paper_widths(config.img_resolution, base, most, decay) != config.widths:
            raise CheckpointError(
                f"build arguments fmap_base={base}, fmap_max={most} and fmap_decay={decay} "
                f"do not give the tensors' widths {list(config.widths)}"
            )
