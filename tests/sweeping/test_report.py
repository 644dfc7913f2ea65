import base64
import csv
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rich.console import Console

import stylegan_fast as sf
from stylegan_fast.metrics import Result
from stylegan_fast.metrics.segmentation import SegmentationTally, compare_tallies
from stylegan_fast.sweeping import Row, Sweep, report
from stylegan_fast.sweeping.curves import arrange, draw_curves
from stylegan_fast.sweeping.finding import Entry
from stylegan_fast.sweeping.folder import Folder
from stylegan_fast.sweeping.table import rounded
from tests.metrics.support import narrow_lpips
from tests.support import tiny_generator
from tests.sweeping.support import METRICS

AWKWARD = "=<b onclick='x'>{{7}} $\\frac$ [red]é,\"\x1b"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def images(self):
        sources = [attributes["src"] for _, attributes in self.tags if "src" in attributes]
        return [Image.open(io.BytesIO(base64.b64decode(source.split(";base64,")[1]))) for source in sources]


def row(name, value=1.0, progress=None, run="a", **details):
    entry = Entry(name, name, True, run, progress, "" if progress is None else "iteration")
    return Row(entry, name, {"m": Result("m", value, 0.5, {"seed": 0}, details=details)}, {})


def sweep_of(*rows):
    return Sweep(["m"], list(rows), {}, 0)


def test_a_sweep_writes_a_table_curves_and_a_page_that_stands_alone(run, tmp_path):
    sf.save_generator(tiny_generator(5), run / f"{AWKWARD}.safetensors")
    (run / "broken.pkl").write_text("<script>alert(1)</script>")
    (run / "odd.pkl").write_text("<u>")
    found = sf.sweep(run, METRICS, outdir=tmp_path)
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert not [tag for tag, attributes in page.tags if tag in ("script", "link", "u") or "onclick" in attributes]
    assert all(attributes["href"].startswith("#") for _, attributes in page.tags if "href" in attributes)
    assert all(row.name in page.text and row.error in page.text for row in found.rows)
    best = found.best("more")
    assert best.results["more"].value == min(row.results["more"].value for row in found.rows if row.results)
    assert f"more {rounded(best.results['more'])} {' '.join(best.name.split())}" in " ".join(page.text.split())

    curves, *strips = page.images()
    assert curves.tobytes() == Image.open(tmp_path / "curves.png").tobytes()
    (first,) = sf.sample(tiny_generator(5), "0-7")
    shown = np.array(strips[0].resize((128, 16), Image.Resampling.BOX), float)
    assert len(strips) == 4
    assert abs(shown - np.concatenate(first.numpy(), 1)).mean() < 4

    with (tmp_path / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert [line["checkpoint"] for line in table[:2]] == [f"'{AWKWARD}.safetensors", "broken.pkl"]
    assert (table[1]["more"], table[1]["error"]) == ("", found.rows[1].error)
    assert (table[3]["progress"], float(table[3]["more"])) == ("1", found.rows[3].results["more"].value)


@given(st.text(st.sampled_from("=+-@\t\r\n ,\"'1e.ab"), min_size=1))
def test_any_name_stays_text_in_a_spreadsheet(name):
    _, (cell, _, value, *_) = csv.reader(io.StringIO(sweep_of(row(name, -2.5)).to_csv(), newline=""))
    assert cell in (name, f"'{name}")
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert value == "-2.5"
    with pytest.raises(ValueError, match="could not convert"):
        float(cell)


def test_the_printed_table_marks_the_best_and_obeys_no_name():
    Console(file=(shown := io.StringIO()), width=100).print(sweep_of(row("[/b]\x1b[2J", 3), row("b", 2)))
    assert [line.split() for line in shown.getvalue().splitlines()[1:3]] == [
        ["[/b]\\x1b[2J", "3.00", "±", "0.50"],
        ["b", "2.00", "±", "0.50", "*"],
    ]


def test_runs_get_curves_and_a_zoo_gets_dots():
    rows = [row("a2", 1, 20), row("a1", 2, 10), row("b1", 3, 10, "b"), row("final")]
    assert arrange(rows) == ("iteration", {"a": [rows[1], rows[0]], "b": [rows[2]]}, [rows[3]])
    zoo = [row(AWKWARD, 1, 5), *(row(f"model {number}", 10**number) for number in range(3))]
    assert arrange(zoo) == ("", {}, [])
    assert draw_curves(sweep_of(*zoo)).width > 500


def test_a_sweep_in_which_everything_failed_still_reports(tmp_path):
    (tmp_path / "a.pkl").touch()
    sf.sweep(tmp_path, METRICS[0], outdir=tmp_path)
    assert "a.pkl: the file is empty" in Page((tmp_path / "report.html").read_text("utf-8")).text


def test_a_long_run_shows_its_ends_and_its_best(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_STRIPS", 4)
    rows, folder = [row(f"n{number}", abs(number - 7), number) for number in range(50)], Folder(tmp_path)
    for each in rows:
        folder.remember(f"{each.weights}.jpg", b"picture")
    page = Page(report.render_report(sweep_of(*rows), b"", folder))
    assert [it["alt"][11:] for tag, it in page.tags if tag == "img"][1:] == ["n0", "n7", "n25", "n49"]


def test_segmentation_gets_its_plot_and_its_dropped_classes(tmp_path):
    random, names = np.random.default_rng(0), ["wall", "<i>person"]
    real, generated = (SegmentationTally(100 * random.dirichlet(shares, 200), names) for shares in ([5, 5], [9, 1]))
    details = (comparison := compare_tallies(real, generated)).to_dict()
    Image.new("RGB", (1, 1)).save(curves := io.BytesIO(), "PNG")
    page = Page(report.render_report(sweep_of(row("a", **details)), curves.getvalue(), Folder(tmp_path)))
    assert page.images()[1].height > 400
    assert f"<i>person {comparison.dropped[0].change:.0%}" in page.text


def test_the_best_by_path_length_comes_with_a_caution(tmp_path):
    sf.save_generator(tiny_generator(), path := tmp_path / "G.safetensors")
    found = sf.sweep(path, "ppl2_wend", samples=4, lpips=narrow_lpips(), outdir=tmp_path / "out", device="cpu")
    assert "blurred" in found.__rich__().caption
    assert "blurred" in (tmp_path / "out/report.html").read_text()


def test_models_of_different_sizes_come_with_a_caution():
    rows = [row(name) for name in "abc"]
    rows[0].results["m"].settings["image_size"] = [16, 16]
    assert not sweep_of(*rows).caution
    rows[1].results["m"].settings["image_size"] = [64, 64]
    assert "not on one scale" in sweep_of(*rows).__rich__().caption


def test_a_panel_spans_the_run_even_where_it_failed(monkeypatch):
    monkeypatch.setattr("stylegan_fast.sweeping.curves.chart_image", lambda figure: figure)
    failed = [row(str(step), progress=step)._replace(results={"other": Result("other", 1, 0, {})}) for step in (5, 9)]
    first, second = draw_curves(Sweep(["m", "other"], [*failed, row("baseline")], {}, 0)).axes
    assert first.get_xlim() == second.get_xlim()


def test_long_names_that_differ_in_the_middle_get_their_own_labels(monkeypatch):
    monkeypatch.setattr("stylegan_fast.sweeping.curves.chart_image", lambda figure: figure)
    (panel,) = draw_curves(sweep_of(*[row(f"{'a' * 50}{rate}{'z' * 50}") for rate in (1, 3)])).axes
    assert len({label.get_text() for label in panel.get_yticklabels()}) == 2
