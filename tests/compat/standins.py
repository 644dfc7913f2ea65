"""Models with the other projects' parts, calls and tensors, holding the reference checkpoints.

They run on our plain generator, so the truth for their images is what the real projects computed: `expected.npz`.
"""

import random

import torch
from torch import nn

from stylegan_fast.checkpoints.formats import ganseeing, genforce, interfacegan, lernapparat, rosinality
from stylegan_fast.models.blueprint import Blueprint, share_generator
from stylegan_kernels import Weight
from tests.checkpoints.support import state_dict

BUFFERS = ("noise", "kernel", "w_avg", "lod", "truncation")


class Holder(nn.Module):
    def __len__(self):
        return len(self._modules)


class NoiseHolder(Holder):
    def __init__(self):
        super().__init__()
        self.randomize_noise = False


def filled(model, tensors):
    for name, tensor in tensors.items():
        *path, last = name.split(".")
        module = model
        for child in path:
            if child not in module._modules:
                module.add_module(child, NoiseHolder() if child.endswith("noise") else Holder())
            module = module._modules[child]
        if last in BUFFERS or tensor.shape[1:] == (1, 3, 3):
            module.register_buffer(last, tensor)
        else:
            module.register_parameter(last, nn.Parameter(tensor))
    for module in model.modules():
        vars(module)["root"] = [model]
    return model.eval()


def plain(part, read, **options):
    device, tensors = next(part.parameters()).device, part.root[0].state_dict(keep_vars=True)
    config, weights = read({name: tensor.to(device) for name, tensor in tensors.items()}, **options)
    w_avg = Weight(next(part.parameters()).new_zeros(config.w_dim))
    return share_generator(Blueprint(config, {**weights, "mapping.w_avg": w_avg}))


def noise_holders(part):
    return [module for module in part.modules() if isinstance(module, NoiseHolder)]


def pixel_norm(z):
    return z * (z.square().mean(1, keepdim=True) + 1e-8).rsqrt()


