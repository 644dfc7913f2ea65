import json
import shutil

import pytest
import torch
from typer.testing import CliRunner

from stylegan_fast import InputError
from stylegan_fast.cli import app
from tests.checkpoints.support import golden_file, images, load

SOURCE = golden_file("nvlabs-lod")


def convert(*arguments):
    result = CliRunner().invoke(app, ["convert", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_the_copy_gives_the_same_images(tmp_path):
    output = tmp_path / "new" / "model.safetensors"
    assert str(output) in convert(SOURCE, output)
    assert torch.equal(images(load(output)), images(load(SOURCE)))


def test_options(tmp_path):
    output = tmp_path / "model.safetensors"
    result = json.loads(convert("--network", golden_file("rosinality"), output, "--resolution", 16, "--json"))
    networks = ["generator", "discriminator"]
    assert result == {"path": str(output), "bytes": output.stat().st_size, "resolution": 16, "networks": networks}


def test_overwriting_must_be_asked_for(tmp_path):
    output = tmp_path / "model.safetensors"
    output.write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        convert(SOURCE, output)
    assert output.read_text() == "mine"
    convert(SOURCE, output, "--overwrite")
    assert load(output).img_resolution == 32


def test_the_source_is_never_replaced(tmp_path):
    source = shutil.copyfile(SOURCE, tmp_path / "network.pkl")
    with pytest.raises(InputError, match="is the source"):
        convert(source, source, "--overwrite")
    assert source.read_bytes() == SOURCE.read_bytes()


def test_an_output_is_required():
    with pytest.raises(InputError, match="one source and one output"):
        convert(SOURCE)
