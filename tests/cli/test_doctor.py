import json

import pytest
from typer.testing import CliRunner

from stylegan_fast.cli import app
from stylegan_kernels import selftest
from stylegan_kernels.noise import triton as noise_kernel
from tests.support import ROOT


def test_every_kernel_is_checked_and_passes(with_extension):
    result = CliRunner().invoke(app, ["doctor", "--json"])
    report = json.loads(result.stdout)
    assert result.exit_code == 0, [check for check in report["checks"] if not check["passed"]]
    assert report["backends"][report["backend"]] is None
    assert {check["backend"] for check in report["checks"]} >= {"cuda", "triton"}
    ops = {check["name"].split()[0] for check in report["checks"]} - {"demo"}
    assert len(ops) == len(list((ROOT / "kernels").glob("*/*/triton.py")))


@pytest.mark.parametrize(("fault", "message"), [(lambda y: y * 1.01, "1.0e-02"), (lambda y: y / 0, "not finite")])
def test_a_wrong_kernel_fails_the_command(monkeypatch, fault, message):
    run, first = noise_kernel.run, next(selftest._cases(None))
    monkeypatch.setattr(selftest, "_cases", lambda device: [first])
    monkeypatch.setattr(noise_kernel, "run", lambda *arguments: [fault(y) for y in run(*arguments)])
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert message in next(line for line in result.stdout.splitlines() if "FAILED" in line)