def draw(layer, batch):
    return torch.randn(batch, 1, 4 << layer // 2, 4 << layer // 2)


class GenforceMapping(nn.Module):
    def forward(self, z, label=None):
        return {"z": pixel_norm(z), "label": label, "w": plain(self, genforce.read_stylegan).mapping(z)[:, 0]}


class GenforceSynthesis(nn.Module):
    fused_scale = "auto"

    def forward(self, wp, lod=None, randomize_noise=False):
        lod, network = float(self.lod) if lod is None else lod, plain(self, genforce.read_stylegan).synthesis
        layers = network.layers[: len(network.layers) - 2 * int(lod)]
        for layer in layers:  # so that a test's hook on one of these has an effect
            layer._forward_hooks = self.get_submodule(f"layer{layer.index}")._forward_hooks
        noise = [draw(i, len(wp)) if i < len(layers) else None for i in range(12)] if randomize_noise else None
        styles = {f"style{layer.index:02d}": layer.affine(wp[:, layer.index]) for layer in layers}
        return {"wp": wp, **styles, "image": self.final_activate(network(wp, "const", noise=noise, lod=lod))}


class Genforce(nn.Module):
    def __init__(self):
        super().__init__()
        self.mapping, self.synthesis = GenforceMapping(), GenforceSynthesis()
        self.synthesis.final_activate = nn.Identity()
        filled(self, state_dict("genforce-stylegan"))
        self.synthesis.layer1.activate = nn.LeakyReLU(0.2)

    def forward(self, z, lod=None, trunc_psi=1, trunc_layers=0, randomize_noise=False):
        mapped = self.mapping(z)
        wp = mapped["w"][:, None].repeat(1, 12, 1)
        wp = torch.cat([self.truncation.w_avg.lerp(wp[:, :trunc_layers], trunc_psi), wp[:, trunc_layers:]], 1)
        return mapped | self.synthesis(wp, lod, randomize_noise)


class GenforceProgressive(nn.Module):
    label_size, fused_scale = 0, False

    def __init__(self):
        super().__init__()
        self.final_activate = nn.Identity()
        filled(self, state_dict("genforce-pggan"))

    def forward(self, z, label=None, lod=None, **_):
        image = self.final_activate(plain(self, genforce.read_pggan)(z, lod=lod))
        return {"z": pixel_norm(z), "label": label, "image": image}


class InterfaceMapping(nn.Module):
    def forward(self, x):
        return plain(self, interfacegan.read_stylegan).mapping(x)[:, 0]


class InterfaceSynthesis(nn.Module):
    def forward(self, w):
        holders = noise_holders(self)
        if holders[0].randomize_noise:
            draw(0, len(w))
        noise = [draw(i, len(w)) if holder.randomize_noise else holder.noise for i, holder in enumerate(holders)]
        return plain(self, interfacegan.read_stylegan).synthesis(w, noise=noise)


class Interface(nn.Module):
    def __init__(self):
        super().__init__()
        self.mapping, self.synthesis = InterfaceMapping(), InterfaceSynthesis()
        filled(self, state_dict("interfacegan"))

    def forward(self, z):
        return self.synthesis(self.mapping(z)[:, None].repeat(1, 12, 1))


class InterfaceProgressive(nn.Module):
    """genforce's reference model under InterFaceGAN's names."""

    def __init__(self):
        super().__init__()
        tensors = state_dict("genforce-pggan").items()
        filled(self, {n.replace(".weight", ".conv.weight").replace(".bias", ".wscale.bias"): t for n, t in tensors})

    def forward(self, x):
        return plain(self, interfacegan.read_pggan)(x)


class Ganseeing(nn.Module):
    """Of the reference size, or with all layers `width` wide."""

    def __init__(self, width=None):
        super().__init__()
        tensors = state_dict("ganseeing")
        for name, tensor in tensors.items() if width else ():
            shape = [size if axis > 1 or size == 3 else width for axis, size in enumerate(tensor.shape)]
            tensors[name] = torch.randn(shape)
        filled(self, tensors).output_32x32.clamp = nn.Hardtanh()

    def forward(self, x):
        return self.output_32x32.clamp(plain(self, ganseeing.read)(x.flatten(1)))


class LernapparatMapping(nn.Module):
    def forward(self, x):
        return plain(self, lernapparat.read).mapping(x)[:, :1].expand(-1, 18, -1)


class LernapparatSynthesis(nn.Module):
    def forward(self, dlatents_in):
        fixed, batch = [holder.noise for holder in noise_holders(self)], len(dlatents_in)
        noise = [draw(i, batch) if m is None else m.expand(batch, 1, -1, -1) for i, m in enumerate(fixed)]
        return plain(self, lernapparat.read).synthesis(dlatents_in[:, :12], noise=noise)


def lernapparat_model():
    model = nn.Sequential()
    model.g_mapping, model.g_synthesis = LernapparatMapping(), LernapparatSynthesis()
    filled(model, state_dict("lernapparat"))
    model.g_synthesis.instance_norm = nn.InstanceNorm2d(1)
    for holder in noise_holders(model):
        holder.noise = None
    return model


class RosinalityMapping(nn.Module):
    def forward(self, input):
        return plain(self, rosinality.read, resolution=4).mapping(input)[:, 0]


class RosinalitySynthesis(nn.Module):
    def forward(self, style, noise, step=0, alpha=-1, mixing_range=(-1, -1)):
        ws, changes = [], random.sample(range(step), len(style) - 1)
        for block in range(step + 1):
            inside = block in range(mixing_range[0], mixing_range[1] + 1)
            ws += 2 * [style[sum(block > change for change in changes) if mixing_range == (-1, -1) else inside]]
        network = plain(self, rosinality.read, resolution=4 << step).synthesis
        lod = 1 - alpha if step and 0 <= alpha < 1 else 0
        return network(torch.stack(ws, 1), noise=[noise[layer // 2] for layer in range(len(ws))], lod=lod)


class Rosinality(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator, self.style = RosinalitySynthesis(), RosinalityMapping()
        tensors = state_dict("rosinality").items()
        filled(self, {n: t for n, t in tensors if not (n.startswith("generator") and int(n.split(".")[2]) > 5)})

    def forward(self, input, noise=None, step=0, alpha=-1, mixing_range=(-1, -1)):
        styles = [self.style(z) for z in (input if isinstance(input, list) else [input])]
        noise = noise or [draw(2 * block, len(styles[0])) for block in range(step + 1)]
        return self.generator(styles, noise, step, alpha, mixing_range)
