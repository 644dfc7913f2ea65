import json

import pytest
from PIL import Image

from benchmarks import RESULTS
from benchmarks.report import CHART, END, PAGE, START, markdown, update_page
from benchmarks.results import load_machines

CASE = "StyleGAN 1024 px, batch 32"


def saved_run(folder, day, **seconds):
    """Made-up times, in pytest-benchmark's format."""
    machine = {"device": "Test GPU", "device_type": "cuda", "python_version": "3", "versions": {"torch": "2"}}
    work = {"table": "Generators", "case": CASE, "items": 32, "flops": 4e12, "traffic": 8e9, "limit": 0.5}
    run = {
        "datetime": f"2030-01-{day:02d}T00:00:00",
        "machine_info": machine | {"copy_bandwidth": 1e12, "product_rate": 1e14},
        "commit_info": {"id": "0123456789", "dirty": False},
        "benchmarks": [
            {"extra_info": work | {"route": route}, "stats": {"median": median, "iqr": 0.1, "rounds": 5}}
            for route, median in seconds.items()
        ],
    }
    path = folder / f"{day}.json"
    path.write_text(json.dumps(run))
    return path


def test_tables_hold_the_measurements_and_name_what_is_missing(tmp_path):
    text = markdown(load_machines([saved_run(tmp_path, 1, ours=2, eager=16)]))
    assert f"| {CASE} | 62.5 ms | 500 ms | 8.00x | 4.00 | 2.00 | 25% | 5% |" in text
    assert f"| {CASE} | eager | 10x | 8.00x | **no** |" in text
    assert f"| {CASE} | compiled | 2x | not measured |" in text
    assert "### CPU: not measured" in text
    assert "### GPU: not measured" not in text


def test_ratios_never_mix_runs(tmp_path):
    runs = [saved_run(tmp_path, 3, eager=99), saved_run(tmp_path, 2, ours=1, eager=12)]
    (machine,) = load_machines([*runs, saved_run(tmp_path, 1, ours=2, eager=16, compiled=6)])
    assert machine.ratio("Generators", CASE, ("eager",)) == 12
    assert machine.ratio("Generators", CASE, ("compiled",)) == 3
    assert machine.ratio("Generators", CASE, ("eager", "compiled")) == 8
    assert machine.ratio("Generators", CASE, ("eager",), memory=True) is None


def test_only_the_marked_part_of_the_page_is_redrawn(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"above\n{START}\nstale\n{END}\nbelow\n")
    update_page(page, load_machines([saved_run(tmp_path, 1, ours=2, eager=16, compiled=4)]))
    text = page.read_text(encoding="utf-8")
    assert text.startswith(f"above\n{START}")
    assert text.endswith(f"{END}\nbelow\n")
    assert "stale" not in text
    with Image.open(tmp_path / CHART) as chart:
        assert len(chart.getcolors(2**16)) > 3

    page.write_text("no markers")
    with pytest.raises(SystemExit, match="lacks the lines"):
        update_page(page, [])
    assert page.read_text() == "no markers"


def test_docs_show_the_saved_results():
    page = PAGE.read_text(encoding="utf-8")
    cited = [path for path in RESULTS.glob("*.json") if path.name in page]  # a developer may have later ones
    assert markdown(load_machines(cited)) in page, "run `python -m benchmarks.report`"
