"""Imports point down the layers, and take only public names."""

import ast

import pytest

from tests.support import ROOT

# From the bottom. A new package or top-level module must be given its place.
LAYERS = [
    "stylegan_kernels",
    "errors __version__",
    "models",
    "batching captions devices extras files fingerprints latents pictures progress ranks records scopes strict urls",
    "agreement halves",
    "checkpoints data perception",
    "metrics",
    "compat diagnosis figures inversion sampling sweeping training",
    "__init__",
    "cli __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def level(dotted):
    package, name, *_ = *dotted.split("."), "__init__"
    return LEVELS[package] if package == "stylegan_kernels" else LEVELS.get(name, LEVELS["__init__"])


@pytest.fixture(scope="module")
def imports():
    """(importer, imported name), wherever in a module the statement is."""
    found = []
    for root, package in ((ROOT, "stylegan_fast"), (ROOT / "kernels", "stylegan_kernels")):
        for path in (root / package).rglob("*.py"):
            module = ".".join(path.relative_to(root).with_suffix("").parts)
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    assert not getattr(node, "level", 0), f"{module} has a relative import"
                    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    found += [(module, prefix + alias.name) for alias in node.names]
    return [(module, name) for module, name in found if name.startswith(("stylegan_fast", "stylegan_kernels"))]


def test_every_part_has_a_layer():
    parts = {path.relative_to(ROOT).parts[1].removesuffix(".py") for path in (ROOT / "stylegan_fast").rglob("*.py")}
    assert parts == LEVELS.keys() - {"stylegan_kernels", "__version__"}


def test_no_import_points_up(imports):
    assert len(imports) > 500
    assert [(module, name) for module, name in imports if level(name) > level(module)] == []


def test_no_private_name_is_imported(imports):
    private = [(module, name) for module, name in imports if "._" in name.replace(".__", "").replace("._C", "")]
    assert private == []
